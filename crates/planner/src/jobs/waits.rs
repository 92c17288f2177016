//! Why a job's tasks wait, by the same tests that decide which of them may start.

use slackwater_model::DatasetId;
use slackwater_records::{Queue, StageProgress, Wait};

use super::{Job, Jobs, Stage};

impl Jobs {
    /// An upgrade leaves stages that do not say what they wait for, so the next transaction looks at all.
    pub fn doubt_waits(&mut self) {
        self.settled.extend(self.jobs.keys());
    }

    /// Notes in each stage of the jobs that have changed what its next task waits for.
    pub fn note_waits(&mut self, must_be_stored: impl Fn(&DatasetId) -> bool) {
        let now = self.now;
        for id in &std::mem::take(&mut self.settled) | &self.to_settle {
            let Some(job) = self.jobs.get_mut(&id) else { continue };
            job.bring_up_to(now);
            for position in 0..job.stages.len() {
                let stage = &job.stages[position];
                let awaits_store =
                    stage.output().is_some_and(&must_be_stored) && job.is_running() && job.is_settled();
                let (wait, progress) =
                    (job.wait_of(stage).or(awaits_store.then_some(Wait::Store)), *stage.progress());
                if wait != progress.wait {
                    job.stages[position].set_progress(StageProgress { wait, ..progress });
                    self.changed.stages.insert((id, position as u32));
                }
            }
        }
    }
}

impl Job {
    fn wait_of(&self, stage: &Stage) -> Option<Wait> {
        if !self.is_running() || !stage.has_waiting_tasks() {
            let takes_items = stage.progress().is_open && stage.definition().open_timeout.is_some();
            return (takes_items && self.may_start_tasks() && !stage.is_settled()).then_some(Wait::Items);
        }
        Some(match self.unready_input(stage, self.ready_set()) {
            _ if self.record.cancel_at.is_some() => Wait::Cancel,
            Some(position) => Wait::Stage { position },
            None if self.is_full() && stage.ready_count() > 0 => Wait::MaxRunning,
            None => stage
                .own_wait()
                .or(self.unsettled_feeder(stage).map(|position| Wait::Partition { position }))?,
        })
    }

    pub(super) fn queue(&self) -> Queue {
        let mut queue = Queue { runnable: self.runnable().into(), ..Queue::default() };
        let (mut ready, mut with_output, mut with_resources, ready_set) = (0, 0, 0, self.ready_set());
        for (position, stage) in self.positions() {
            let queued = u64::from(stage.waiting_count());
            if self.record.cancel_at.is_some() {
                queue.cancelling += queued;
            } else if !ready_set.contains(position) {
                queue.without_input += queued;
            } else {
                let (own, delayed) = (u64::from(stage.ready_count()), u64::from(stage.delayed_count()));
                ready += own;
                with_output += if stage.output().is_some() { own } else { 0 };
                queue.delayed += delayed;
                with_resources += if stage.definition().resources.is_empty() { 0 } else { own };
                let (ahead, held_back) = (u64::from(stage.ahead_count()), u64::from(stage.held_back_count()));
                queue.ahead += ahead;
                queue.ahead_of_readers += held_back;
                queue.without_input += queued - own - delayed - ahead - held_back;
            }
        }
        Queue {
            over_max_running: ready - queue.runnable,
            needing_disk: with_output.min(queue.runnable),
            needing_resources: with_resources.min(queue.runnable),
            ..queue
        }
    }
}
