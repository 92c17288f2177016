//! Executors.

use slackwater_model::{Checksum, DatasetId, Executor, ExecutorId, ExecutorState, Origin, Page, TokenId};
use slackwater_records::{Capability, GroupId, Health};

use crate::{InGroup, InTime, Listing, Result, Store};

/// Empty lists do not filter.
#[derive(Clone, Debug, Default)]
pub struct ExecutorFilter {
    pub ids: Vec<ExecutorId>,
    pub states: Vec<ExecutorState>,
    pub host: Option<String>,
    /// Those that hold a copy of it.
    pub dataset: Option<DatasetId>,
}

impl ExecutorFilter {
    pub fn not_gone() -> Self {
        let states = ExecutorState::ALL.iter().copied().filter(|state| *state != ExecutorState::Gone);
        Self { states: states.collect(), ..Self::default() }
    }
}

/// How an executor and the servers reach each other.
#[derive(Clone, Debug)]
pub struct Contact {
    pub name: String,
    pub group: String,
    pub has_registered: bool,
    pub data_url: Option<String>,
    pub problem: Option<String>,
    pub silent_for: slackwater_model::Duration,
    pub heartbeat_timeout: slackwater_model::Duration,
}

impl Store {
    pub async fn executor(&self, id: ExecutorId) -> Result<Option<InGroup<Executor>>> {
        let filter = ExecutorFilter { ids: vec![id], ..ExecutorFilter::default() };
        Ok(self.find_executors(&filter, &Listing::first(1)).await?.pop())
    }

    /// Newest first.
    pub async fn executors(
        &self,
        filter: &ExecutorFilter,
        listing: &Listing<ExecutorId>,
    ) -> Result<Page<Executor>> {
        let executors =
            self.find_executors(filter, listing).await?.into_iter().map(|found| found.item).collect();
        Ok(Page::from_overfetch(executors, listing.limit, |executor: &Executor| executor.id.to_string()))
    }

    /// Those that have been silent longest come first. One that waits in a launcher's queue is left out.
    pub async fn contacts(&self, limit: u32) -> Result<Vec<Contact>> {
        let query = sqlx::query!(
            r#"SELECT executors.name, groups.name AS group_name, state, data_url, problem, heartbeat_timeout_ms,
                      coalesce(heartbeat_at, created_at) AS "heard_at!", slackwater_now() AS "now!"
               FROM executors JOIN groups ON groups.id = group_id WHERE gone_at IS NULL AND state <> 'stopping'
                   AND (state <> 'booting' OR deadline IS NOT NULL)
               ORDER BY 7 LIMIT $1"#,
            i64::from(limit)
        );
        let query = query.map(|row| Contact {
            name: row.name,
            group: row.group_name,
            has_registered: row.state != ExecutorState::Booting,
            data_url: row.data_url,
            problem: row.problem,
            silent_for: row.now.since(row.heard_at),
            heartbeat_timeout: slackwater_model::Duration::from_millis(
                row.heartbeat_timeout_ms.cast_unsigned(),
            ),
        });
        query.fetch_all(&self.pool).in_time().await
    }

    pub async fn find_executors(
        &self,
        filter: &ExecutorFilter,
        listing: &Listing<ExecutorId>,
    ) -> Result<Vec<InGroup<Executor>>> {
        let query = sqlx::query!(
            "SELECT executors.*, groups.name AS group_name
             FROM executors JOIN groups ON groups.id = group_id
             WHERE ($1::uuid[] = '{}' OR executors.id = ANY($1))
                 AND ($2::text[] = '{}' OR state = ANY($2))
                 AND ($3::text IS NULL OR host = $3)
                 AND ($4::text[] IS NULL OR groups.name = ANY($4))
                 AND ($5::uuid IS NULL OR executors.id < $5)
                 AND ($7::text IS NULL OR EXISTS (
                     SELECT FROM copies WHERE executor_id = executors.id AND dataset_id = $7 AND copies.state = 'held'
                 ))
             ORDER BY executors.id DESC LIMIT $6",
            &filter.ids as _,
            &filter.states as _,
            filter.host,
            listing.groups.as_deref(),
            listing.after as _,
            listing.fetch_limit(), filter.dataset as _
        );
        let query = query.map(|row| InGroup {
            group_id: row.group_id,
            item: Executor {
                id: row.id,
                name: row.name,
                host: row.host,
                group: row.group_name,
                state: row.state,
                origin: if row.launched_by.is_some() { Origin::Launched } else { Origin::External },
                slots: row.slots.cast_unsigned(),
                running: row.running.cast_unsigned(),
                partitions: row.partitions.cast_unsigned(),
                bytes: row.bytes.cast_unsigned(),
                created_at: row.created_at,
                heartbeat_at: row.heartbeat_at,
                idle_since: row.last_busy_at.filter(|_| {
                    row.running == 0
                        && row.state.is_serving()
                        && row.own_work.as_ref().is_none_or(|it| it.busy_slots == 0)
                }),
                own_work: row.own_work.map(|work| work.0),
                pool: row.pool,
                resources: row.resources.map(|resources| resources.0),
                used: row.used.map(|used| used.0),
                ends_at: row.life.map(|life| life.ends_at),
                pushes_output: row.data_url.is_none() && row.capabilities.contains(&Capability::Push),
                is_encrypted: row.fingerprint.is_some(),
                drain_deadline: row.deadline.filter(|_| row.state == ExecutorState::Draining),
                explanation: row.explanation,
                problem: row.problem.map(|problem| format!("It {}.", problem.trim_end_matches('.'))),
                drain_cause: row.drain_cause.map(|cause| cause.to_string()),
                gone_reason: row.gone_reason.map(|reason| reason.to_string()),
            },
        });
        query.fetch_all(&self.pool).in_time().await
    }

