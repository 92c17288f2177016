//! The words of Slackwater as types: ids, states, what travels on the wire, and the rules it must meet.
//!
//! Everything at the root is part of the public API. By default its structs and enums have the shapes
//! that they were released with, so that literals and exhaustive matches go on compiling. With the
//! feature `latest` they have the fields added since, keep unknown words, and are `non_exhaustive`.

#[macro_use]
mod macros;

mod accounting;
mod check;
mod command;
mod dataset;
mod document;
mod engine;
mod event;
mod executor;
mod finished;
mod forecast;
mod group;
mod history;
mod ids;
mod indexes;
mod inputs;
mod job;
mod job_changes;
mod job_spec;
pub mod limits;
mod log;
mod page;
mod parts;
mod problem;
mod protocol;
mod resources;
mod store;
pub mod text;
mod time;
mod token;
mod usage;
mod waiting;
mod webhook;
mod word;
#[doc(hidden)]
pub mod words;

pub use accounting::*;
pub use check::*;
pub use command::fill_placeholders;
#[doc(hidden)]
pub use command::{item_form::ItemForm, script_positions};
pub use dataset::*;
#[doc(hidden)]
pub use document::nearest;
pub use document::{Document, Faults};
pub use engine::*;
pub use event::*;
pub use executor::*;
pub use finished::*;
pub use forecast::*;
pub use group::*;
pub use history::*;
pub use ids::*;
pub use indexes::Indexes;
pub use inputs::*;
pub use job::*;
pub use job_changes::*;
pub use job_spec::*;
#[doc(hidden)]
pub use log::Log;
pub use page::*;
pub use parts::*;
pub use problem::*;
pub use protocol::*;
pub use resources::{ResourceChanges, Resources};
pub use store::*;
pub use time::*;
pub use token::*;
pub use usage::*;
pub use waiting::*;
pub use webhook::*;
#[cfg(feature = "latest")]
pub use word::UnknownWord;
#[cfg(feature = "internal")]
#[doc(hidden)]
pub use {
    command::typed,
    document::tree::TreeSize,
    job_spec::{
        items::Items,
        packed::{PackedJob, PackedStage, Payload},
    },
};
