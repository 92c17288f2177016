//! How the limit on open files is shared, so that neither tasks nor readers can use up what the others need.

use std::fs;

use anyhow::Context;
use rustix::process::{Resource, getrlimit};

/// Syncs, hand-offs, and a look at the disk or at the machine's processes.
const FOR_ITSELF: usize = 16;
/// Its minder and pipes, both ends while it starts, its output, and an input or the connections to fetch it.
const PER_TASK: usize = 10;
/// A connection and a file.
const PER_READER: usize = 2;
/// The minder and the log.
const PER_TASK_WITH_DAEMONS: usize = 3;
const FEWEST_READERS: usize = 4;
/// Each may hold half a MiB of buffers.
const MOST_READERS: usize = 512;
const MOST_TASKS_WITH_DAEMONS: usize = 64;

pub(crate) struct Shares {
    pub slots: u32,
    /// The slots, and room for cancelled tasks that are still ending.
    pub tasks: usize,
    pub readers: usize,
    pub tasks_with_daemons: usize,
}

impl Shares {
    pub fn for_slots(wanted: u32) -> anyhow::Result<Self> {
        let limit = getrlimit(Resource::Nofile).current.and_then(|limit| limit.try_into().ok());
        let limit: usize = limit.unwrap_or(usize::MAX);
        let open = fs::read_dir("/dev/fd").context("cannot list its open files in /dev/fd")?.count();
        let shares = Self::of(limit.saturating_sub(open + FOR_ITSELF), wanted);
        if shares.slots < wanted {
            let slots = shares.slots;
            tracing::warn!(
                "a limit of {limit} open files leaves room for {slots} of {wanted} slots; raise it with `ulimit -n`"
            );
        }
        Ok(shares)
    }

    fn of(files: usize, wanted: u32) -> Self {
        let for_readers = (files / 8).clamp(FEWEST_READERS * PER_READER, MOST_READERS * PER_READER);
        let slots = (files.saturating_sub(for_readers) / PER_TASK).max(1).min(wanted as usize);
        let spare = files.saturating_sub(slots * PER_TASK);
        let ending = (spare / 4 / PER_TASK).min(slots);
        let tasks_with_daemons = (spare / 4 / PER_TASK_WITH_DAEMONS).min(MOST_TASKS_WITH_DAEMONS);
        let rest = spare - ending * PER_TASK - tasks_with_daemons * PER_TASK_WITH_DAEMONS;
        let readers = (rest / PER_READER).clamp(FEWEST_READERS, MOST_READERS);
        Self { slots: slots as u32, tasks: slots + ending, readers, tasks_with_daemons }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shares_never_add_up_to_more_than_there_is() {
        for (files, wanted) in (20..3000).flat_map(|files| [1, 20, 500].map(|wanted| (files, wanted))) {
            let Shares { slots, tasks, readers, tasks_with_daemons } = Shares::of(files, wanted);
            let used = tasks * PER_TASK + readers * PER_READER + tasks_with_daemons * PER_TASK_WITH_DAEMONS;
            assert!(used <= files && (1..=wanted).contains(&slots), "{wanted} slots in {files} files");
        }
    }

    #[test]
    fn a_usual_limit_costs_no_slot() {
        assert_eq!([Shares::of(131_000, 10_000).slots, Shares::of(1000, 64).slots], [10_000, 64]);
    }
}
