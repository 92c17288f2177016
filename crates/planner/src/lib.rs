//! Every decision that Slackwater makes about a group, with no I/O and no clock.
//!
//! [`scaling::plan`] decides a group's size. The [`Ledger`] holds a group's live state and applies
//! everything that can happen to it, the plan included, giving back the rows that changed.
//!
//! That state has three owners: `fleet`, `jobs` and `catalog`. Each changes only its own part, and returns
//! `facts` for the ledger to pass on. What must look at all three is in `view`, and changes nothing.

mod act;
mod catalog;
mod facts;
mod fleet;
mod group;
mod index;
mod jobs;
mod ledger;
pub mod scaling;
pub mod simulation;
#[cfg(test)]
mod tests;
mod view;

pub use act::{Act, Consent, RetryTerms};
pub use catalog::{KnownDatasets, dataset_taken};
pub use facts::{EXECUTOR, KEEPER};
pub use fleet::DataVerdict;
pub use group::{OBSERVATION_TTL, Server};
pub use jobs::{DEFAULT_MAX_ATTEMPTS, Growth, Mend, Submission};
pub use ledger::{Ledger, Receipt, WriteFault};
pub use view::{DataCheck, ObjectWrite, Orders, Start};
