//! The subcommands that only talk to a server.

pub mod demo;
