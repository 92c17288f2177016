//! The partition tracker: what executors say that they hold, set against what is known.

use std::collections::{BTreeMap, BTreeSet};

use slackwater_model::{
    DatasetId, DatasetState, ExecutorId, PartitionCopy, RejectedCopy, SyncRequest, limits, text,
};
use slackwater_records::{
    Content, CopyKey, CopyState, DatasetRecord, ExecutorRecord, GroupId, NewEvent, ReleaseReason,
};

use super::Catalog;
use crate::{
    facts::{EXECUTOR, Fact, Facts},
    group::Group,
};

/// The group of each dataset that exists but that the ledger does not hold: it is released, or another group's.
pub type KnownDatasets = BTreeMap<DatasetId, GroupId>;

/// What to make of one entry of a report.
enum Verdict {
    /// It is known already, or not yet to be judged.
    Leave,
    Count,
    CountAsNewPartition,
    CountInNewDataset,
    /// It is released, superseded or orphaned.
    Delete,
    Reject(String),
}

/// What one sync's entries have come to so far.
pub struct Report<'a> {
    executor: ExecutorId,
    executor_name: String,
    known: &'a KnownDatasets,
    new_partitions: usize,
    new_datasets: usize,
    /// A record takes many times the memory of its entry, so a sync adds only so many. An inventory brings the rest.
    pub has_left_some: bool,
    /// Copies that nothing accounts for.
    pub strays: Vec<PartitionCopy>,
    pub rejected: Vec<RejectedCopy>,
}

impl<'a> Report<'a> {
    pub fn new(reporter: &ExecutorRecord, known: &'a KnownDatasets) -> Self {
        Self {
            executor: reporter.id,
            executor_name: reporter.name.clone(),
            known,
            new_partitions: 0,
            new_datasets: 0,
            has_left_some: false,
            strays: Vec::new(),
            rejected: Vec::new(),
        }
    }

    /// The reason for the loss of a copy that it reports as removed, or leaves out of an inventory.
    pub fn why_lost(&self) -> String {
        format!("executor {} no longer has it", self.executor_name)
    }

    fn admit(&mut self, verdict: Verdict) -> Verdict {
        let is_new_dataset = matches!(verdict, Verdict::CountInNewDataset);
        if !is_new_dataset && !matches!(verdict, Verdict::CountAsNewPartition) {
            return verdict;
        }
        if self.new_partitions >= limits::NEW_PARTITIONS_PER_SYNC
            || (is_new_dataset && self.new_datasets >= limits::NEW_DATASETS_PER_SYNC)
        {
            self.has_left_some = true;
            return Verdict::Leave;
        }
        self.new_partitions += 1;
        self.new_datasets += usize::from(is_new_dataset);
        verdict
    }
}

impl Catalog {
    /// The ids in a report that must be looked up before it is applied, since they are used only once.
    pub fn unknown_datasets(&self, request: &SyncRequest) -> BTreeSet<DatasetId> {
        let copies = request.stored.iter().chain(request.inventory.iter().flatten());
        let names: BTreeSet<_> = copies.map(|copy| copy.dataset.as_str()).collect();
        let ids = names.into_iter().filter_map(|name| name.parse::<DatasetId>().ok());
        ids.filter(|id| !id.is_reserved() && !self.datasets.contains_key(id)).collect()
    }

    /// An entry of `stored` or of an inventory. The output of an attempt that `is_open` is not yet judged.
    pub fn note_stored(
        &mut self,
        group: &Group,
        report: &mut Report,
        copy: &PartitionCopy,
        is_open: bool,
    ) -> Facts {
        let (dataset, verdict) = match copy.dataset.parse::<DatasetId>() {
            Ok(dataset) if dataset.is_reserved() && is_open => return Facts::none(),
            Ok(dataset) => {
                let verdict = self.judge(group.record.id, report, &dataset, copy);
                (Some(dataset), report.admit(verdict))
            }
            Err(rule) => (None, Verdict::Reject(format!("a dataset's id {rule}"))),
        };
        let has_space = report.strays.len() + report.rejected.len() < limits::DELETIONS_PER_ANSWER;
        let mut facts = Facts::none();
        match (verdict, dataset) {
            (Verdict::Delete, _) if has_space => report.strays.push(copy.clone()),
            (Verdict::Reject(reason), _) if has_space => {
                let dataset = text::clean_head(&copy.dataset, limits::LABEL_BYTES);
                report.rejected.push(RejectedCopy { dataset, index: copy.index, reason });
            }
            (
                verdict @ (Verdict::Count | Verdict::CountAsNewPartition | Verdict::CountInNewDataset),
                Some(dataset),
            ) => {
                if matches!(verdict, Verdict::CountInNewDataset) {
                    facts += self.add_reported_dataset(report, &dataset, copy.total);
                }
                facts += self.count_copy(
                    group,
                    CopyKey { dataset, index: copy.index, executor: report.executor },
                    copy,
                );
            }
            _ => {}
        }
        facts
    }

