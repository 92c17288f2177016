//! Loading everything about a group that can still change.

use std::{collections::BTreeMap, sync::Arc};

use slackwater_model::{DatasetId, Duration, Hold, JobId};
use slackwater_records::*;

use super::{GroupTransaction, column};
use crate::{InTime, Result};

/// Covers millions of copies.
const LOAD_TIMEOUT: std::time::Duration = std::time::Duration::from_secs(60);

impl GroupTransaction {
    pub async fn load(&mut self) -> Result<Records> {
        self.records().within(LOAD_TIMEOUT).await
    }

    async fn records(&mut self) -> Result<Records> {
        let running =
            sqlx::query_scalar!("SELECT id FROM jobs WHERE group_id = $1 AND state = 'running'", self.id.0);
        let running = running.fetch_all(&mut *self.transaction).await?;
        let jobs = self.jobs_with_data(&running, true).await?;
        let datasets = column(&jobs.datasets, |dataset| &dataset.id);
        Ok(Records {
            group: self.group().await?,
            executors: self.executors().await?,
            attempts: self.open_attempts(&running).await?,
            copies: self.copies(&datasets).await?,
            released_partitions: self.released_partitions(&datasets).await?,
            holds: self.holds(&datasets).await?,
            objects: self.objects().await?,
            pieces: self.pieces(&datasets).await?,
            jobs,
        })
    }

    /// These jobs of the group, running or not.
    pub async fn load_jobs(&mut self, ids: &[JobId]) -> Result<JobRecords> {
        self.jobs_with_data(ids, false).await
    }

    async fn jobs_with_data(&mut self, ids: &[JobId], with_all_unreleased: bool) -> Result<JobRecords> {
        Ok(JobRecords {
            jobs: self.jobs(ids).in_time().await?,
            stages: self.stages(ids).in_time().await?,
            tasks: self.tasks(ids).within(LOAD_TIMEOUT).await?,
            datasets: self.datasets(ids, with_all_unreleased).in_time().await?,
        })
    }

