//! The partition tracker: what executors say that they hold, set against what is known.

use std::collections::{BTreeMap, BTreeSet};

use slackwater_model::{
    DatasetId, DatasetState, ExecutorId, PartitionCopy, RejectedCopy, SyncRequest, limits,
    records::{Content, CopyKey, CopyState, DatasetRecord, GroupId, NewEvent, ReleaseReason},
    text,
};

use super::{EXECUTOR, Ledger, Receipt, state::Dataset};

/// The group of each dataset that exists but that the ledger does not hold: it is released, or another group's.
pub type KnownDatasets = BTreeMap<DatasetId, GroupId>;

/// What to make of one entry of a report.
enum Verdict {
    /// It is known already, or not yet to be judged.
    Leave,
    Count,
    CountInNewDataset,
    /// It is released, superseded or orphaned.
    Delete,
    Reject(String),
}

impl Ledger {
    /// The ids in a report that must be looked up before it is applied, since they are used only once.
    pub fn unknown_datasets(&self, request: &SyncRequest) -> BTreeSet<DatasetId> {
        let copies = request.stored.iter().chain(request.inventory.iter().flatten());
        let names: BTreeSet<_> = copies.map(|copy| copy.dataset.as_str()).collect();
        let ids = names.into_iter().filter_map(|name| name.parse::<DatasetId>().ok());
        ids.filter(|id| !id.is_reserved() && !self.datasets.contains_key(id)).collect()
    }

    pub(super) fn apply_reports(
        &mut self,
        id: ExecutorId,
        request: &SyncRequest,
        known: &KnownDatasets,
        receipt: &mut Receipt,
    ) {
        let why = format!("executor {} no longer has it", self.executors[&id].record.name);
        for copy in &request.stored {
            self.note_copy(id, copy, known, receipt);
        }
        for copy in &request.removed {
            if let Some((key, CopyState::Held | CopyState::Doomed)) = self.tracked(id, copy) {
                self.lose_copy(&key, &why);
            }
        }
        for copy in &request.copy_failed {
            if let Some((key, CopyState::Incoming)) = self.tracked(id, copy) {
                self.hand_off_failed(&key);
            }
        }
        if let Some(inventory) = &request.inventory {
            inventory.iter().for_each(|copy| self.note_copy(id, copy, known, receipt));
            let listed: BTreeSet<_> =
                inventory.iter().filter_map(|copy| Some(self.tracked(id, copy)?.0)).collect();
            for key in self.executors[&id].copy_keys().filter(|key| !listed.contains(key)).collect::<Vec<_>>()
            {
                self.lose_copy(&key, &why);
            }
            self.wake_tasks_awaiting(id);
        }
    }

    /// The copy that an entry means, if the executor is known to have it or to be fetching it.
    fn tracked(&self, executor: ExecutorId, copy: &PartitionCopy) -> Option<(CopyKey, CopyState)> {
        let dataset = self.datasets.get(&copy.dataset.parse::<DatasetId>().ok()?)?;
        let known = dataset.copy(copy.index, executor)?;
        // A reported partition has only one version, so it need not be named.
        let is_meant = dataset.record.job.is_none() || known.content.version == copy.version;
        is_meant.then(|| {
            (CopyKey { dataset: dataset.record.id.clone(), index: copy.index, executor }, known.state)
        })
    }

    fn note_copy(
        &mut self,
        executor: ExecutorId,
        copy: &PartitionCopy,
        known: &KnownDatasets,
        receipt: &mut Receipt,
    ) {
        let (dataset, verdict) = match copy.dataset.parse::<DatasetId>() {
            Ok(dataset) => (Some(dataset.clone()), self.judge(executor, &dataset, copy, known)),
            Err(rule) => (None, Verdict::Reject(format!("a dataset's id {rule}"))),
        };
        let has_space = receipt.strays.len() + receipt.rejected.len() < limits::DELETIONS_PER_ANSWER;
        match (verdict, dataset) {
            (Verdict::Delete, _) if has_space => receipt.strays.push(copy.clone()),
            (Verdict::Reject(reason), _) if has_space => {
                let dataset = text::clean_head(&copy.dataset, limits::LABEL_BYTES);
                receipt.rejected.push(RejectedCopy { dataset, index: copy.index, reason });
            }
            (verdict @ (Verdict::Count | Verdict::CountInNewDataset), Some(dataset)) => {
                if matches!(verdict, Verdict::CountInNewDataset) {
                    self.add_reported_dataset(&dataset, copy.total, executor);
                }
                self.count_copy(CopyKey { dataset, index: copy.index, executor }, copy);
            }
            _ => {}
        }
    }

