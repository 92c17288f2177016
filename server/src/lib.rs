//! The Slackwater server. This library exists for the binary and its tests; programs should use
//! `slackwater-client`.

mod api;
mod app;
mod auth;
pub mod backup;
mod chores;
mod cluster_port;
mod dashboard;
mod data_dir;
pub mod demo;
mod dispatch;
mod error;
mod http;
mod keeper;
mod launchers;
mod metrics;
mod object_stores;
mod outbound;
pub mod postgres;
mod prune;
mod relay;
mod replicas;
mod router;
mod secrets;
pub mod serve;
mod sign_on;
pub mod simulate;
mod traces;
mod traffic;
mod use_cases;
mod webhooks;

pub use api::openapi_json;
