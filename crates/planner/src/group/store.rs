//! What the group knows of its object store: whether it works, and how fast.

use slackwater_model::{Duration, Problem, StoreName, StoreWhen, Time, limits, text};
use slackwater_records::{MetricEvent, NewEvent, ObjectId, StoreFailure, StoreOperation};

use super::{Group, Server};
use crate::{
    catalog::{Dataset, Lease},
    facts::{Facts, KEEPER},
};

const FIRST_RETRY_DELAY: Duration = Duration::from_millis(500);
const LONGEST_RETRY_DELAY: Duration = Duration::from_secs(30);
/// A failure that nothing has met again for this long no longer says anything about the store.
const FORGOTTEN_AFTER: Duration = Duration::from_mins(1);
const SHORTEST_LEASE: Duration = Duration::from_secs(3);
/// In bytes a second, until an upload has been timed: what one stream to a cloud's store commonly does.
const ASSUMED_SPEED: u64 = 50 << 20;

impl Server {
    /// How long this server may go without renewing its claim on an object.
    pub fn object_lease(&self) -> Duration {
        self.heartbeat_timeout.max(SHORTEST_LEASE)
    }
}

impl Group {
    pub fn require_store(&self) -> Result<StoreName, Problem> {
        self.require()?;
        self.settings.data.store.ok_or_else(|| {
            let name = self.name();
            Problem::conflict(
                "no_store",
                format!("Group {name} has no store to upload to. An admin can set its data.store."),
            )
        })
    }

    /// Whether it is a result that its job must wait for, and some of it is not stored yet.
    pub fn must_store(&self, dataset: &Dataset) -> bool {
        self.settings.data.store_when == StoreWhen::Always
            && !dataset.record().is_intermediate
            && !dataset.is_all_stored()
    }

    pub fn lease(&self) -> Lease {
        Lease { host: self.server.host, ends_at: self.now + self.server.object_lease() }
    }

    pub fn new_object(&mut self, store: StoreName) -> (ObjectId, StoreName, Lease) {
        (ObjectId(self.new_id()), store, self.lease())
    }

    pub fn store_speed(&self) -> u64 {
        self.record.memory.store_speed.unwrap_or(ASSUMED_SPEED)
    }

    pub fn store_failure(&self, operation: StoreOperation) -> Option<&StoreFailure> {
        self.record.memory.store_failure.as_ref().filter(|failure| failure.operation == operation)
    }

    /// When the store may be tried again, if it has failed.
    pub fn store_retry_at(&self) -> Option<Time> {
        self.record.memory.store_failure.as_ref().map(|failure| failure.retry_at)
    }

    pub fn may_try_store(&self) -> bool {
        self.store_retry_at() <= Some(self.now)
    }

    pub fn note_store_failure(&mut self, operation: StoreOperation, error: &str) -> Facts {
        let (now, mut facts) = (self.now, Facts::of(MetricEvent::StoreFailed(operation)));
        let error = text::clean_head(error, limits::ERROR_BYTES);
        let failure = self.record.memory.store_failure.get_or_insert_with(|| {
            facts.push(NewEvent::new("store_failed", KEEPER, format!("The store fails: {error}")));
            StoreFailure { operation, error: String::new(), since: now, in_a_row: 0, retry_at: now }
        });
        // That writes fail is what keeps executors, so nothing else takes its place.
        if operation == StoreOperation::Write || failure.operation != StoreOperation::Write {
            (failure.operation, failure.error) = (operation, error);
        }
        // What was under way together fails together, and counts once.
        if failure.retry_at <= now {
            failure.retry_at = now + FIRST_RETRY_DELAY.back_off(failure.in_a_row, LONGEST_RETRY_DELAY);
            failure.in_a_row += 1;
        }
        facts
    }

    /// A store that is full still deletes, so only a write shows that writes work.
    pub fn note_store_success(&mut self, operation: StoreOperation) -> Facts {
        let is_mended =
            |failure: &mut StoreFailure| operation == StoreOperation::Write || failure.operation == operation;
        match self.record.memory.store_failure.take_if(is_mended) {
            Some(_) => Facts::of(NewEvent::new("store_recovered", KEEPER, "The store works again.")),
            None => Facts::none(),
        }
    }

    pub fn forget_old_store_failure(&mut self) {
        self.record.memory.store_failure.take_if(|failure| failure.retry_at + FORGOTTEN_AFTER <= self.now);
    }

    /// The time of a small object is mostly latency, and says nothing of the speed.
    pub fn note_store_speed(&mut self, bytes: u64, took: Duration) {
        if bytes >= limits::PART_BYTES / 2 {
            let (speed, known) =
                (bytes * 1000 / took.as_millis().max(1), &mut self.record.memory.store_speed);
            *known = Some(known.map_or(speed, |known| known.midpoint(speed)).max(1));
        }
    }
}
