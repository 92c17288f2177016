//! Jobs with the progress of their stages.

use slackwater_model::{
    Checksum, Job, JobId, JobState, Lifetime, Page, Retention, Stage, TaskCounts, TaskState,
};
use slackwater_records::{
    Circumstances, GroupId, Lifespan, Pools, StageDefinition, Wait, launch_error_of_pools,
    state_of_waiting_tasks,
};
use sqlx::types::Json;

use super::datasets::result_ttl;
use crate::{InGroup, InTime, Listing, Result, Store};

#[derive(Clone, Debug, Default)]
pub struct JobFilter {
    pub state: Option<JobState>,
    /// A part of the name, in any letter case.
    pub name: Option<String>,
    /// The whole name, or the start or the end of the id.
    pub known_as: Option<String>,
    /// As `name=value`, or a name alone for any value.
    pub label: Option<String>,
    pub owner: Option<String>,
}

/// What is stored of a job besides what the API shows.
#[derive(Clone, Debug, Default)]
pub struct JobTerms {
    pub result_ttl: Option<Lifetime>,
    pub submitted_priority: i32,
    pub submitted_max_running: Option<u32>,
    pub is_group_deleted: bool,
}

/// Fewer characters of an id would match by chance.
const SHORTEST_ID_PART: i32 = 4;

impl Store {
    pub async fn job(&self, id: JobId) -> Result<Option<InGroup<Job>>> {
        Ok(self.jobs_by_id(&[id]).await?.pop())
    }

    /// Newest first.
    pub async fn jobs(&self, filter: &JobFilter, listing: &Listing<JobId>) -> Result<Page<Job>> {
        let ids = sqlx::query_scalar!(
            "SELECT jobs.id FROM jobs JOIN groups ON groups.id = group_id
             WHERE ($1::text IS NULL OR state = $1)
                 AND ($2::text[] IS NULL OR groups.name = ANY($2))
                 AND ($3::uuid IS NULL OR jobs.id < $3)
               AND ($5::text IS NULL OR strpos(lower(coalesce(jobs.name, '')), lower($5)) > 0)
               AND ($6::text IS NULL OR jobs.name = $6
                    OR (length($6) >= $7 AND lower($6) IN (left(jobs.id::text, length($6)), right(jobs.id::text, length($6)))))
               AND ($8::text IS NULL OR labels ? $8
                    OR (split_part($8, '=', 1) || '=' || (labels ->> split_part($8, '=', 1))) = $8)
               AND ($9::text IS NULL OR submitted_by = $9)
             ORDER BY jobs.id DESC LIMIT $4",
            filter.state as _,
            listing.groups.as_deref(),
            listing.after as _,
            listing.fetch_limit(),
            filter.name,
            filter.known_as,
            SHORTEST_ID_PART,
            filter.label,
            filter.owner
        );
        let ids =
            Page::from_overfetch(ids.fetch_all(&self.pool).in_time().await?, listing.limit, JobId::to_string);
        let items = self.jobs_by_id(&ids.items).await?.into_iter().map(|found| found.item).collect();
        Ok(Page { items, next_cursor: ids.next_cursor })
    }

    /// The job that was submitted under this key, and the fingerprint of its spec.
    pub async fn job_by_idempotency_key(
        &self,
        group: GroupId,
        key: &str,
    ) -> Result<Option<(JobId, Option<Checksum>)>> {
        let query = sqlx::query!(
            "SELECT id, fingerprint FROM jobs WHERE group_id = $1 AND idempotency_key = $2",
            group.0,
            key
        );
        query.map(|row| (row.id, row.fingerprint)).fetch_optional(&self.pool).in_time().await
    }

    pub async fn stage_definitions(&self, job: JobId) -> Result<Vec<StageDefinition>> {
        let query = sqlx::query!("SELECT definition FROM stages WHERE job_id = $1 ORDER BY position", job.0);
        query.map(|row| row.definition.0).fetch_all(&self.pool).in_time().await
    }

    pub async fn job_terms(&self, job: JobId) -> Result<JobTerms> {
        let query = sqlx::query!(
            "SELECT result_ttl, submitted_priority, submitted_max_running, deleted_at
             FROM jobs JOIN groups ON groups.id = group_id WHERE jobs.id = $1",
            job.0
        );
        let query = query.map(|row| JobTerms {
            result_ttl: row.result_ttl,
            submitted_priority: row.submitted_priority,
            submitted_max_running: row.submitted_max_running.map(i32::cast_unsigned),
            is_group_deleted: row.deleted_at.is_some(),
        });
        Ok(query.fetch_optional(&self.pool).in_time().await?.unwrap_or_default())
    }

    async fn jobs_by_id(&self, ids: &[JobId]) -> Result<Vec<InGroup<Job>>> {
        Ok(self.jobs_with_circumstances(ids).await?.into_iter().map(|(job, _)| job).collect())
    }

