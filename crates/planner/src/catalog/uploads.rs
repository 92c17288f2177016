//! Partitions that are sent to a server: those of datasets that users bring, and those that executors push.

use slackwater_model::{DatasetId, DatasetSpec, DatasetState, Problem, limits, text::count};
use slackwater_records::{Content, DatasetRecord, NewEvent, ObjectId, ObjectRecord, ObjectState, Piece};

use super::Catalog;
use crate::{facts::Facts, group::Group};

impl Catalog {
    /// Asking for the same again changes nothing.
    pub fn create(
        &mut self,
        group: &Group,
        id: &DatasetId,
        spec: &DatasetSpec,
        actor: &str,
    ) -> Result<Facts, Problem> {
        if let Some(dataset) = self.get(id) {
            let is_same = dataset.is_live() && dataset.record.total == spec.total;
            return if is_same { Ok(Facts::none()) } else { Err(taken(id)) };
        }
        if self.datasets.len() >= limits::DATASETS {
            let detail =
                format!("The group has {} datasets, which is the limit. Release some.", limits::DATASETS);
            return Err(Problem::new(429, "too_many_datasets", detail));
        }
        let record = DatasetRecord { ttl: spec.ttl, ..DatasetRecord::new(id.clone(), spec.total, self.now) };
        let message = format!("Created dataset {id}, for the upload of {}.", count(spec.total, "partition"));
        let event = NewEvent::new("dataset_created", actor, message).of_dataset(&record);
        self.add(record);
        self.restart_clock(group, id);
        Ok(Facts::of(event))
    }

    pub fn check_upload(&self, id: &DatasetId, index: u32) -> Result<(), Problem> {
        let dataset = self.require_live(id)?;
        if dataset.record.job.is_some() {
            let detail = format!("Dataset {id} is the output of a stage, which only its tasks write.");
            Err(Problem::conflict("not_uploadable", detail))
        } else if dataset.released.contains(&index) {
            Err(Problem::new(
                410,
                "partition_released",
                format!("Partition {index} of dataset {id} has been released."),
            ))
        } else {
            Ok(())
        }
    }

    /// A dataset does not time out while bytes are coming in.
    pub fn note_upload_under_way(&mut self, group: &Group, id: &DatasetId) {
        if self[id].record.state == DatasetState::Filling {
            self.restart_clock(group, id);
        }
    }

    /// The object has `content`. If its partition is there already, that must be the same.
    pub fn confirm_upload(
        &mut self,
        group: &Group,
        id: ObjectId,
        content: Content,
    ) -> Result<Facts, Problem> {
        let given_up = || Problem::new(503, "unavailable", "The upload was given up. Send it again.");
        let record = self.object(id).ok_or_else(given_up)?.clone();
        let (dataset, index) = (record.dataset.clone(), record.index);
        self.check_upload(&dataset, index)?;
        match self[&dataset].partition(index).map(|partition| partition.content) {
            Some(first) if (first.bytes, first.sha256) != (content.bytes, content.sha256) => {
                let detail = format!(
                    "Partition {index} of dataset {dataset} has other bytes, and is written only once."
                );
                Err(Problem::conflict("partition_exists", detail))
            }
            Some(_) => {
                self.give_up_writing(id);
                Ok(Facts::none())
            }
            None if record.state != ObjectState::Writing => Err(given_up()),
            None => {
                let facts = self.confirm_whole_object(id, content);
                self.restart_clock(group, &dataset);
                Ok(facts)
            }
        }
    }

    /// An object that is being written has one partition, with this `content`.
    pub fn confirm_whole_object(&mut self, id: ObjectId, content: Content) -> Facts {
        let Some(record) = self.object(id).cloned() else { return Facts::none() };
        self.put_object(ObjectRecord { bytes: content.bytes, ..record.clone() });
        let piece = Piece { object: id, offset: 0, content, is_confirmed: false };
        self.set_piece(&record.dataset, record.index, Some(piece));
        self.confirm_object(id)
    }

    /// Whether a task's output for this partition would count.
    pub fn awaits(&self, id: &DatasetId, index: u32) -> bool {
        self.live(id).is_some_and(|dataset| dataset.is_missing(index))
    }

    /// All of a pushed output has arrived. It stays under its lease until its attempt's result names it.
    pub fn note_pushed(&mut self, id: ObjectId, bytes: u64) {
        if let Some(record) = self.object(id).filter(|it| it.state == ObjectState::Writing).cloned() {
            self.put_object(ObjectRecord { bytes, ..record });
        }
    }

    pub fn is_pushed(&self, id: ObjectId, partition: (&DatasetId, u32), bytes: u64) -> bool {
        self.object(id).is_some_and(|it| {
            (it.state, it.source, (&it.dataset, it.index), it.bytes)
                == (ObjectState::Writing, None, partition, bytes)
        })
    }
}

pub fn taken(id: &DatasetId) -> Problem {
    Problem::conflict("dataset_exists", format!("There is or was another dataset {id}. Choose a new id."))
}
