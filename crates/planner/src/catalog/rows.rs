//! The catalog as rows: those that are loaded, and those that are to be saved.

use std::collections::BTreeSet;

use slackwater_model::{DatasetState, JobId};
use slackwater_records::{
    Changes, CopyKey, CopyRecord, DatasetRecord, HoldRecord, ObjectRecord, PartitionKey, Piece, ReleasedRun,
};

use super::{Catalog, Changed};

impl Catalog {
    /// Takes in rows that are saved already. [`Catalog::take_changes`] must follow, whose rows need no saving.
    pub fn restore(
        &mut self,
        datasets: Vec<DatasetRecord>,
        copies: impl IntoIterator<Item = (CopyKey, CopyRecord)>,
        releases: impl IntoIterator<Item = (PartitionKey, Option<ReleasedRun>)>,
        holds: impl IntoIterator<Item = HoldRecord>,
    ) {
        for record in datasets {
            self.add(record.clone());
            let dataset = self.edit(&record.id);
            dataset.record =
                DatasetRecord { registered: 0, released: 0, stored: 0, bytes: 0, part_bytes: 0, ..record };
        }
        copies.into_iter().for_each(|(key, copy)| self.index_copy(&key, copy));
        for ((dataset, index), release) in releases {
            self.edit(&dataset).set_released_run(index, release);
        }
        for HoldRecord { dataset, hold } in holds {
            self.edit(&dataset).holds.insert(hold.id, hold);
        }
    }

    /// The same for objects, once their datasets are there.
    pub fn restore_objects(
        &mut self,
        objects: impl IntoIterator<Item = ObjectRecord>,
        pieces: impl IntoIterator<Item = (PartitionKey, Piece)>,
    ) {
        objects.into_iter().for_each(|record| self.put_object(record));
        pieces.into_iter().for_each(|((id, index), piece)| self.index_piece(&id, index, piece));
    }

    /// The same for what another server has changed.
    pub fn replay(&mut self, changes: Changes) {
        let Changes { datasets, copies, released_partitions, holds, objects, pieces, .. } = changes;
        // The old ones go first, since a partition may have come back with other content.
        pieces.iter().for_each(|((id, index), _)| self.unindex_piece(id, *index));
        objects.iter().filter(|(_, record)| record.is_none()).for_each(|(id, _)| self.forget_object(*id));
        for (key, _) in &copies {
            if let Some(old) =
                self.get(&key.dataset).and_then(|dataset| dataset.copy(key.index, key.executor))
            {
                self.unindex_copy(key, old);
            }
        }
        let changed_holds: BTreeSet<_> = holds.iter().map(|(id, _)| id).collect();
        for record in &datasets {
            if let Some(dataset) = self.datasets.get_mut(&record.id) {
                dataset.holds.retain(|hold, _| !changed_holds.contains(hold));
            }
        }
        let copies = copies.into_iter().filter_map(|(key, copy)| Some((key, copy?)));
        self.restore(datasets, copies, released_partitions, holds.into_iter().filter_map(|(_, hold)| hold));
        let pieces = pieces.into_iter().filter_map(|(key, piece)| Some((key, piece?)));
        self.restore_objects(objects.into_iter().filter_map(|(_, record)| record), pieces);
    }

    /// Lets go of released datasets, except those of a job that `is_running`: it may have to fill them again.
    pub fn take_changes(&mut self, changes: &mut Changes, is_running: impl Fn(JobId) -> bool) {
        self.reindex();
        let Changed { datasets, copies, released_partitions, holds, objects, pieces } =
            std::mem::take(&mut self.changed);
        changes.objects.extend(objects.into_iter().map(|id| (id, self.object(id).cloned())));
        changes.pieces.extend(pieces.into_iter().map(|(id, index)| {
            let piece = self[&id].piece(index).copied();
            ((id, index), piece)
        }));
        changes.copies.extend(copies.into_iter().map(|key| {
            let copy = self[&key.dataset].copy(key.index, key.executor);
            (key, copy)
        }));
        changes.released_partitions.extend(released_partitions.into_iter().map(|(id, index)| {
            let release = self[&id].released_run(index);
            ((id, index), release)
        }));
        changes.holds.extend(holds.into_iter().map(|(dataset, id)| {
            (id, self[&dataset].holds.get(&id).cloned().map(|hold| HoldRecord { dataset, hold }))
        }));
        for id in datasets {
            let record = self[&id].current_record();
            if record.state == DatasetState::Released && !record.job.is_some_and(&is_running) {
                self.datasets.remove(&id);
            }
            changes.datasets.push(record);
        }
    }

    /// Everything that must be the same after saving and loading.
    #[cfg(test)]
    pub fn lasting_state(&self) -> String {
        format!("{:?}", (&self.datasets, &self.disks, &self.objects, &self.unsettled_objects, &self.index))
    }
}
