//! Objects in stores, and the partitions in them.

use slackwater_model::DatasetId;
use slackwater_records::{Content, GroupId, ObjectId, ObjectKey, ObjectState, StoredLocation};

use crate::{InTime, Result, Store};

impl Store {
    /// The copies that a store has of these partitions, by index. The `indexes` must be in rising order.
    pub async fn stored_locations(
        &self,
        dataset: &DatasetId,
        indexes: &[u32],
    ) -> Result<Vec<StoredLocation>> {
        let indexes = Vec::from_iter(indexes.iter().copied().map(i64::from));
        let query = sqlx::query!(
            "SELECT pieces.index, object_id, first_byte, version, pieces.bytes, sha256, pieces.parts, store, host_id, total
             FROM pieces JOIN objects ON objects.id = object_id JOIN datasets ON datasets.id = pieces.dataset_id
             -- Without the bounds, a table that has just been filled is scanned whole.
             WHERE pieces.dataset_id = $1 AND pieces.index BETWEEN $3::bigint AND $4::bigint
                 AND pieces.index = ANY($2::bigint[]) AND is_confirmed
             ORDER BY pieces.index",
            dataset.as_str(),
            &indexes,
            indexes.first(),
            indexes.last()
        );
        let query = query.map(|row| StoredLocation {
            object: ObjectKey { store: row.store, dataset: dataset.clone(), id: row.object_id },
            written_by: row.host_id,
            index: row.index.cast_unsigned(),
            total: row.total.cast_unsigned(),
            offset: row.first_byte.cast_unsigned(),
            content: Content {
                version: row.version,
                bytes: row.bytes.cast_unsigned(),
                sha256: row.sha256,
                parts: row.parts.map(|it| it.0),
            },
        });
        query.fetch_all(&self.pool).in_time().await
    }

    /// Those of these objects that have a row, each with its group and state.
    pub async fn known_objects(&self, ids: &[ObjectId]) -> Result<Vec<(ObjectId, GroupId, ObjectState)>> {
        let query = sqlx::query!("SELECT id, group_id, state FROM objects WHERE id = ANY($1)", ids as _);
        query.map(|row| (row.id, row.group_id, row.state)).fetch_all(&self.pool).in_time().await
    }
}