    /// An executor's group and name, and what is known against it.
    pub async fn health(&self, id: ExecutorId) -> Result<Option<InGroup<(String, Health)>>> {
        let query = sqlx::query!("SELECT group_id, name, health FROM executors WHERE id = $1", id.0);
        let query = query.map(|row| InGroup { group_id: row.group_id, item: (row.name, row.health.0) });
        query.fetch_optional(&self.pool).in_time().await
    }

    /// Its `data_url` and fingerprint, if it is still there and serves logs.
    pub async fn log_server(&self, id: ExecutorId) -> Result<Option<(String, Option<Checksum>)>> {
        let query = sqlx::query!(
            r#"SELECT data_url AS "data_url!", fingerprint FROM executors
               WHERE id = $1 AND gone_reason IS NULL AND data_url IS NOT NULL AND capabilities ? 'logs'"#,
            id.0
        );
        query.map(|row| (row.data_url, row.fingerprint)).fetch_optional(&self.pool).in_time().await
    }

    /// By group, how many executors serve their partitions without TLS.
    pub async fn unencrypted_executors(&self) -> Result<Vec<(String, i64)>> {
        let query = sqlx::query!(
            r#"SELECT name, (
                   SELECT count(*) FROM executors
                   WHERE group_id = groups.id AND gone_at IS NULL AND data_url LIKE 'http:%' AND fingerprint IS NULL
               ) AS "count!" FROM groups WHERE deleted_at IS NULL"#
        );
        query.map(|row| (row.name, row.count)).fetch_all(&self.pool).in_time().await
    }

    /// Those among these `data_url`s that serve many partitions in one answer.
    pub async fn batch_servers(&self, group: GroupId, data_urls: &[&str]) -> Result<Vec<String>> {
        let query = sqlx::query_scalar!(
            r#"SELECT data_url AS "data_url!" FROM executors
               WHERE group_id = $1 AND gone_at IS NULL AND data_url = ANY($2) AND capabilities ? 'batch'"#,
            group.0,
            data_urls as _
        );
        query.fetch_all(&self.pool).in_time().await
    }

    /// The revoked tokens that still have executors, by group.
    pub async fn revoked_tokens_in_use(&self) -> Result<Vec<(GroupId, TokenId)>> {
        let query = sqlx::query!(
            r#"SELECT DISTINCT group_id, registered_with AS "registered_with!" FROM executors
               WHERE registered_with IS NOT NULL AND gone_reason IS NULL
                 AND NOT EXISTS (SELECT FROM tokens WHERE tokens.id = registered_with)"#
        );
        query.map(|row| (row.group_id, row.registered_with)).fetch_all(&self.pool).in_time().await
    }

    /// The groups with executors that this token registered.
    pub async fn groups_using_token(&self, token: TokenId) -> Result<Vec<GroupId>> {
        let query = sqlx::query_scalar!(
            "SELECT DISTINCT group_id FROM executors WHERE registered_with = $1 AND gone_reason IS NULL",
            token.0
        );
        query.fetch_all(&self.pool).in_time().await
    }

    /// Those of `ids` that have a row and are not gone.
    pub async fn executors_not_gone(&self, ids: &[ExecutorId]) -> Result<Vec<ExecutorId>> {
        let query =
            sqlx::query_scalar!("SELECT id FROM executors WHERE id = ANY($1) AND gone_at IS NULL", ids as _);
        query.fetch_all(&self.pool).in_time().await
    }
}