    /// One statement, so that a job's state and its stages' counts agree.
    pub(super) async fn jobs_with_circumstances(
        &self,
        ids: &[JobId],
    ) -> Result<Vec<(InGroup<Job>, Circumstances)>> {
        let query = sqlx::query!(
            r#"SELECT jobs.id, jobs.group_id, groups.name AS group_name, jobs.name, jobs.state, error, priority,
                      max_running, on_failure, jobs.created_at, retried_at, jobs.finished_at, result_ttl,
                      spec #>> '{data, result_ttl}' AS "group_ttl: Lifetime", spec -> 'paused' = 'true' AS is_paused,
                      memory -> 'is_short_of_disk' = 'true' AS is_short_of_disk,
                      memory #>> '{launch_failure, error}' AS launch_error, memory -> 'pools' AS "pools: Json<Pools>",
                      explanation, resources,
                      memory #>> '{store_failure, error}' AS store_error,
                      ready_at, started_at, stages.finished_at AS stage_finished_at, wait, stages.is_open,
                      stages.name AS stage_name, dataset_id, stages.total, running, succeeded, failed, skipped, is_blocked,
                      datasets.state AS "dataset_state?", is_intermediate AS "is_intermediate?",
                      expires_at, ttl, release_reason, stages.is_partial, definition_number, submitted_by, idempotency_key,
                      labels, trace, (memory -> 'capped_owners' -> coalesce(submitted_by, ''))::integer AS owner_cap
               FROM jobs JOIN groups ON groups.id = group_id JOIN stages ON job_id = jobs.id
               LEFT JOIN datasets ON datasets.id = dataset_id
               -- If Postgres saw how few they are, it would plan each reading anew, which takes longer than the reading.
               WHERE jobs.id = ANY((SELECT $1::uuid[])::uuid[]) ORDER BY jobs.id DESC, position"#,
            ids as _
        );
        let rows = query.fetch_all(&self.pool).in_time().await?;
        let jobs = rows.chunk_by(|a, b| a.id == b.id).map(|rows| {
            let (job, max_running) = (&rows[0], rows[0].max_running.map(i32::cast_unsigned));
            let circumstances = Circumstances {
                stages: rows.iter().map(|row| row.stage_name.clone()).collect(),
                max_running,
                owner_cap: job.owner_cap.map(i32::cast_unsigned),
                group: job.group_name.clone(),
                is_paused: job.is_paused == Some(true),
                is_short_of_disk: job.is_short_of_disk == Some(true),
                explanation: job.explanation.clone(),
                launch_error: job.launch_error.clone().or_else(|| launch_error_of_pools(job.pools.as_ref()?)),
                store_error: job.store_error.clone(),
            };
            let stages = Vec::from_iter(rows.iter().map(|row| {
                let [total, running, succeeded, failed, skipped] =
                    [row.total, row.running, row.succeeded, row.failed, row.skipped].map(i32::cast_unsigned);
                let rest = total - running - succeeded - failed;
                let waiting = state_of_waiting_tasks(row.state, row.is_blocked);
                let cancelled = if waiting == TaskState::Cancelled { rest } else { skipped };
                Stage {
                    name: row.stage_name.clone(),
                    dataset: row.dataset_id.clone(),
                    tasks: TaskCounts {
                        total,
                        queued: rest - cancelled,
                        running,
                        succeeded,
                        failed,
                        cancelled,
                    },
                    ready_at: row.ready_at,
                    started_at: row.started_at,
                    finished_at: row.stage_finished_at,
                    waiting: row.wait.map(|wait| {
                        wait.explain(row.dataset_id.is_some(), row.resources.as_deref(), &circumstances)
                    }),
                    resources: row.resources.as_deref().cloned(),
                    is_open: row.is_open,
                    is_partial: row.is_partial,
                    skipped,
                    definition: row.definition_number.cast_unsigned(),
                }
            }));
            let next = rows.iter().position(|row| {
                row.wait.is_some_and(|wait| {
                    !matches!(*wait, Wait::Stage { .. } | Wait::Partition { .. } | Wait::Reader { .. })
                })
            });
            let lifespans = rows.iter().filter_map(|row| {
                Some(Lifespan {
                    state: row.dataset_state?,
                    is_intermediate: row.is_intermediate?,
                    expires_at: row.expires_at,
                    own_ttl: row.ttl,
                    release_reason: row.release_reason,
                    job: Some((row.state, result_ttl(row.result_ttl, row.group_ttl))),
                })
            });
            let made = rows.iter().filter(|row| row.is_intermediate == Some(false) && row.succeeded > 0);
            let mut gone = made.filter(|row| row.dataset_state.is_some_and(|state| !state.is_live()));
            let item = Job {
                is_partial: job.state == JobState::Succeeded && rows.iter().any(|row| row.is_partial),
                result_gone: gone.find_map(|row| row.release_reason).map(|reason| reason.to_string()),
                submitted_by: job.submitted_by.clone(),
                idempotency_key: job.idempotency_key.clone(),
                labels: job.labels.0.clone(),
                trace_id: job.trace.map(|trace| trace.id.simple().to_string()),
                id: job.id,
                group: job.group_name.clone(),
                name: job.name.clone(),
                state: job.state,
                error: job.error.clone(),
                priority: job.priority,
                max_running,
                on_failure: job.on_failure,
                created_at: job.created_at,
                retried_at: job.retried_at,
                finished_at: job.finished_at,
                waiting: next.and_then(|position| stages[position].waiting.clone()),
                retention: first_to_go(lifespans),
                stages,
            };
            (InGroup { group_id: job.group_id, item }, circumstances)
        });
        Ok(jobs.collect())
    }
}

/// Among a job's results, or if none is there, among the rest of its data.
fn first_to_go(lifespans: impl Iterator<Item = Lifespan>) -> Option<Retention> {
    let live = lifespans.filter_map(|lifespan| Some((lifespan, lifespan.retention()?)));
    let first = live.min_by_key(|(lifespan, Retention { expires_at, ttl, .. })| {
        let is_pending = lifespan.release_reason.is_some();
        (lifespan.is_intermediate, !is_pending, expires_at.is_none(), *expires_at, ttl.is_none(), *ttl)
    });
    first.map(|(_, retention)| retention)
}
