//! When data goes. A release is stored intent: every answer repeats it until the copy is reported gone.

use slackwater_model::{
    DatasetId, DatasetState, ExecutorId, JobId, Lifetime, Problem,
    records::{CopyKey, CopyRecord, CopyState, NewEvent, PartitionRelease, ReleaseReason, Tally},
};

use uuid::Uuid;

use super::{
    KEEPER, Ledger,
    jobs::readers,
    state::{Dataset, Stage},
};

impl Ledger {
    /// Asks for a dataset's release. Unless forced, it waits for holds and for running jobs.
    pub fn release_dataset(&mut self, id: &DatasetId, force: bool, actor: &str) {
        let Ok(dataset) = self.live_dataset(id) else { return };
        if force || !(self.is_being_read(dataset) || self.running_maker(dataset).is_some()) {
            for job in
                self.jobs_yet_to_read(id).into_iter().chain(self.running_maker(dataset)).collect::<Vec<_>>()
            {
                self.doom_job(job, format!("dataset {id}, which it needs, was released by force"));
            }
            self.begin_release(id, ReleaseReason::Requested, "it was asked for", actor);
        } else if dataset.record.release_reason != Some(ReleaseReason::Requested) {
            let record = &mut self.datasets.edit(id).record;
            record.release_reason = Some(ReleaseReason::Requested);
            let message = format!("Asked for the release of {id}, which waits until it is no longer in use.");
            let event = NewEvent::new("release_deferred", actor, message).of_dataset(record);
            self.record(event);
        }
        self.round_now();
    }

    /// The same for one partition. A running job's result does not wait, so that it can be read as it comes.
    pub fn release_partition(
        &mut self,
        id: &DatasetId,
        index: u32,
        force: bool,
        actor: &str,
    ) -> Result<(), Problem> {
        let Some(dataset) = self.live_dataset(id).ok().filter(|dataset| !dataset.released.contains(&index))
        else {
            return Ok(());
        };
        if !dataset.partitions.contains_key(&index) {
            return Err(Problem::new(
                404,
                "partition_not_ready",
                format!("Partition {index} of dataset {id} has not been written yet."),
            ));
        }
        if force || !self.are_partitions_in_use(dataset) {
            for job in self.jobs_yet_to_read(id) {
                self.doom_job(
                    job,
                    format!("partition {index} of dataset {id}, which it needs, was released by force"),
                );
            }
            self.begin_partition_release(id, index, actor);
        } else {
            self.set_partition_release(id, index, Some(PartitionRelease::Pending));
        }
        self.round_now();
        Ok(())
    }

    pub fn set_ttl(&mut self, id: &DatasetId, ttl: Lifetime, actor: &str) -> Result<(), Problem> {
        let dataset = self.live_dataset(id)?;
        if dataset.record.release_reason == Some(ReleaseReason::Requested) {
            return Err(Problem::conflict(
                "release_pending",
                format!("The release of dataset {id} has been asked for."),
            ));
        }
        let is_ageing = match dataset.record.job {
            Some(job) => !self.is_running(job),
            None => dataset.record.state == DatasetState::Complete,
        };
        let record = &mut self.datasets.edit(id).record;
        record.ttl = Some(ttl);
        if is_ageing {
            record.expires_at = ttl.end(self.now);
            record.release_reason.take_if(|reason| *reason == ReleaseReason::Expired);
        }
        let event = NewEvent::new("ttl_changed", actor, format!("Set the time to live of {id} to {ttl}."))
            .of_dataset(record);
        self.record(event);
        self.round_now();
        Ok(())
    }

    pub(super) fn live_dataset(&self, id: &DatasetId) -> Result<&Dataset, Problem> {
        let dataset = self.datasets.get(id).filter(|dataset| dataset.is_live());
        dataset
            .ok_or_else(|| Problem::new(410, "dataset_released", format!("Dataset {id} has been released.")))
    }

    fn running_maker(&self, dataset: &Dataset) -> Option<JobId> {
        dataset.record.job.filter(|job| self.is_running(*job))
    }