    fn judge(
        &self,
        executor: ExecutorId,
        id: &DatasetId,
        copy: &PartitionCopy,
        known: &KnownDatasets,
    ) -> Verdict {
        let reporter = &self.executors[&executor];
        if id.is_reserved() && copy.version.is_some_and(|version| reporter.attempts.contains_key(&version)) {
            return Verdict::Leave;
        }
        let Some(dataset) = self.datasets.get(id) else {
            return match known.get(id) {
                _ if id.is_reserved() => Verdict::Delete,
                Some(group) if *group == self.group.id => Verdict::Delete,
                Some(_) => Verdict::Reject("this id belongs to a dataset of another group".to_owned()),
                None if self.datasets.len() >= limits::DATASETS => Verdict::Reject(format!(
                    "the group has {} datasets, which is the limit",
                    limits::DATASETS
                )),
                None => fault_of_new_partition(copy, reporter.is_full_of_copies())
                    .map_or(Verdict::CountInNewDataset, Verdict::Reject),
            };
        };
        let (is_reported, total) = (dataset.record.job.is_none(), dataset.record.total);
        let state = self.tracked(executor, copy).map(|(_, state)| state);
        match dataset.partitions.get(&copy.index).map(|partition| partition.content) {
            // The orders already say to delete these.
            _ if state == Some(CopyState::Doomed) || (state.is_some() && !dataset.is_live()) => {
                Verdict::Leave
            }
            _ if !dataset.is_live() || dataset.released.contains(&copy.index) => Verdict::Delete,
            _ if is_reported && copy.total != total => {
                Verdict::Reject(format!("the dataset has a total of {total}"))
            }
            Some(content) if is_same(content, copy, is_reported) => Verdict::Count,
            Some(content) if is_reported => Verdict::Reject(format!(
                "it differs from the copy of {} bytes that was reported first",
                content.bytes
            )),
            None if is_reported => fault_of_new_partition(copy, reporter.is_full_of_copies())
                .map_or(Verdict::Count, Verdict::Reject),
            _ => Verdict::Delete,
        }
    }

    fn add_reported_dataset(&mut self, id: &DatasetId, total: u32, executor: ExecutorId) {
        let record = DatasetRecord::new(id.clone(), total, self.now);
        let message = format!(
            "{} reported dataset {id}, of {}.",
            self.executors[&executor].record.name,
            text::count(total, "partition")
        );
        self.record(
            NewEvent::new("dataset_reported", EXECUTOR, message).of_dataset(&record).of_executor(executor),
        );
        self.datasets.insert(id.clone(), Dataset::new(record));
    }

    fn count_copy(&mut self, key: CopyKey, copy: &PartitionCopy) {
        let id = key.dataset.clone();
        if let Some(partition) = self.datasets[&id].partitions.get(&key.index) {
            return self.add_copy(key, partition.content);
        }
        self.add_copy(
            key,
            Content { version: copy.version, bytes: copy.bytes.unwrap_or(0), sha256: copy.sha256 },
        );
        // A reported dataset has gained a partition, which starts its clock again.
        let (policy, record) = (self.settings.data, &mut self.datasets.edit(&id).record);
        record.release_reason.take_if(|reason| *reason == ReleaseReason::Incomplete);
        record.expires_at = match record.state {
            DatasetState::Complete => record.ttl.unwrap_or(policy.reported_ttl).end(self.now),
            _ => Some(self.now + policy.completion_timeout),
        };
    }
}

fn is_same(known: Content, copy: &PartitionCopy, is_reported: bool) -> bool {
    let sums_agree = known.sha256.zip(copy.sha256).is_none_or(|(known, reported)| known == reported);
    (is_reported || known.version == copy.version)
        && copy.bytes.is_none_or(|bytes| bytes == known.bytes)
        && sums_agree
}

fn fault_of_new_partition(copy: &PartitionCopy, is_reporter_full: bool) -> Option<String> {
    if !(1..=limits::TASKS).contains(&copy.total) {
        Some(format!("total must be from 1 to {}", limits::TASKS))
    } else if copy.index >= copy.total {
        Some(format!("index must be below the total of {}", copy.total))
    } else if copy.bytes.is_none_or(|bytes| bytes > limits::PARTITION_BYTES) {
        Some(format!("bytes is required, and at most {}", limits::PARTITION_BYTES))
    } else {
        is_reporter_full
            .then(|| format!("the executor has {} copies, which is the limit", limits::COPIES_PER_EXECUTOR))
    }
}
