//! Saving executors.

use slackwater_model::records::ExecutorRecord;

use super::{LockedGroup, column};
use crate::Result;

impl LockedGroup {
    pub(super) async fn save_executors(&mut self, rows: &[ExecutorRecord]) -> Result<()> {
        if rows.is_empty() {
            return Ok(());
        }
        sqlx::query!(
            "INSERT INTO executors (
                 group_id, id, launched_by, launcher_version, created_at,
                 name, host, state, slots, data_url, can_copy, disk_free_bytes,
                 seq, heartbeat_timeout_ms, heartbeat_at, inventory_wanted, last_busy_at, has_worked,
                 deadline, drain_cause, gone_reason, gone_at, explanation, running, partitions, bytes,
                 copy_paused_until, namespace, launcher_note
             )
             SELECT $1, * FROM unnest(
                 $2::uuid[], $3::uuid[], $4::bigint[], $5::timestamptz[],
                 $6::text[], $7::text[], $8::text[], $9::integer[], $10::text[], $11::boolean[], $12::bigint[],
                 $13::bigint[], $14::bigint[], $15::timestamptz[], $16::boolean[], $17::timestamptz[], $18::boolean[],
                 $19::timestamptz[], $20::text[], $21::text[], $22::timestamptz[], $23::text[],
                 $24::integer[], $25::bigint[], $26::bigint[], $27::timestamptz[], $28::text[], $29::text[]
             )
             ON CONFLICT (id) DO UPDATE SET
                 name = excluded.name, host = excluded.host, state = excluded.state, slots = excluded.slots,
                 data_url = excluded.data_url, can_copy = excluded.can_copy,
                 disk_free_bytes = excluded.disk_free_bytes, seq = excluded.seq,
                 heartbeat_timeout_ms = excluded.heartbeat_timeout_ms, heartbeat_at = excluded.heartbeat_at,
                 inventory_wanted = excluded.inventory_wanted, last_busy_at = excluded.last_busy_at,
                 has_worked = excluded.has_worked, deadline = excluded.deadline, drain_cause = excluded.drain_cause,
                 gone_reason = excluded.gone_reason, gone_at = excluded.gone_at, explanation = excluded.explanation,
                 running = excluded.running, partitions = excluded.partitions, bytes = excluded.bytes,
                 copy_paused_until = excluded.copy_paused_until, launcher_note = excluded.launcher_note",
            self.id.0,
            &column(rows, |row| row.id.0),
            column(rows, |row| row.launched_by) as _,
            &column(rows, |row| row.launcher_version),
            column(rows, |row| row.created_at) as _,
            column(rows, |row| &row.name) as _,
            column(rows, |row| &row.host) as _,
            column(rows, |row| row.state) as _,
            &column(rows, |row| row.slots.cast_signed()),
            column(rows, |row| &row.data_url) as _,
            &column(rows, |row| row.can_copy),
            column(rows, |row| row.disk_free_bytes.map(u64::cast_signed)) as _,
            &column(rows, |row| row.seq.cast_signed()),
            &column(rows, |row| row.heartbeat_timeout.as_millis().cast_signed()),
            column(rows, |row| row.heartbeat_at) as _,
            &column(rows, |row| row.inventory_wanted),
            column(rows, |row| row.last_busy_at) as _,
            &column(rows, |row| row.has_worked),
            column(rows, |row| row.deadline) as _,
            column(rows, |row| row.drain_cause) as _,
            column(rows, |row| row.gone_reason) as _,
            column(rows, |row| row.gone_at) as _,
            column(rows, |row| &row.explanation) as _,
            &column(rows, |row| row.usage.running.cast_signed()),
            &column(rows, |row| row.usage.partitions.cast_signed()),
            &column(rows, |row| row.usage.bytes.cast_signed()),
column(rows, |row| row.copy_paused_until) as _, column(rows, |row| &row.namespace) as _, column(rows, |row| &row.launcher_note) as _
        )
        .execute(&mut *self.transaction)
        .await?;
        Ok(())
    }
}
