//! Waking the requests that wait for the end of a job or a task, or for data to go, and no others: each would read
//! the database.

use std::{collections::BTreeSet, sync::Arc};

use slackwater_model::{DatasetId, DatasetState, JobId};
use slackwater_records::Changes;
use tokio::sync::broadcast::{self, Sender, error::RecvError};

/// A waiter that falls further behind looks for itself.
const KEPT: usize = 64;

/// Tasks end in most transactions, so those who wait for something else do not hear of that.
#[derive(Clone, Copy)]
pub enum Topic {
    JobsAndData,
    Tasks,
}

pub enum Milestone {
    Of {
        jobs: BTreeSet<JobId>,
        shrunk_datasets: BTreeSet<DatasetId>,
    },
    /// Another replica has been at work.
    Unknown,
}

impl Milestone {
    pub(super) fn reached_by(changes: &Changes, topic: Topic) -> Option<Self> {
        let ended = changes.jobs.iter().filter(|job| job.finished_at.is_some());
        let (mut jobs, mut shrunk_datasets) = (BTreeSet::from_iter(ended.map(|job| job.id)), BTreeSet::new());
        match topic {
            Topic::Tasks => jobs.extend(changes.closed.iter().map(|closed| closed.attempt.task.job)),
            Topic::JobsAndData => {
                let released = changes.datasets.iter().filter(|it| it.state == DatasetState::Released);
                let deleted = changes.copies.iter().filter(|(_, copy)| copy.is_none());
                let ids = released.map(|dataset| &dataset.id).chain(deleted.map(|(key, _)| &key.dataset));
                shrunk_datasets.extend(ids.cloned());
            }
        }
        (!jobs.is_empty() || !shrunk_datasets.is_empty()).then_some(Self::Of { jobs, shrunk_datasets })
    }

    pub fn concerns_job(&self, id: JobId) -> bool {
        !matches!(self, Self::Of { jobs, .. } if !jobs.contains(&id))
    }

    pub fn concerns_dataset(&self, id: &DatasetId) -> bool {
        !matches!(self, Self::Of { shrunk_datasets, .. } if !shrunk_datasets.contains(id))
    }
}

#[derive(Clone)]
pub(super) struct Announcer([Sender<Arc<Milestone>>; 2]);

impl Announcer {
    pub fn new() -> Self {
        Self([Sender::new(KEPT), Sender::new(KEPT)])
    }

    pub fn subscribe(&self, topic: Topic) -> Milestones {
        Milestones(self.0[topic as usize].subscribe())
    }

    pub fn has_listeners(&self) -> bool {
        self.0.iter().any(|sender| sender.receiver_count() > 0)
    }

    pub fn announce(&self, milestone: impl Fn(Topic) -> Option<Milestone>) {
        for topic in [Topic::JobsAndData, Topic::Tasks] {
            let sender = &self.0[topic as usize];
            if sender.receiver_count() > 0
                && let Some(milestone) = milestone(topic)
            {
                drop(sender.send(Arc::new(milestone)));
            }
        }
    }
}

pub struct Milestones(broadcast::Receiver<Arc<Milestone>>);

impl Milestones {
    /// Waits for one that `concerns` the caller. `None` once the group's writer has ended.
    pub async fn next(&mut self, concerns: impl Fn(&Milestone) -> bool) -> Option<()> {
        loop {
            match self.0.recv().await {
                Ok(milestone) if !concerns(&milestone) => {}
                Err(RecvError::Closed) => return None,
                Ok(_) | Err(RecvError::Lagged(_)) => break,
            }
        }
        // The caller reads next, which covers all that is queued.
        self.0 = self.0.resubscribe();
        Some(())
    }
}
