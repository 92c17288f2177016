//! What a transaction has done that metrics count.

use super::{DrainCause, GoneReason, ReleaseReason};
use crate::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tally {
    Launched,
    LaunchFailed,
    DrainStarted(DrainCause),
    DrainEnded(DrainOutcome),
    Removed(GoneReason),
    /// A task started after it had been ready for this long.
    Waited(Duration),
    Released(ReleaseReason),
}

text_enum! {
    DrainOutcome {
        Finished = "finished",
        /// At its deadline, or by hand.
        Forced = "forced",
        CalledOff = "called_off",
        /// Its executor died first.
        Lost = "lost",
    }
}