    /// The running jobs, other than its maker, that have a dataset as an input.
    fn outside_readers(&self, id: &DatasetId) -> impl Iterator<Item = JobId> {
        let all = (id.clone(), JobId(Uuid::nil()))..=(id.clone(), JobId(Uuid::max()));
        self.outside_readers.range(all).map(|(_, job)| *job).filter(|job| self.is_running(*job))
    }

    pub(super) fn jobs_yet_to_read(&self, id: &DatasetId) -> Vec<JobId> {
        let will_read = |stage: &Stage| {
            !stage.has_succeeded() && stage.definition.inputs.iter().any(|input| input.dataset == *id)
        };
        let candidates = self.outside_readers(id).chain(self.running_maker(&self.datasets[id]));
        candidates.filter(|job| self.jobs[job].stages.iter().any(will_read)).collect()
    }

    /// A job keeps its inputs to its end, since it may have to remake what it made from them.
    fn is_being_read(&self, dataset: &Dataset) -> bool {
        !dataset.holds.is_empty() || self.outside_readers(&dataset.record.id).next().is_some()
    }

    fn are_partitions_in_use(&self, dataset: &Dataset) -> bool {
        let feeds_a_later_stage = self.running_maker(dataset).is_some_and(|job| {
            let job = &self.jobs[&job];
            let mut own = (0..)
                .zip(&job.stages)
                .filter(|(_, stage)| stage.definition.dataset.as_ref() == Some(&dataset.record.id));
            own.any(|(position, _)| readers(job, position).next().is_some())
        });
        feeds_a_later_stage || self.is_being_read(dataset)
    }

    /// Begins the releases that were deferred or have come due, where nothing stands in their way.
    pub(super) fn release_what_is_due(&mut self) {
        let now = self.now;
        for id in self.datasets.keys_where(|d| {
            d.record.release_reason.is_none() && d.record.expires_at.is_some_and(|at| at <= now)
        }) {
            let record = &mut self.datasets.edit(&id).record;
            let is_unfinished_report = record.job.is_none() && record.state == DatasetState::Filling;
            record.release_reason =
                Some(if is_unfinished_report { ReleaseReason::Incomplete } else { ReleaseReason::Expired });
        }
        for id in self.datasets.keys_where(|d| {
            d.is_live() && (d.record.release_reason.is_some() || !d.pending_releases.is_empty())
        }) {
            let dataset = &self.datasets[&id];
            match (dataset.record.release_reason, self.running_maker(dataset)) {
                _ if self.is_being_read(dataset) => {}
                (Some(reason), None) => self.begin_release(&id, reason, &why_due(reason, dataset), KEEPER),
                (_, maker) => {
                    // Its job knows whether it is consumed.
                    self.unsettled.extend(maker);
                    if !self.are_partitions_in_use(dataset) {
                        for index in dataset.pending_releases.clone() {
                            self.begin_partition_release(&id, index, KEEPER);
                        }
                    }
                }
            }
        }
    }

    /// A running job says whether its stages are done with one of its datasets.
    pub(super) fn note_consumed(&mut self, id: &DatasetId, is_consumed: bool) {
        let Ok(dataset) = self.live_dataset(id) else { return };
        let consumed = Some(ReleaseReason::Consumed);
        match dataset.record.release_reason {
            _ if is_consumed && !self.is_being_read(dataset) => {
                self.begin_release(
                    id,
                    ReleaseReason::Consumed,
                    &why_due(ReleaseReason::Consumed, dataset),
                    KEEPER,
                );
            }
            None if is_consumed => self.datasets.edit(id).record.release_reason = consumed,
            pending if pending == consumed && !is_consumed => {
                self.datasets.edit(id).record.release_reason = None
            }
            _ => {}
        }
    }

    pub(super) fn begin_release(&mut self, id: &DatasetId, reason: ReleaseReason, why: &str, actor: &str) {
        let Ok(dataset) = self.live_dataset(id) else { return };
        let incoming: Vec<_> = dataset.in_transit.keys().map(|(index, _)| *index).collect();
        for hold in dataset.holds.keys().copied().collect::<Vec<_>>() {
            self.end_hold(id, hold);
        }
        incoming.into_iter().for_each(|index| self.cancel_hand_offs(id, index));
        self.forget_partition_releases(id);
        self.changes.tallies.push(Tally::Released(reason));

        let record = &mut self.datasets.edit(id).record;
        (record.state, record.expires_at) = (DatasetState::Releasing, None);
        (record.release_reason, record.release_detail) = (Some(reason), Some(why.to_owned()));
        let what = record
            .stage
            .as_ref()
            .map_or(format!("dataset {id}"), |stage| format!("the output of stage {stage}"));
        let event =
            NewEvent::new("dataset_released", actor, format!("Releasing {what}: {why}.")).of_dataset(record);
        self.record(event);
        self.update_state(id);
    }