    pub fn note_removed(&mut self, report: &Report, copy: &PartitionCopy) -> Facts {
        match self.tracked(report.executor, copy) {
            Some((key, CopyState::Held | CopyState::Deleting)) => self.lose_copy(&key, &report.why_lost()),
            _ => Facts::none(),
        }
    }

    pub fn note_copy_failed(&mut self, report: &Report, copy: &PartitionCopy) -> Facts {
        let Some((key, CopyState::Incoming)) = self.tracked(report.executor, copy) else {
            return Facts::none();
        };
        self.cancel_hand_off(&key);
        Facts::of(Fact::HandOffFailed(key))
    }

    /// The copies that an executor should have, and that its inventory leaves out.
    pub fn missing_from(&self, executor: ExecutorId, inventory: &[PartitionCopy]) -> Vec<CopyKey> {
        let listed: BTreeSet<_> =
            inventory.iter().filter_map(|copy| Some(self.tracked(executor, copy)?.0)).collect();
        let keys = self.disk(executor).files().map(|(id, index)| CopyKey::new(id, index, executor));
        keys.filter(|key| !listed.contains(key)).collect()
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

    fn judge(&self, group: GroupId, report: &Report, id: &DatasetId, copy: &PartitionCopy) -> Verdict {
        let is_full = self.disk(report.executor).is_full_of_copies();
        let Some(dataset) = self.datasets.get(id) else {
            return match report.known.get(id) {
                _ if id.is_reserved() => Verdict::Delete,
                Some(owner) if *owner == group => Verdict::Delete,
                Some(_) => Verdict::Reject("this id belongs to a dataset of another group".to_owned()),
                None if self.datasets.len() >= limits::DATASETS => Verdict::Reject(format!(
                    "the group has {} datasets, which is the limit",
                    limits::DATASETS
                )),
                None => {
                    fault_of_new_partition(copy, is_full).map_or(Verdict::CountInNewDataset, Verdict::Reject)
                }
            };
        };
        let (is_reported, total) = (dataset.record.job.is_none(), dataset.record.total);
        let state = self.tracked(report.executor, copy).map(|(_, state)| state);
        match dataset.partition(copy.index).map(|partition| partition.content) {
            // The orders already say to delete these.
            _ if state == Some(CopyState::Deleting) || (state.is_some() && !dataset.is_live()) => {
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
            None if is_reported => {
                fault_of_new_partition(copy, is_full).map_or(Verdict::CountAsNewPartition, Verdict::Reject)
            }
            _ => Verdict::Delete,
        }
    }

    fn add_reported_dataset(&mut self, report: &Report, id: &DatasetId, total: u32) -> Facts {
        let record = DatasetRecord::new(id.clone(), total, self.now);
        let message = format!(
            "{} reported dataset {id}, of {}.",
            report.executor_name,
            text::count(total, "partition")
        );
        let event = NewEvent::new("dataset_reported", EXECUTOR, message)
            .of_dataset(&record)
            .of_executor(report.executor);
        self.add(record);
        Facts::of(event)
    }

    fn count_copy(&mut self, group: &Group, key: CopyKey, copy: &PartitionCopy) -> Facts {
        let id = key.dataset.clone();
        if let Some(partition) = self[&id].partition(key.index) {
            return self.add_copy(key, partition.content);
        }
        let facts = self.add_copy(
            key,
            Content {
                version: copy.version,
                bytes: copy.bytes.unwrap_or(0),
                sha256: copy.sha256,
                parts: None,
            },
        );
        self.restart_clock(group, &id);
        facts
    }

    /// Of a dataset that no job makes, when it has gained a partition.
    pub(super) fn restart_clock(&mut self, group: &Group, id: &DatasetId) {
        let (policy, record) = (group.settings.data, &mut self.edit(id).record);
        record.release_reason.take_if(|reason| *reason == ReleaseReason::Incomplete);
        record.expires_at = match record.state {
            DatasetState::Complete => record.ttl.unwrap_or(policy.reported_ttl).end(group.now),
            _ => Some(group.now + policy.completion_timeout),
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
