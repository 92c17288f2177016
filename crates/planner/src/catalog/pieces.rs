//! Partitions entering and leaving objects.

use slackwater_model::DatasetId;
use slackwater_records::{ObjectId, ObjectRecord, Piece};

use super::Catalog;
use crate::facts::Facts;

impl Catalog {
    /// The store no longer has the right bytes of a partition, or with `None` of any in the object.
    pub fn lose_pieces(&mut self, object: ObjectId, only: Option<u32>, why: &str) -> Facts {
        let Some(found) = self.objects.get(&object) else { return Facts::none() };
        let id = found.record.dataset.clone();
        let is_lost = |index: &u32| only.is_none_or(|only| only == *index) && self[&id].is_stored(*index);
        let lost = Vec::from_iter(found.indexes.iter().copied().filter(is_lost));
        let lose = |index| {
            self.set_piece(&id, index, None);
            self.note_if_lost(&id, index, why)
        };
        lost.into_iter().map(lose).collect()
    }

    /// The one place where a piece changes. An object goes with its last piece.
    pub(super) fn set_piece(&mut self, id: &DatasetId, index: u32, piece: Option<Piece>) {
        let old = self[id].piece(index).copied();
        if old == piece {
            return;
        }
        self.unindex_piece(id, index);
        piece.into_iter().for_each(|piece| self.index_piece(id, index, piece));
        self.changed.pieces.insert((id.clone(), index));
        if let Some(old) = old.filter(|old| self.objects[&old.object].indexes.is_empty()) {
            let record = self.objects[&old.object].record.clone();
            self.put_object(ObjectRecord { index, ..record });
            self.mark_for_deletion(old.object);
        }
        self.update_state(id);
    }

    pub(super) fn index_piece(&mut self, id: &DatasetId, index: u32, piece: Piece) {
        self.edit(id).add_piece(index, piece);
        self.objects.entry(piece.object).and_modify(|object| _ = object.indexes.insert(index));
        self.count_on_holders(id, index, piece, true);
    }

    pub(super) fn unindex_piece(&mut self, id: &DatasetId, index: u32) {
        let Some(&piece) = self.get(id).and_then(|dataset| dataset.piece(index)) else { return };
        self.count_on_holders(id, index, piece, false);
        self.objects.entry(piece.object).and_modify(|object| _ = object.indexes.remove(&index));
        self.edit(id).remove_piece(index);
    }

    fn count_on_holders(&mut self, id: &DatasetId, index: u32, piece: Piece, counts: bool) {
        for holder in self.datasets[id].holders(index).iter().filter(|_| piece.is_confirmed) {
            self.disks.entry(*holder).and_modify(|disk| disk.count_stored(id, piece.content.bytes, counts));
        }
    }
}
