//! Groups and their status.

use slackwater_model::{EngineSpec, Group, GroupSpec, GroupStatus, History, Page, Slots, Time};
use slackwater_records::{Demand, GroupId, Sample, Steps};
use sqlx::types::Json;

use crate::{InTime, Listing, Result, Store};

#[derive(Clone, Debug)]
pub struct StoredGroup {
    pub id: GroupId,
    pub version: i64,
    pub spec: GroupSpec,
}

/// A group that needs a writer.
#[derive(Clone, Copy, Debug)]
pub struct GroupHead {
    pub id: GroupId,
    pub revision: i64,
}

impl Store {
    pub async fn group(&self, name: &str) -> Result<Option<StoredGroup>> {
        let query =
            sqlx::query!("SELECT id, version, spec FROM groups WHERE name = $1 AND deleted_at IS NULL", name);
        let query = query.map(|row| StoredGroup { id: row.id, version: row.version, spec: row.spec.0 });
        query.fetch_optional(&self.pool).in_time().await
    }

    /// When the last group of this name was deleted, if it was.
    pub async fn group_deleted_at(&self, name: &str) -> Result<Option<Time>> {
        let query = sqlx::query_scalar!(
            "SELECT deleted_at FROM groups WHERE name = $1 ORDER BY id DESC LIMIT 1",
            name
        );
        Ok(query.fetch_optional(&self.pool).in_time().await?.flatten())
    }

    pub async fn groups(&self, listing: &Listing<String>) -> Result<Page<Group>> {
        let query = sqlx::query!(
            "SELECT name, spec FROM groups
             WHERE deleted_at IS NULL AND ($1::text[] IS NULL OR name = ANY($1)) AND ($2::text IS NULL OR name > $2)
             ORDER BY name LIMIT $3",
            listing.groups.as_deref(),
            listing.after,
            listing.fetch_limit()
        );
        let groups =
            query.map(|row| Group::new(row.name, row.spec.0)).fetch_all(&self.pool).in_time().await?;
        Ok(Page::from_overfetch(groups, listing.limit, |group| group.name.clone()))
    }

    pub async fn engines(&self) -> Result<Vec<(GroupId, EngineSpec)>> {
        let query = sqlx::query!(
            r#"SELECT id, spec -> 'engine' AS "engine!: Json<EngineSpec>" FROM groups
               WHERE deleted_at IS NULL AND spec ? 'engine'"#
        );
        query.map(|row| (row.id, row.engine.0)).fetch_all(&self.pool).in_time().await
    }

    /// The status of each of these groups that exists, by name.
    pub async fn group_statuses(&self, names: &[String]) -> Result<Vec<(String, GroupStatus)>> {
        let query = sqlx::query!(
            r#"SELECT name, backlog, waiting_since, explanation, memory, bytes AS "bytes!",
                      spec -> 'paused' = 'true' AS is_paused,
                      (SELECT coalesce(sum(bytes), 0)::bigint FROM objects WHERE group_id = groups.id AND state = 'stored')
                          AS "stored_bytes!",
                      -- A resting group has nothing that a round could change.
                      CASE WHEN memory -> 'is_resting' = 'true' AND next_round_at > now THEN now ELSE last_round_at END
                          AS last_round_at, problem_slots AS "problem_slots!",
                      active AS "active!", booting AS "booting!", draining AS "draining!", busy AS "busy!"
               FROM groups, slackwater_now() AS now, LATERAL (
                   SELECT coalesce(sum(slots) FILTER (WHERE problem IS NOT NULL), 0) AS problem_slots,
                          coalesce(sum(slots) FILTER (WHERE state = 'active'), 0) AS active,
                          coalesce(sum(slots) FILTER (WHERE state = 'booting'), 0) AS booting,
                          coalesce(sum(slots) FILTER (WHERE state = 'draining'), 0) AS draining,
                          coalesce(sum(running + coalesce((own_work -> 'busy_slots')::integer, 0)), 0) AS busy,
                          coalesce(sum(bytes), 0)::bigint AS bytes
                   FROM executors WHERE group_id = groups.id AND gone_at IS NULL
               ) AS slots
               WHERE name = ANY($1) AND deleted_at IS NULL ORDER BY name"#,
            names
        );
        let query = query.map(|row| {
            let [active, booting, draining, busy, problem_slots] =
                [row.active, row.booting, row.draining, row.busy, row.problem_slots].map(i64::cast_unsigned);
            let waiting =
                row.memory.queue.by_reason(row.is_paused == Some(true), row.memory.is_short_of_disk);
            let status = GroupStatus {
                queued: waiting.iter().map(|it| it.tasks).sum(),
                waiting,
                slots: Slots { active, booting, draining, busy },
                problem_slots,
                backlog: row.backlog.cast_unsigned(),
                waiting_since: row.waiting_since,
                bytes: row.bytes.cast_unsigned(),
                explanation: row.explanation,
                last_round_at: row.last_round_at,
                stored_bytes: row.stored_bytes.cast_unsigned(),
                demand: row.memory.0.demand.map(Demand::status),
                store_error: row.memory.0.store_failure.map(|failure| failure.error),
                launch_error: row.memory.0.launch_failure.map(|failure| failure.error),
            };
            (row.name, status)
        });
        query.fetch_all(&self.pool).in_time().await
    }

    /// The history of each of these groups that exists, by name.
    pub async fn histories(&self, names: &[String], steps: Steps) -> Result<Vec<(String, History)>> {
        let query = sqlx::query!(
            r#"-- One statement, so that no sample is both stored and still open in the meter.
               SELECT name, meter, (
                   SELECT coalesce(json_agg(step), '[]') FROM (
                       SELECT date_bin($4::bigint * interval '1 ms', at, 'epoch') AS at,
                              max(load) AS load, max(capacity) AS capacity, max(bytes) AS bytes,
                              sum(slot_ms) AS slot_ms, sum(work_ms) AS work_ms,
                              sum(launched) AS launched, sum(removed) AS removed
                       FROM samples WHERE group_id = groups.id AND width_ms = $2 AND at >= $3 GROUP BY 1
                   ) AS step
               ) AS "stored!: Json<Vec<Sample>>"
               FROM groups WHERE name = ANY($1) AND deleted_at IS NULL ORDER BY name"#,
            names,
            steps.sample_width().as_millis().cast_signed(),
            steps.first,
            steps.step.as_millis().cast_signed()
        );
        query
            .map(|row| (row.name, steps.history(row.stored.0, row.meter.0)))
            .fetch_all(&self.pool)
            .in_time()
            .await
    }

    pub async fn group_heads(&self) -> Result<Vec<GroupHead>> {
        let heads = sqlx::query_as!(
            GroupHead,
            "SELECT id, revision FROM groups
             -- A deleted group still needs its executors stopped, and its objects deleted.
             WHERE deleted_at IS NULL OR EXISTS (SELECT FROM executors WHERE group_id = groups.id AND gone_at IS NULL)
                 OR EXISTS (SELECT FROM objects WHERE group_id = groups.id)"
        );
        heads.fetch_all(&self.writers).in_time().await
    }
}
