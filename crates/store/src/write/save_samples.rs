//! Saving a group's history.

use slackwater_model::records::{NARROW_SAMPLE, Sample, WIDE_SAMPLE};
use sqlx::types::Json;

use super::LockedGroup;
use crate::Result;

impl LockedGroup {
    pub(super) async fn save_samples(&mut self, rows: &[Sample]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        sqlx::query!(
            "INSERT INTO samples AS old
             SELECT $1, width, date_bin(width * interval '1 ms', at, 'epoch'), max(load), max(capacity), max(bytes),
                    sum(slot_ms), sum(work_ms), sum(launched), sum(removed)
             FROM jsonb_populate_recordset(NULL::samples, $2), unnest($3::bigint[]) AS width
             GROUP BY 2, 3
             ON CONFLICT (group_id, width_ms, at) DO UPDATE SET
                 load = greatest(old.load, excluded.load), capacity = greatest(old.capacity, excluded.capacity),
                 bytes = greatest(old.bytes, excluded.bytes),
                 slot_ms = old.slot_ms + excluded.slot_ms, work_ms = old.work_ms + excluded.work_ms,
                 launched = old.launched + excluded.launched, removed = old.removed + excluded.removed",
            self.id.0,
            Json(rows) as _,
            &[NARROW_SAMPLE, WIDE_SAMPLE].map(|width| width.as_millis().cast_signed())
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
