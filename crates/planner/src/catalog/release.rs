//! When data goes. A release is stored intent: every answer repeats it until the copy is reported gone.

use std::collections::BTreeSet;

use slackwater_model::{DatasetId, DatasetState, ExecutorId, JobId, Lifetime, Problem};
use slackwater_records::{
    CopyKey, CopyRecord, CopyState, MetricEvent, NewEvent, PartitionRelease, ReleaseReason, ReleasedRun,
};

use super::{Catalog, Dataset};
use crate::facts::{Fact, Facts, KEEPER};

/// What running jobs have to do with a dataset.
#[derive(Clone, Copy, Debug, Default)]
pub struct DatasetUse {
    pub running_maker: Option<JobId>,
    /// Of another job, which keeps it to its end, since it may have to remake what it made from it.
    pub is_input: bool,
    pub feeds_a_later_stage: bool,
}

impl DatasetUse {
    fn is_being_read(self, dataset: &Dataset) -> bool {
        self.is_input || !dataset.holds.is_empty()
    }

    fn needs_partitions(self, dataset: &Dataset) -> bool {
        self.feeds_a_later_stage || self.is_being_read(dataset)
    }
}

impl Catalog {
    /// Unless forced, it waits for holds and for running jobs.
    pub fn release(&mut self, id: &DatasetId, usage: DatasetUse, force: bool, actor: &str) -> Facts {
        let mut facts = Facts::none();
        let Some(dataset) = self.live(id) else { return facts };
        if force || !(usage.is_being_read(dataset) || usage.running_maker.is_some()) {
            facts.push(Fact::ReleaseForced(id.clone(), None));
            facts += self.begin_release(id, ReleaseReason::Requested, "it was asked for", actor);
        } else if dataset.record.release_reason != Some(ReleaseReason::Requested) {
            let record = &mut self.edit(id).record;
            record.release_reason = Some(ReleaseReason::Requested);
            let message = format!("Asked for the release of {id}, which waits until it is no longer in use.");
            facts.push(NewEvent::new("release_deferred", actor, message).of_dataset(record));
        }
        facts.and(Fact::Due(self.now))
    }

    /// The same for single partitions. A running job's result does not wait, so that it can be read as it comes.
    pub fn release_partitions(
        &mut self,
        id: &DatasetId,
        indexes: &[u32],
        usage: DatasetUse,
        force: bool,
        actor: &str,
    ) -> Result<Facts, Problem> {
        let mut facts = Facts::none();
        let Some(dataset) = self.live(id) else { return Ok(facts) };
        let indexes =
            Vec::from_iter(indexes.iter().copied().filter(|index| !dataset.released.contains(index)));
        if let Some(index) = indexes.iter().find(|index| dataset.partition(**index).is_none()) {
            let detail = format!("Partition {index} of dataset {id} has not been written yet.");
            return Err(Problem::new(404, "partition_not_ready", detail));
        }
        let must_wait = !force && usage.needs_partitions(dataset);
        for &index in &indexes {
            if must_wait {
                self.set_released_run(
                    id,
                    index,
                    Some(ReleasedRun { state: PartitionRelease::Pending, count: 1 }),
                );
            } else {
                facts.push(Fact::ReleaseForced(id.clone(), Some(index)));
                facts += self.begin_partition_release(id, index, usage, actor);
            }
        }
        Ok(if indexes.is_empty() { facts } else { facts.and(Fact::Due(self.now)) })
    }

    /// Takes back what was asked for and still waits, of the dataset and of single partitions.
    pub fn call_off_release(&mut self, id: &DatasetId, usage: DatasetUse, actor: &str) -> Facts {
        let Some(dataset) = self.live(id) else { return Facts::none() };
        let partitions = dataset.pending_releases.clone();
        if dataset.record.release_reason != Some(ReleaseReason::Requested) && partitions.is_empty() {
            return Facts::none();
        }
        partitions.into_iter().for_each(|index| self.set_released_run(id, index, None));
        let record = &mut self.edit(id).record;
        record.release_reason.take_if(|reason| *reason == ReleaseReason::Requested);
        let event = NewEvent::new("release_called_off", actor, format!("Called off the release of {id}."));
        let facts = Facts::of(event.of_dataset(record)).and(Fact::Due(self.now));
        facts.then(usage.running_maker.map(Fact::ReleaseAwaits).into_iter().collect())
    }

