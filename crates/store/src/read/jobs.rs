//! Jobs with the progress of their stages.

use slackwater_model::{
    Checksum, Job, JobId, JobState, Page, Stage, TaskCounts,
    records::{GroupId, StageDefinition},
};

use crate::{InGroup, InTime, Listing, Result, Store};

impl Store {
    pub async fn job(&self, id: JobId) -> Result<Option<InGroup<Job>>> {
        Ok(self.jobs_by_id(&[id]).await?.pop())
    }

    /// Newest first.
    pub async fn jobs(&self, state: Option<JobState>, listing: &Listing<JobId>) -> Result<Page<Job>> {
        let ids = sqlx::query_scalar!(
            "SELECT jobs.id FROM jobs JOIN groups ON groups.id = group_id
             WHERE ($1::text IS NULL OR state = $1)
                 AND ($2::text[] IS NULL OR groups.name = ANY($2))
                 AND ($3::uuid IS NULL OR jobs.id < $3)
             ORDER BY jobs.id DESC LIMIT $4",
            state as _,
            listing.groups.as_deref(),
            listing.after as _,
            listing.fetch_limit()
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

    /// One statement, so that a job's state and its stages' counts agree.
    async fn jobs_by_id(&self, ids: &[JobId]) -> Result<Vec<InGroup<Job>>> {
        let query = sqlx::query!(
            "SELECT jobs.id, group_id, groups.name AS group_name, jobs.name, state, error, priority, max_running,
                    on_failure, created_at, retried_at, jobs.finished_at,
                    ready_at, started_at, stages.finished_at AS stage_finished_at,
                    stages.name AS stage_name, dataset_id, total, running, succeeded, failed, skipped, is_blocked
             FROM jobs JOIN groups ON groups.id = group_id JOIN stages ON job_id = jobs.id
             WHERE jobs.id = ANY($1) ORDER BY jobs.id DESC, position",
            ids as _
        );
        let mut jobs: Vec<InGroup<Job>> = Vec::new();
        for row in query.fetch_all(&self.pool).in_time().await? {
            let [total, running, succeeded, failed, skipped] =
                [row.total, row.running, row.succeeded, row.failed, row.skipped].map(i32::cast_unsigned);
            let rest = total - running - succeeded - failed;
            let cancelled = if row.is_blocked || row.state != JobState::Running { rest } else { skipped };
            let tasks = TaskCounts { total, queued: rest - cancelled, running, succeeded, failed, cancelled };
            let stage = Stage {
                name: row.stage_name,
                dataset: row.dataset_id,
                tasks,
                ready_at: row.ready_at,
                started_at: row.started_at,
                finished_at: row.stage_finished_at,
            };
            match jobs.last_mut().filter(|job| job.item.id == row.id) {
                Some(job) => job.item.stages.push(stage),
                None => jobs.push(InGroup {
                    group_id: row.group_id,
                    item: Job {
                        id: row.id,
                        group: row.group_name,
                        name: row.name,
                        state: row.state,
                        error: row.error,
                        priority: row.priority,
                        max_running: row.max_running.map(i32::cast_unsigned),
                        on_failure: row.on_failure,
                        created_at: row.created_at,
                        retried_at: row.retried_at,
                        finished_at: row.finished_at,
                        stages: vec![stage],
                    },
                }),
            }
        }
        Ok(jobs)
    }
}