    /// The group of each of these datasets that exists or ever did.
    pub async fn groups_of_datasets(&mut self, ids: &[DatasetId]) -> Result<BTreeMap<DatasetId, GroupId>> {
        let query = sqlx::query!("SELECT id, group_id FROM datasets WHERE id = ANY($1)", ids as _);
        Ok(query
            .map(|row| (row.id, row.group_id))
            .fetch_all(&mut *self.transaction)
            .in_time()
            .await?
            .into_iter()
            .collect())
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
            writer: row.writer.zip(row.writer_seen_at),
            next_round_at: row.next_round_at,
            last_round_at: row.last_round_at,
            memory: row.memory.0,
            meter: row.meter.0,
            backlog: row.backlog.cast_unsigned(),
            waiting_since: row.waiting_since,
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
            resources: row.resources.map(|resources| resources.0).unwrap_or_default(),
            pool: row.pool,
            launched_by: row.launched_by,
            registered_with: row.registered_with,
            namespace: row.namespace,
            script: row.script.map(|script| Box::new(script.0)),
            life: row.life.map(|life| life.0),
            launcher_note: row.launcher_note,
            launcher_version: row.launcher_version,
            data_url: row.data_url,
            fingerprint: row.fingerprint,
            launcher: row.launcher,
            capabilities: row.capabilities.0,
            copy_paused_until: row.copy_paused_until,
            disk_free_bytes: row.disk_free_bytes.map(i64::cast_unsigned),
            seq: row.seq.cast_unsigned(),
            heartbeat_timeout: Duration::from_millis(row.heartbeat_timeout_ms.cast_unsigned()),
            heartbeat_at: row.heartbeat_at,
            inventory_wanted: row.inventory_wanted,
            created_at: row.created_at,
            last_busy_at: row.last_busy_at,
            has_worked: row.has_worked,
            health: row.health.0,
            deadline: row.deadline,
            drain_cause: row.drain_cause,
            gone_reason: row.gone_reason,
            gone_at: row.gone_at,
            explanation: row.explanation,
            own_work: row.own_work.map(|work| work.0),
            usage: Usage::default(),
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn jobs(&mut self, ids: &[JobId]) -> Result<Vec<JobRecord>> {
        let query = sqlx::query!("SELECT * FROM jobs WHERE id = ANY($1)", ids as _);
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
            short_of_disk_since: row.short_of_disk_since,
            cancel_at: row.cancel_at,
            retried_at: row.retried_at,
            submitted: Submitted {
                by: row.submitted_by,
                priority: row.submitted_priority,
                max_running: row.submitted_max_running.map(i32::cast_unsigned),
                labels: row.labels.0,
                trace: row.trace.map(|trace| trace.0),
            },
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
                total: row.total.cast_unsigned(),
                cursor: row.cursor.cast_unsigned(),
                running: row.running.cast_unsigned(),
                succeeded: row.succeeded.cast_unsigned(),
                failed: row.failed.cast_unsigned(),
                skipped: row.skipped.cast_unsigned(),
                is_blocked: row.is_blocked,
                last_started_at: row.last_started_at,
                ready_at: row.ready_at,
                started_at: row.started_at,
                finished_at: row.finished_at,
                wait: row.wait.map(|wait| wait.0),
                is_open: row.is_open,
                news_at: row.news_at,
                refilled_at: row.refilled_at,
                gaps_read: row.gaps_read.cast_unsigned(),
                is_partial: row.is_partial,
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
                failed_on: row.failed_on.map(|json| json.0).unwrap_or_default(),
            },
            started_at: row.started_at,
            charged_from: row.charged_from,
            definition: row.definition_number.cast_unsigned(),
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn datasets(&mut self, jobs: &[JobId], with_all_unreleased: bool) -> Result<Vec<DatasetRecord>> {
        let query = sqlx::query!(
            "SELECT * FROM datasets WHERE id IN (
                 SELECT id FROM datasets WHERE $3 AND group_id = $1 AND released_at IS NULL
                 -- A running job may have to fill a released dataset again.
                 UNION SELECT id FROM datasets WHERE job_id = ANY($2)
             )",
            self.id.0,
            jobs as _,
            with_all_unreleased
        );
        let query = query.map(|row| DatasetRecord {
            id: row.id,
            job: row.job_id,
            stage: row.stage,
            is_intermediate: row.is_intermediate,
            is_partial: row.is_partial,
            is_open: row.is_open,
            state: row.state,
            total: row.total.cast_unsigned(),
            registered: row.registered.cast_unsigned(),
            released: row.released.cast_unsigned(),
            stored: row.stored.cast_unsigned(),
            bytes: row.bytes.cast_unsigned(),
            part_bytes: row.part_bytes.cast_unsigned(),
            parts: row.parts.map(i32::cast_unsigned),
            created_at: row.created_at,
            expires_at: row.expires_at,
            ttl: row.ttl,
            release_reason: row.release_reason,
            release_detail: row.release_detail,
            released_at: row.released_at,
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn copies(&mut self, datasets: &[&DatasetId]) -> Result<Vec<(CopyKey, CopyRecord)>> {
        let query = sqlx::query!("SELECT * FROM copies WHERE dataset_id = ANY($1)", datasets as _);
        let query = query.map(|row| {
            let key = CopyKey {
                dataset: row.dataset_id,
                index: row.index.cast_unsigned(),
                executor: row.executor_id,
            };
            let content = Content {
                version: row.version,
                bytes: row.bytes.cast_unsigned(),
                sha256: row.sha256,
                parts: row.parts.map(|it| it.0),
            };
            (key, CopyRecord { state: row.state, content })
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn objects(&mut self) -> Result<Vec<ObjectRecord>> {
        let query = sqlx::query!("SELECT * FROM objects WHERE group_id = $1", self.id.0);
        let query = query.map(|row| ObjectRecord {
            id: row.id,
            dataset: row.dataset_id,
            index: row.index.cast_unsigned(),
            store: row.store,
            state: row.state,
            source: row.source,
            bytes: row.bytes.cast_unsigned(),
            host: row.host_id,
            lease_ends_at: row.lease_ends_at,
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn pieces(&mut self, datasets: &[&DatasetId]) -> Result<Vec<(PartitionKey, Piece)>> {
        let query = sqlx::query!("SELECT * FROM pieces WHERE dataset_id = ANY($1)", datasets as _);
        let query = query.map(|row| {
            let piece = Piece {
                object: row.object_id,
                offset: row.first_byte.cast_unsigned(),
                content: Content {
                    version: row.version,
                    bytes: row.bytes.cast_unsigned(),
                    sha256: row.sha256,
                    parts: row.parts.map(|it| it.0),
                },
                is_confirmed: row.is_confirmed,
            };
            ((row.dataset_id, row.index.cast_unsigned()), piece)
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn released_partitions(
        &mut self,
        datasets: &[&DatasetId],
    ) -> Result<Vec<(PartitionKey, ReleasedRun)>> {
        let query =
            sqlx::query!("SELECT * FROM released_partitions WHERE dataset_id = ANY($1)", datasets as _);
        let query = query.map(|row| {
            let run = ReleasedRun { state: row.state, count: row.count.cast_unsigned() };
            ((row.dataset_id, row.index.cast_unsigned()), run)
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }

    async fn holds(&mut self, datasets: &[&DatasetId]) -> Result<Vec<HoldRecord>> {
        let query = sqlx::query!("SELECT * FROM holds WHERE dataset_id = ANY($1)", datasets as _);
        let query = query.map(|row| HoldRecord {
            dataset: row.dataset_id,
            hold: Hold { id: row.id, owner: row.owner, expires_at: row.expires_at, is_read: row.is_read },
        });
        Ok(query.fetch_all(&mut *self.transaction).await?)
    }
}

fn task_key(job: JobId, stage: i32, index: i32) -> TaskKey {
    TaskKey { job, stage: stage.cast_unsigned(), index: index.cast_unsigned() }
}