    pub fn check_keep(&self, id: &DatasetId) -> Result<(), Problem> {
        if self.require_live(id)?.record.release_reason == Some(ReleaseReason::Requested) {
            let detail = format!("The release of dataset {id} has been asked for. Call that off first.");
            return Err(Problem::conflict("release_pending", detail));
        }
        Ok(())
    }

    pub fn set_ttl(
        &mut self,
        id: &DatasetId,
        ttl: Lifetime,
        usage: DatasetUse,
        actor: &str,
    ) -> Result<Facts, Problem> {
        self.check_keep(id)?;
        let (now, record) = (self.now, &mut self.edit(id).record);
        let is_ageing = match record.job {
            Some(_) => usage.running_maker.is_none(),
            None => record.state == DatasetState::Complete,
        };
        record.ttl = Some(ttl);
        record.release_reason.take_if(|reason| *reason == ReleaseReason::Consumed);
        if is_ageing {
            record.expires_at = ttl.end(now);
            record.release_reason.take_if(|reason| *reason == ReleaseReason::Expired);
        }
        let message = format!("Set the time to live of {id} to {ttl}.");
        Ok(Facts::of(NewEvent::new("ttl_changed", actor, message).of_dataset(record)).and(Fact::Due(now)))
    }

    /// A pending release of it may be able to begin now.
    pub fn note_unused(&mut self, id: DatasetId) {
        self.releases_to_review.insert(id);
    }

    /// The datasets whose release has come due, or was deferred and may have nothing in its way now.
    pub fn take_releases_to_review(&mut self) -> BTreeSet<DatasetId> {
        self.reindex();
        for id in self.index.expires_at.up_to(self.now) {
            let record = &mut self.edit(&id).record;
            let is_unfinished_report = record.job.is_none() && record.state == DatasetState::Filling;
            record.release_reason =
                Some(if is_unfinished_report { ReleaseReason::Incomplete } else { ReleaseReason::Expired });
            self.releases_to_review.insert(id);
        }
        std::mem::take(&mut self.releases_to_review)
    }

    /// Begins what is pending of a dataset's release, where nothing stands in its way.
    pub fn review_release(&mut self, id: &DatasetId, usage: DatasetUse) -> Facts {
        let Some(dataset) = self.get(id).filter(|it| it.has_pending_release() && !usage.is_being_read(it))
        else {
            return Facts::none();
        };
        if let (Some(reason), None) = (dataset.record.release_reason, usage.running_maker) {
            return self.begin_release(id, reason, &why_due(reason, dataset), KEEPER);
        }
        // Its job knows whether it is consumed.
        let mut facts: Facts = usage.running_maker.map(Fact::ReleaseAwaits).into_iter().collect();
        if !usage.feeds_a_later_stage {
            for index in dataset.pending_releases.clone() {
                facts += self.begin_partition_release(id, index, usage, KEEPER);
            }
        }
        facts
    }

    /// A running job says whether its stages are done with one of its datasets.
    pub fn note_consumed(&mut self, id: &DatasetId, is_consumed: bool, usage: DatasetUse) -> Facts {
        let Some(dataset) = self.live(id) else { return Facts::none() };
        let consumed = ReleaseReason::Consumed;
        // Whoever has given it a time to live wants it for longer than its readers do.
        let is_kept = dataset.record.ttl.is_some() && dataset.record.release_reason.is_none();
        let is_consumed = is_consumed && !is_kept;
        match dataset.record.release_reason {
            _ if is_consumed && !usage.is_being_read(dataset) => {
                return self.begin_release(id, consumed, &why_due(consumed, dataset), KEEPER);
            }
            None if is_consumed => self.edit(id).record.release_reason = Some(consumed),
            Some(ReleaseReason::Consumed) if !is_consumed => self.edit(id).record.release_reason = None,
            _ => {}
        }
        Facts::none()
    }

