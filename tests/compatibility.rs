//! What was released keeps working, and what is built today will work with what comes later.

mod command_line;
mod document;
mod executors;
mod installation;
mod newer_server;
mod openapi;
mod release;
mod rust_client;
mod upgrade;
