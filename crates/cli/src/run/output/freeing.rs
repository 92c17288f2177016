//! Which results to free as soon as they are written, and which to leave where `--resume` finds them from anywhere.

use slackwater_client::Client;
use slackwater_model::{DatasetId, Indexes, Job, limits};

/// So much of a list that has ended stays on its executors. For most runs that is all.
const KEPT_RESULTS: usize = 10_000;
const KEPT_BYTES: u64 = 16 << 20;

#[derive(Default)]
pub(super) struct Freeing {
    /// With `--keep`, or a server that is too old.
    is_off: bool,
    /// Written results that only their executors have.
    kept: Vec<u32>,
    kept_bytes: u64,
    /// Those that are safe here, and are to be freed.
    due: Vec<u32>,
}

impl Freeing {
    pub fn new(is_off: bool) -> Self {
        Self { is_off, ..Self::default() }
    }

    /// An open job may go on for ever, and must not keep an executor meanwhile. One that has ended needs no room.
    pub fn wants_to_free(&self, bytes: u64, job: &Job) -> bool {
        let is_too_much = self.kept.len() >= KEPT_RESULTS || self.kept_bytes + bytes > KEPT_BYTES;
        !self.is_off && job.finished_at.is_none() && (job.stages[0].is_open || is_too_much)
    }

    pub fn note_written(&mut self, index: u32, bytes: u64, is_safe_here: bool) {
        if !self.is_off {
            if is_safe_here { &mut self.due } else { &mut self.kept }.push(index);
            self.kept_bytes += if is_safe_here { 0 } else { bytes };
        }
    }

    /// What was taken for safe is not.
    pub fn keep_what_is_due(&mut self) {
        self.kept.append(&mut self.due);
    }

    /// A job that cannot go on is worse than one that cannot be resumed in whole. Returns whether anything was kept.
    pub fn give_up_what_is_kept(&mut self) -> bool {
        let has_any = !self.kept.is_empty();
        self.due.append(&mut self.kept);
        has_any
    }

    pub async fn free(&mut self, client: &Client, dataset: &DatasetId) {
        while !self.due.is_empty() && !self.is_off {
            let rest = self.due.len().saturating_sub(limits::PAGE as usize);
            let indexes = Indexes::from_iter(self.due[rest..].iter().copied());
            match client.api().release_partitions(dataset).indexes(&indexes).await {
                Err(error) if error.is_transient() => return,
                Err(error) if error.code() == Some("method_not_allowed") => self.is_off = true,
                // One of them was lost meanwhile. They go with the rest in the end.
                Err(_) => self.kept.extend(self.due.drain(rest..)),
                Ok(_) => self.due.truncate(rest),
            }
        }
    }
}