    /// The same for one partition. One that cannot go now goes with the rest.
    pub fn consume(&mut self, id: &DatasetId, index: u32, usage: DatasetUse) -> Facts {
        let may_go = |it: &Dataset| {
            it.record.ttl.is_none() && !usage.is_being_read(it) && it.partition(index).is_some()
        };
        if !self.live(id).is_some_and(may_go) {
            return Facts::none();
        }
        self.begin_partition_release(id, index, usage, KEEPER).and(MetricEvent::Consumed)
    }

    pub fn begin_release(&mut self, id: &DatasetId, reason: ReleaseReason, why: &str, actor: &str) -> Facts {
        let Some(dataset) = self.live(id) else { return Facts::none() };
        let incoming: Vec<_> = dataset.in_transit.keys().map(|(index, _)| *index).collect();
        let holds: Vec<_> = dataset.holds.keys().copied().collect();
        let facts: Facts = holds.into_iter().map(|hold| self.end_hold(id, hold)).collect();
        incoming.into_iter().for_each(|index| self.cancel_hand_offs(id, index));
        self.forget_partition_releases(id);
        self.delete_objects_of(id);

        let record = &mut self.edit(id).record;
        (record.state, record.expires_at) = (DatasetState::Releasing, None);
        (record.release_reason, record.release_detail) = (Some(reason), Some(why.to_owned()));
        let what = record
            .stage
            .as_ref()
            .map_or(format!("dataset {id}"), |stage| format!("the output of stage {stage}"));
        let event =
            NewEvent::new("dataset_released", actor, format!("Releasing {what}: {why}.")).of_dataset(record);
        self.update_state(id);
        facts.and(MetricEvent::Released(reason)).and(event)
    }

    pub(super) fn begin_partition_release(
        &mut self,
        id: &DatasetId,
        index: u32,
        usage: DatasetUse,
        actor: &str,
    ) -> Facts {
        let held = self[id].partition(index).cloned();
        if !self[id].is_live() || (held.is_none() && usage.running_maker.is_some()) {
            // It is being remade, and is released when it is there again.
            return Facts::none();
        }
        let dataset = self.edit(id);
        let was_pending = dataset.pending_releases.remove(&index);
        for first in dataset.released.insert(index).into_iter().chain(was_pending.then_some(index)) {
            self.changed.released_partitions.insert((id.clone(), first));
        }
        self.cancel_hand_offs(id, index);
        self.set_piece(id, index, None);
        for (holder, content) in
            held.iter().flat_map(|held| held.holders.iter().map(|holder| (*holder, held.content)))
        {
            self.set_copy(
                &CopyKey::new(id, index, holder),
                Some(CopyRecord { state: CopyState::Deleting, content }),
            );
        }
        self.update_state(id);
        if usage.running_maker.is_none() { self.release_if_emptied(id, actor) } else { Facts::none() }
    }

    fn release_if_emptied(&mut self, id: &DatasetId, actor: &str) -> Facts {
        let Dataset { released, record, .. } = &self[id];
        if record.is_open || released.is_empty() || (released.len() as u32) < record.total {
            return Facts::none();
        }
        self.begin_release(id, ReleaseReason::Requested, "each of its partitions was released", actor)
    }

    fn set_released_run(&mut self, id: &DatasetId, first: u32, run: Option<ReleasedRun>) {
        self.edit(id).set_released_run(first, run);
        self.changed.released_partitions.insert((id.clone(), first));
    }

    fn forget_partition_releases(&mut self, id: &DatasetId) {
        let firsts = self[id].released.firsts().chain(self[id].pending_releases.iter().copied());
        for first in Vec::from_iter(firsts) {
            self.set_released_run(id, first, None);
        }
    }

