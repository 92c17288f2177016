//! One module for each kind of thing in the API: its subcommands, and how it is shown.

pub mod datasets;
pub mod doctor;
pub mod events;
pub mod executors;
pub mod groups;
mod items;
pub mod jobs;
pub mod login;
pub mod tasks;
pub mod tokens;
pub mod usage;
pub mod webhooks;
