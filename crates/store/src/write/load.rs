//! Loading everything about a group that can still change.

use std::sync::Arc;

use slackwater_model::{DatasetId, Duration, JobId, records::*};

use super::{LockedGroup, column};
use crate::Result;

impl LockedGroup {
    pub async fn load(&mut self) -> Result<Records> {
        let jobs = self.running_jobs().await?;
        let job_ids = column(&jobs, |job| job.id);
        let datasets = self.datasets(&job_ids).await?;
        Ok(Records {
            group: self.group().await?,
            executors: self.executors().await?,
            attempts: self.open_attempts(&job_ids).await?,
            stages: self.stages(&job_ids).await?,
            tasks: self.tasks(&job_ids).await?,
            copies: self.copies(&column(&datasets, |dataset| &dataset.id)).await?,
            jobs,
            datasets,
        })
    }

    async fn group(&mut self) -> Result<GroupRecord> {
        let row = sqlx::query!("SELECT * FROM groups WHERE id = $1", self.id.0)
            .fetch_one(&mut *self.transaction)
            .await?;
        Ok(GroupRecord {
            id: row.id,
            name: row.name,
            spec: row.spec.0,
            version: row.version,
            launcher_version: row.launcher_version,
            deleted_at: row.deleted_at,
            served_at: row.served_at,
            next_round_at: row.next_round_at,
            last_round_at: row.last_round_at,
            memory: row.memory.0,
            backlog: row.backlog.cast_unsigned(),
            explanation: row.explanation,
        })
    }

    async fn executors(&mut self) -> Result<Vec<ExecutorRecord>> {
        let query =
            sqlx::query!("SELECT * FROM executors WHERE group_id = $1 AND gone_at IS NULL", self.id.0);
        let query = query.map(|row| ExecutorRecord {
            id: row.id,
            name: row.name,
            host: row.host,
            state: row.state,
            slots: row.slots.cast_unsigned(),
            launched_by: row.launched_by,
            launcher_version: row.launcher_version,
            data_url: row.data_url,
            can_copy: row.can_copy,
            disk_free_bytes: row.disk_free_bytes.map(i64::cast_unsigned),
            seq: row.seq.cast_unsigned(),
            heartbeat_timeout: Duration::from_millis(row.heartbeat_timeout_ms.cast_unsigned()),
            heartbeat_at: row.heartbeat_at,
            inventory_wanted: row.inventory_wanted,
            created_at: row.created_at,
            last_busy_at: row.last_busy_at,
            has_worked: row.has_worked,
            deadline: row.deadline,
            drain_cause: row.drain_cause,
            gone_reason: row.gone_reason,
            gone_at: row.gone_at,
            explanation: row.explanation,
            usage: Usage::default(),
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn running_jobs(&mut self) -> Result<Vec<JobRecord>> {
        let query = sqlx::query!("SELECT * FROM jobs WHERE group_id = $1 AND state = 'running'", self.id.0);
        let query = query.map(|row| JobRecord {
            id: row.id,
            name: row.name,
            state: row.state,
            error: row.error,
            priority: row.priority,
            max_running: row.max_running.map(i32::cast_unsigned),
            on_failure: row.on_failure,
            result_ttl: row.result_ttl,
            idempotency_key: row.idempotency_key,
            fingerprint: row.fingerprint,
            created_at: row.created_at,
            finished_at: row.finished_at,
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn stages(&mut self, jobs: &[JobId]) -> Result<Vec<StageRecord>> {
        let query =
            sqlx::query!("SELECT * FROM stages WHERE job_id = ANY($1) ORDER BY job_id, position", jobs as _);
        let query = query.map(|row| StageRecord {
            job: row.job_id,
            position: row.position.cast_unsigned(),
            definition: Arc::new(row.definition.0),
            progress: StageProgress {
                cursor: row.cursor.cast_unsigned(),
                running: row.running.cast_unsigned(),
                succeeded: row.succeeded.cast_unsigned(),
                failed: row.failed.cast_unsigned(),
                skipped: row.skipped.cast_unsigned(),
                is_blocked: row.is_blocked,
                last_started_at: row.last_started_at,
            },
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn tasks(&mut self, jobs: &[JobId]) -> Result<Vec<(TaskKey, TaskRecord)>> {
        let query = sqlx::query!("SELECT * FROM tasks WHERE job_id = ANY($1)", jobs as _);
        let query = query.map(|row| (task_key(row.job_id, row.stage, row.index), row.record.0));
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn open_attempts(&mut self, jobs: &[JobId]) -> Result<Vec<OpenAttempt>> {
        let query = sqlx::query!("SELECT * FROM open_attempts WHERE job_id = ANY($1)", jobs as _);
        let query = query.map(|row| OpenAttempt {
            id: row.id,
            executor: row.executor_id,
            task: task_key(row.job_id, row.stage, row.index),
            tries: Tries {
                failures: row.failures.cast_unsigned(),
                interruptions: row.interruptions.cast_unsigned(),
            },
            started_at: row.started_at,
            charged_from: row.charged_from,
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn datasets(&mut self, jobs: &[JobId]) -> Result<Vec<DatasetRecord>> {
        let query = sqlx::query!(
            "SELECT * FROM datasets WHERE id IN (
                 SELECT id FROM datasets WHERE group_id = $1 AND released_at IS NULL
                 -- A running job may have to fill a released dataset again.
                 UNION SELECT id FROM datasets WHERE job_id = ANY($2)
             )",
            self.id.0,
            jobs as _
        );
        let query = query.map(|row| DatasetRecord {
            id: row.id,
            job: row.job_id,
            stage: row.stage,
            state: row.state,
            total: row.total.cast_unsigned(),
            registered: row.registered.cast_unsigned(),
            bytes: row.bytes.cast_unsigned(),
            created_at: row.created_at,
            expires_at: row.expires_at,
            release_reason: row.release_reason,
            released_at: row.released_at,
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn copies(&mut self, datasets: &[&DatasetId]) -> Result<Vec<(CopyKey, Content)>> {
        let query = sqlx::query!("SELECT * FROM copies WHERE dataset_id = ANY($1)", datasets as _);
        let query = query.map(|row| {
            let key = CopyKey {
                dataset: row.dataset_id,
                index: row.index.cast_unsigned(),
                executor: row.executor_id,
            };
            (key, Content { version: row.version, bytes: row.bytes.cast_unsigned(), sha256: row.sha256 })
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }
}

fn task_key(job: JobId, stage: i32, index: i32) -> TaskKey {
    TaskKey { job, stage: stage.cast_unsigned(), index: index.cast_unsigned() }
}
