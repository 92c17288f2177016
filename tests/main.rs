//! The one integration binary: a real server, real Postgres and real executor processes.
//!
//! A test waits for a condition or moves the database's clock. It never sleeps and hopes.

#![allow(clippy::unwrap_used, reason = "a panic is how a test fails")]

mod api;
mod broken;
mod cli;
mod compatibility;
mod dashboard;
mod data;
mod demo;
mod examples;
mod executor;
mod faults;
mod harness;
mod kubernetes;
mod launchers;
mod manual;
mod resilience;
mod scaling;
mod serve;
mod shapes;
mod stores;
mod teams;
