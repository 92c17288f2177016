//! The traits that a type may lose when it gains a field.

use std::{
    fmt::{Debug, Display},
    hash::Hash,
    str::FromStr,
};

use bytes::Bytes;
use futures_util::Stream;
use slackwater_client::{Client, Error, Result, ResultStream, model::*};

macro_rules! require {
    ([$($bounds:tt)+] for $($name:ty),+) => {{
        fn has<T: $($bounds)+>() {}
        $(has::<$name>();)+
    }};
}

pub fn require_each() {
    require!([Copy + Ord + Hash + Debug + Display + FromStr] for ExecutorId, JobId, AttemptId, TokenId, HoldId, Duration);
    require!([Clone + Ord + Hash + Debug + Display + FromStr] for DatasetId);
    require!([Copy + Ord + Debug + Display] for Time);
    require!([Copy + Eq + Debug + Display + FromStr] for Checksum, Lifetime);
    require!([Copy + Debug] for Slots, TaskCounts, Output, HistoryPoint, AllocationPolicy, DataPolicy);
    require!([Eq] for Slots, TaskCounts, Problem, FieldError);
    require!([Eq + Hash] for PartitionCopy, Source, Checksum);
    require!([Default] for Slots, TaskCounts, Duration, Registration, SyncRequest);
    require!([Document] for DatasetPatch, HoldRequest, DrainRequest, JointDrainRequest, GroupSpec, LaunchRequest,
        JobSpec, TokenSpec);
    require!([Debug + Send + Sync + Unpin] for Dataset, Partition, Hold, Page<Event>, Executor, JointDrain, Group,
        GroupStatus, History, Job, Task, JobSpec, Registration, SyncRequest, SyncAnswer, Token, TokenSpec);
    require!([Send + Sync] for Registered, NewToken);
    require!([std::error::Error + Send + Sync + 'static] for Error, Problem);
    require!([Clone + Debug + Send + Sync] for Client);
    require!([Stream<Item = Result<Bytes>> + Debug + Send + Unpin] for ResultStream);
}
