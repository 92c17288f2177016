//! What it takes to offer the service to others.

mod encryption;
mod owners;
mod provider;
mod schedules;
mod sign_on;
mod traces;
mod usage;
mod webhooks;
