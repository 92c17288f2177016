//! The dashboard's pages and assets: one typed struct for each page, and no database or router.
//!
//! Templates escape everything. The only markup that is passed into one comes from another template.

mod address;
mod assets;
mod chart;
mod comparison;
mod dialog;
mod filters;
mod form;
mod frame;
mod log;
mod pages;
mod partition_map;
mod timeline;
mod words;

pub use address::Address;
pub use assets::ASSETS;
pub use comparison::{COMPARISON_STEPS, Comparison, Panel};
pub use dialog::{Dialog, JobForm};
pub use form::{Entries, FORM_KEY, Form};
pub use frame::{Account, Frame};
pub use log::Log;
pub use pages::*;
pub use partition_map::PARTITIONS_PER_MAP;
pub use words::{job_label, without_direction_overrides};