    /// Its job has ended.
    pub fn start_ageing(&mut self, id: &DatasetId, ttl: Lifetime, is_partial: bool) -> Facts {
        let (now, dataset) = (self.now, self.edit(id));
        dataset.record.is_partial = is_partial;
        // A stage that was closed without an item has a whole result, which is empty.
        if dataset.accounted_for() == 0 && dataset.record.state != DatasetState::Complete {
            let reason = dataset.record.release_reason.unwrap_or(ReleaseReason::Incomplete);
            return self.begin_release(id, reason, "its job ended and it is empty", KEEPER);
        }
        dataset.record.expires_at = dataset.record.ttl.unwrap_or(ttl).end(now);
        self.release_if_emptied(id, KEEPER)
    }

    /// Its job runs again. Unless it `keeps_releases`, partitions that were released one by one count as missing.
    pub fn stop_ageing(&mut self, id: &DatasetId, keeps_releases: bool) -> Facts {
        if !self[id].is_live() {
            return Facts::none();
        }
        let dataset = self.edit(id);
        (dataset.record.expires_at, dataset.record.release_reason) = (None, None);
        if keeps_releases {
            return Facts::none();
        }
        let deleting = dataset.in_transit.iter().filter(|(_, copy)| copy.state == CopyState::Deleting);
        let deleting = deleting.map(|(key, _)| *key).collect();
        let facts = self.disown(id, deleting);
        self.forget_partition_releases(id);
        self.update_state(id);
        facts
    }

    pub fn start_afresh(&mut self, id: &DatasetId) -> Facts {
        let why = "the partial input that it was made from has changed";
        self.begin_release(id, ReleaseReason::Incomplete, why, KEEPER).then(self.reopen(id))
    }

    /// Lets a released dataset fill again.
    pub fn reopen(&mut self, id: &DatasetId) -> Facts {
        let dataset = &self[id];
        if dataset.is_live() {
            return Facts::none();
        }
        let held = dataset
            .partitions
            .iter()
            .flat_map(|(index, partition)| partition.holders.iter().map(move |holder| (index, *holder)));
        let facts = self.disown(id, held.chain(dataset.in_transit.keys().copied()).collect());
        let record = &mut self.edit(id).record;
        (record.state, record.released_at) = (DatasetState::Filling, None);
        (record.release_reason, record.release_detail) = (None, None);
        facts
    }

    /// Lets a released partition be written again.
    pub fn reopen_partition(&mut self, id: &DatasetId, index: u32) -> Facts {
        if !self[id].released.contains(&index) {
            return Facts::none();
        }
        for first in self.edit(id).released.remove(index) {
            self.changed.released_partitions.insert((id.clone(), first));
        }
        self.update_state(id);
        self.disown(id, self[id].in_transit_of(index).map(|executor| (index, executor)).collect())
    }

    /// Copies that were ordered deleted may be gone by now, so they cannot count again. Any that
    /// remain show up in an inventory, and are deleted as strays.
    fn disown(&mut self, id: &DatasetId, copies: Vec<(u32, ExecutorId)>) -> Facts {
        let mut holders = BTreeSet::new();
        for (index, executor) in copies {
            self.set_copy(&CopyKey::new(id, index, executor), None);
            holders.insert(executor);
        }
        holders.into_iter().map(Fact::CopyDisowned).collect()
    }
}

fn why_due(reason: ReleaseReason, dataset: &Dataset) -> String {
    match reason {
        ReleaseReason::Consumed => "the stages that read it are done".to_owned(),
        ReleaseReason::Expired => "its time to live ran out".to_owned(),
        ReleaseReason::Incomplete => {
            let (has, total) = (dataset.accounted_for(), dataset.record.total);
            format!("it had {has} of {total} partitions, and gained none within completion_timeout")
        }
        ReleaseReason::Requested | ReleaseReason::Corrupted => "it was asked for".to_owned(),
    }
}
