//! Datasets that users bring, a partition at a time.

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
                self.put_object(ObjectRecord { bytes: content.bytes, ..record });
                self.set_piece(
                    &dataset,
                    index,
                    Some(Piece { object: id, offset: 0, content, is_confirmed: false }),
                );
                let facts = self.confirm_object(id);
                self.restart_clock(group, &dataset);
                Ok(facts)
            }
        }
    }
}

pub fn taken(id: &DatasetId) -> Problem {
    Problem::conflict("dataset_exists", format!("There is or was another dataset {id}. Choose a new id."))
}