    pub(super) fn begin_partition_release(&mut self, id: &DatasetId, index: u32, actor: &str) {
        let dataset = &self.datasets[id];
        let held = dataset.partitions.get(&index).cloned();
        if !dataset.is_live() || (held.is_none() && self.running_maker(dataset).is_some()) {
            // It is being remade, and is released when it is there again.
            return;
        }
        self.set_partition_release(id, index, Some(PartitionRelease::Done));
        self.cancel_hand_offs(id, index);
        for (executor, content) in
            held.iter().flat_map(|held| held.holders.iter().map(|holder| (*holder, held.content)))
        {
            let key = CopyKey { dataset: id.clone(), index, executor };
            self.set_copy(&key, Some(CopyRecord { state: CopyState::Doomed, content }));
        }
        self.update_state(id);
        if self.running_maker(&self.datasets[id]).is_none() {
            self.release_if_emptied(id, actor);
        }
    }

    fn release_if_emptied(&mut self, id: &DatasetId, actor: &str) {
        let dataset = &self.datasets[id];
        if dataset.released.len() as u32 == dataset.record.total {
            self.begin_release(id, ReleaseReason::Requested, "each of its partitions was released", actor);
        }
    }

    fn set_partition_release(&mut self, id: &DatasetId, index: u32, release: Option<PartitionRelease>) {
        self.datasets.edit(id).set_partition_release(index, release);
        self.changes.released_partitions.insert((id.clone(), index), release);
    }

    fn forget_partition_releases(&mut self, id: &DatasetId) {
        let dataset = &self.datasets[id];
        for index in &dataset.released | &dataset.pending_releases {
            self.set_partition_release(id, index, None);
        }
    }

    /// A job has ended: what it leaves starts to age.
    pub(super) fn leave_behind(&mut self, id: &DatasetId, ttl: Lifetime) {
        let dataset = self.datasets.edit(id);
        if dataset.accounted_for() == 0 {
            let reason = dataset.record.release_reason.unwrap_or(ReleaseReason::Incomplete);
            return self.begin_release(id, reason, "its job ended and it is empty", KEEPER);
        }
        dataset.record.expires_at = dataset.record.ttl.unwrap_or(ttl).end(self.now);
        self.release_if_emptied(id, KEEPER);
    }

    /// Lets a released dataset fill again.
    pub(super) fn reopen(&mut self, id: &DatasetId) {
        let dataset = &self.datasets[id];
        if dataset.is_live() {
            return;
        }
        let held = dataset
            .partitions
            .iter()
            .flat_map(|(index, partition)| partition.holders.iter().map(|holder| (*index, *holder)));
        self.disown(id, held.chain(dataset.in_transit.keys().copied()).collect());
        let record = &mut self.datasets.edit(id).record;
        (record.state, record.released_at) = (DatasetState::Filling, None);
        (record.release_reason, record.release_detail) = (None, None);
    }

    /// Makes the partitions that were released one by one count as missing, so that they are remade.
    pub(super) fn reopen_partitions(&mut self, id: &DatasetId) {
        let doomed = self.datasets[id].in_transit.iter().filter(|(_, copy)| copy.state == CopyState::Doomed);
        self.disown(id, doomed.map(|(key, _)| *key).collect());
        self.forget_partition_releases(id);
        self.update_state(id);
    }

    /// Copies that were ordered deleted may be gone by now, so they cannot count again. Any that
    /// remain show up in an inventory, and are deleted as strays.
    fn disown(&mut self, id: &DatasetId, copies: Vec<(u32, ExecutorId)>) {
        for (index, executor) in copies {
            self.executors.edit(&executor).record.inventory_wanted = true;
            self.set_copy(&CopyKey { dataset: id.clone(), index, executor }, None);
        }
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
