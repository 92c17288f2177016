//! What a transaction has done that metrics count.

use crate::{DrainCause, GoneReason, ReleaseReason, StoreOperation};
use slackwater_model::Duration;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum MetricEvent {
    Launched,
    LaunchFailed,
    DrainStarted(DrainCause),
    DrainEnded(DrainOutcome),
    Removed(GoneReason),
    /// A task started after it had been ready for this long.
    Waited(Duration),
    Released(ReleaseReason),
    SentAhead(u32),
    TakenBack,
    GivenToWorker,
    SucceededInPart,
    Redefined,
    /// An attempt has used so much processor time.
    Computed(Duration),
    /// A partition was freed, since the tasks that read it are done.
    Consumed,
    /// An object of so many bytes was confirmed.
    Stored(u64),
    StoreFailed(StoreOperation),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::Display, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum DrainOutcome {
    Finished,
    /// At its deadline, or by hand.
    Forced,
    CalledOff,
    /// Its executor died first.
    Lost,
}
