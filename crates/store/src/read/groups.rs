//! Groups and their status.

use slackwater_model::{
    EngineSpec, ExecutorState, Group, GroupSpec, GroupStatus, History, Page, PoolSettings, PoolStatus, Slots,
    Time,
};
use slackwater_records::{Demand, GroupId, KeeperMemory, PoolMemory, Sample, Steps};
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

/// Of the executors of one pool that are in one state.
#[derive(Debug, serde::Deserialize)]
struct ExecutorSums {
    pool: Option<String>,
    state: ExecutorState,
    slots: u64,
    busy: u64,
    problem_slots: u64,
    pending_slots: u64,
    bytes: u64,
}

fn slots<'a>(all: impl Iterator<Item = &'a ExecutorSums> + Clone) -> Slots {
    let [active, booting, draining] =
        [ExecutorState::Active, ExecutorState::Booting, ExecutorState::Draining]
            .map(|state| all.clone().filter(|sums| sums.state == state).map(|sums| sums.slots).sum());
    Slots { active, booting, draining, busy: all.map(|sums| sums.busy).sum() }
}

fn pool_statuses(spec: &GroupSpec, memory: &KeeperMemory, sums: &[ExecutorSums]) -> Vec<PoolStatus> {
    let Some(named) = spec.pools.as_ref().filter(|pools| !pools.is_empty()) else { return Vec::new() };
    let status = |PoolSettings { name, .. }: PoolSettings| {
        let is_own = |sums: &&ExecutorSums| {
            sums.pool.as_deref().filter(|pool| named.contains_key(*pool)).unwrap_or(PoolSettings::OWN) == name
        };
        let PoolMemory { backlog, explanation, launch_failure, .. } =
            memory.pool(&name).cloned().unwrap_or_default();
        let (slots, launch_error) =
            (slots(sums.iter().filter(is_own)), launch_failure.map(|failure| failure.error));
        PoolStatus { name, slots, backlog, explanation, launch_error }
    };
    spec.effective().all_pools().into_iter().map(status).collect()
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
            r#"SELECT name, backlog, waiting_since, explanation, memory, spec,
                      (SELECT coalesce(sum(bytes), 0)::bigint FROM objects WHERE group_id = groups.id AND state = 'stored')
                          AS "stored_bytes!",
                      -- A resting group has nothing that a round could change.
                      CASE WHEN memory -> 'is_resting' = 'true' AND next_round_at > now THEN now ELSE last_round_at END
                          AS last_round_at,
                      (SELECT coalesce(json_agg(sums), '[]') FROM (
                          SELECT pool, state, sum(slots) AS slots, sum(bytes) AS bytes,
                                 coalesce(sum(slots) FILTER (WHERE problem IS NOT NULL), 0) AS problem_slots,
                                 coalesce(sum(slots) FILTER (WHERE state = 'booting' AND deadline IS NULL), 0) AS pending_slots,
                                 sum(coalesce((used -> 'slots')::integer, running)
                                     + coalesce((own_work -> 'busy_slots')::integer, 0)) AS busy
                          FROM executors WHERE group_id = groups.id AND gone_at IS NULL GROUP BY pool, state
                      ) AS sums) AS "sums!: Json<Vec<ExecutorSums>>"
               FROM groups, slackwater_now() AS now
               WHERE name = ANY($1) AND deleted_at IS NULL ORDER BY name"#,
            names
        );
        let query = query.map(|row| {
            let waiting =
                row.memory.queue.by_reason(row.spec.paused == Some(true), row.memory.is_short_of_disk);
            let status = GroupStatus {
                queued: waiting.iter().map(|it| it.tasks).sum(),
                waiting,
                slots: slots(row.sums.iter()),
                pools: pool_statuses(&row.spec, &row.memory, &row.sums),
                launch_error: row.memory.launch_error(),
                problem_slots: row.sums.iter().map(|sums| sums.problem_slots).sum(),
                pending_slots: row.sums.iter().map(|sums| sums.pending_slots).sum(),
                scheduled: row.memory.own.scheduled,
                backlog: row.backlog.cast_unsigned(),
                waiting_since: row.waiting_since,
                bytes: row.sums.iter().map(|sums| sums.bytes).sum(),
                explanation: row.explanation,
                last_round_at: row.last_round_at,
                stored_bytes: row.stored_bytes.cast_unsigned(),
                demand: row.memory.0.demand.map(Demand::status),
                store_error: row.memory.0.store_failure.map(|failure| failure.error),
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
