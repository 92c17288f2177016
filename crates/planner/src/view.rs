//! Questions that no owner can answer alone. A view looks at all of them, and changes nothing.

mod ahead;
mod blame;
mod data_checks;
mod drain_outlook;
mod hand_off;
mod lives;
mod orders;
mod owners;
mod packing;
mod placement;
mod reservations;
mod snapshot;
mod storing;
mod supply;

pub use data_checks::DataCheck;
pub use drain_outlook::DrainOutlook;
pub use orders::{Orders, Start};
pub use placement::Placement;
use slackwater_model::{ExecutorId, ExecutorState, limits};
use slackwater_records::{Capability, ExecutorRecord, Usage};
pub use storing::{ObjectWrite, Pack};

use crate::{catalog::Catalog, fleet::Fleet, group::Group, jobs::Jobs};

#[derive(Clone, Copy)]
pub struct View<'a> {
    pub group: &'a Group,
    pub fleet: &'a Fleet,
    pub jobs: &'a Jobs,
    pub catalog: &'a Catalog,
}

pub fn usage(jobs: &Jobs, catalog: &Catalog, id: ExecutorId) -> Usage {
    let disk = catalog.disk(id);
    Usage {
        running: jobs.attempts_on(id).len() as u32,
        used: jobs.used_on(id),
        partitions: disk.copies() as u64,
        bytes: disk.bytes(),
    }
}

impl View<'_> {
    pub fn is_short_of_disk(self, executor: &ExecutorRecord) -> bool {
        executor.disk_free_bytes.is_some_and(|free| free < limits::MIN_FREE_BYTES)
            || self.catalog.disk(executor.id).is_full_of_copies()
    }

    /// Whether there are executors to run tasks, and none of them has room for output.
    pub fn is_all_short_of_disk(self) -> bool {
        let mut active =
            self.fleet.iter().filter(|executor| executor.state == ExecutorState::Active).peekable();
        !self.group.settings.paused
            && active.peek().is_some()
            && active.all(|executor| self.is_short_of_disk(executor))
    }

    /// How many more bytes an executor can be handed, if it can take hand-offs at all.
    fn room(self, executor: &ExecutorRecord, has_sound_holder: bool) -> Option<u64> {
        let free =
            executor.disk_free_bytes.map_or(u64::MAX, |free| free.saturating_sub(limits::MIN_FREE_BYTES));
        let is_sound = !(executor.health.keeps_failing()
            || (executor.health.data_fault().is_some() && has_sound_holder));
        let can_receive = executor.can(Capability::Copy)
            && executor.data_url.is_some()
            && !self.is_short_of_disk(executor)
            && is_sound;
        can_receive.then(|| free.saturating_sub(self.catalog.disk(executor.id).incoming_bytes()))
    }

    fn is_active(self, executor: ExecutorId) -> bool {
        self.fleet.is_in(executor, ExecutorState::Active)
    }
}
