//! Tasks and attempts. Most tasks have no row, so their state is worked out from the stage's cursor.

use std::{collections::BTreeMap, ops::Range, str::FromStr};

use futures_util::TryStreamExt;
use slackwater_model::{
    Attempt, AttemptId, AttemptOutcome, ExecutorId, JobId, JobState, Page, Task, TaskState, WaitReason,
    limits,
};
use slackwater_records::{StageInput, TaskKey, TaskRecord, Wait, state_of_waiting_tasks};
use sqlx::PgConnection;

use super::{failures::failing_tasks, snapshot::detached};
use crate::{InTime, Listing, Result, Store, write::column};

/// About what an attempt takes in an answer, besides its error.
const ATTEMPT_BYTES: usize = 350;

#[derive(Clone, Debug, Default)]
pub struct TaskFilter {
    pub stage: Option<String>,
    pub state: Option<TaskState>,
    /// Only those with a failed attempt that have not succeeded since.
    pub has_failed: bool,
}

/// The position of a stage and the index of a task, written `1-17`.
#[derive(Clone, Copy, Debug)]
pub struct TaskCursor(u32, u32);

impl TaskCursor {
    /// Makes a list of one stage's tasks begin at `index`.
    pub fn before(stage: u32, index: u32) -> Option<Self> {
        Some(Self(stage, index.checked_sub(1)?))
    }
}

impl FromStr for TaskCursor {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let number = |text: &str| text.parse().ok().filter(|number| *number <= limits::TASKS);
        let cursor =
            text.split_once('-').and_then(|(stage, index)| Some(Self(number(stage)?, number(index)?)));
        cursor.ok_or("must be a stage's position and a task's index")
    }
}

/// An attempt with what is not shown in a list.
#[derive(Clone, Debug)]
pub struct AttemptDetails {
    pub attempt: Attempt,
    pub group: String,
    /// `None` if its executor has sent none.
    pub log: Option<String>,
    pub inputs: Vec<StageInput>,
}

impl Store {
    /// In order of stage and index.
    pub async fn tasks(
        &self,
        job: JobId,
        filter: &TaskFilter,
        listing: &Listing<TaskCursor>,
    ) -> Result<Page<Task>> {
        let (store, filter, listing) = (self.clone(), filter.clone(), listing.clone());
        detached(async move { store.read_tasks(job, &filter, &listing).await }).await
    }

    async fn read_tasks(
        &self,
        job: JobId,
        filter: &TaskFilter,
        listing: &Listing<TaskCursor>,
    ) -> Result<Page<Task>> {
        // One snapshot, so that a task's state and its attempts agree.
        let mut snapshot = self.snapshot().await?;
        let (first_stage, first_index) =
            listing.after.map_or((0, 0), |TaskCursor(stage, index)| (stage, index + 1));
        let stages = sqlx::query!(
            r#"SELECT position, stages.name, is_blocked, items_from, state AS "state: JobState"
               FROM stages JOIN jobs ON jobs.id = job_id
               WHERE job_id = $1 AND position >= $2 AND ($3::text IS NULL OR stages.name = $3) ORDER BY position"#,
            job.0,
            first_stage.cast_signed(),
            filter.stage
        );
        let mut found: Vec<(TaskKey, Task)> = Vec::new();
        let (mut room, mut is_cut, mut items_at) = (limits::ANSWER_BYTES, false, BTreeMap::new());
        for row in stages.fetch_all(&mut *snapshot).await? {
            let stage = row.position.cast_unsigned();
            items_at.insert(stage, row.items_from.map_or(stage, i32::cast_unsigned));
            let first = TaskKey { job, stage, index: if stage == first_stage { first_index } else { 0 } };
            let limit = listing.fetch_limit() - found.len() as i64;
            let waiting = state_of_waiting_tasks(row.state, row.is_blocked);
            let states = match filter.has_failed {
                true => failing_tasks(&mut snapshot, first, waiting, filter.state, limit).await?,
                false => task_states(&mut snapshot, first, waiting, filter.state, limit).await?,
            };
            let (mut attempts, cut_at) =
                attempts_by_index(&mut snapshot, first, &row.name, states.keys().copied(), &mut room).await?;
            let whole =
                states.into_iter().take_while(|(index, _)| cut_at.is_none_or(|cut_at| *index < cut_at));
            found.extend(whole.map(|(index, state)| {
                let attempts = attempts.remove(&index).unwrap_or_default();
                (
                    TaskKey { job, stage, index },
                    Task {
                        stage: row.name.clone(),
                        index,
                        item: None,
                        state,
                        attempts,
                        waiting: None,
                        is_skipped: false,
                    },
                )
            }));
            is_cut = cut_at.is_some();
            if is_cut {
                break;
            }
        }
        snapshot.rollback().await?;
        self.explain_states(job, &mut found).await?;

        let keys = column(&found[..found.len().min(listing.limit as usize)], |(key, _)| *key);
        let items =
            self.item_page(&column(&keys, |key| TaskKey { stage: items_at[&key.stage], ..*key })).await?;
        let last = keys[..items.len()].last().filter(|_| is_cut || items.len() < found.len());
        Ok(Page {
            next_cursor: last.map(|key| format!("{}-{}", key.stage, key.index)),
            items: found.into_iter().zip(items).map(|((_, task), item)| Task { item, ..task }).collect(),
        })
    }

    /// A queued task waits for what its stage does, unless its own row says more. A cancelled one may be skipped.
    async fn explain_states(&self, job: JobId, tasks: &mut [(TaskKey, Task)]) -> Result<()> {
        let is_idle = |task: &Task| matches!(task.state, TaskState::Queued | TaskState::Cancelled);
        let idle = Vec::from_iter(tasks.iter_mut().filter(|(_, task)| is_idle(task)));
        if idle.is_empty() {
            return Ok(());
        }
        let rows = sqlx::query!(
            r#"SELECT stage, index, record, slackwater_now() AS "now!" FROM tasks
               JOIN unnest($2::integer[], $3::integer[]) AS wanted (stage, index) USING (stage, index) WHERE job_id = $1"#,
            job.0,
            &column(&idle, |(key, _)| key.stage.cast_signed()),
            &column(&idle, |(key, _)| key.index.cast_signed())
        );
        let rows =
            rows.map(|row| ((row.stage.cast_unsigned(), row.index.cast_unsigned()), (row.record.0, row.now)));
        let own = BTreeMap::from_iter(rows.fetch_all(&self.pool).await?);
        let Some((job, circumstances)) = self.jobs_with_circumstances(&[job]).await?.pop() else {
            return Ok(());
        };
        for (key, task) in idle {
            let own = own.get(&(key.stage, key.index));
            if task.state == TaskState::Cancelled {
                task.is_skipped = matches!(own, Some((TaskRecord::Skipped { .. }, _)));
                continue;
            }
            let stage = &job.item.stages[key.stage as usize];
            let is_cancelling = stage.waiting.as_ref().is_some_and(|it| it.reason == WaitReason::Cancelling);
            let own = own.and_then(|(record, now)| Wait::of_task(record, *now)).filter(|_| !is_cancelling);
            task.waiting = own
                .map(|wait| wait.explain(stage.dataset.is_some(), stage.resources.as_ref(), &circumstances))
                .or(stage.waiting.clone());
        }
        Ok(())
    }

    pub async fn attempt(&self, id: AttemptId) -> Result<Option<AttemptDetails>> {
        let query = sqlx::query!(
            r#"SELECT jobs.id AS job_id, groups.name AS group_name, stages.name AS stage_name, definition,
                      executor_id AS "executor_id!: ExecutorId", index AS "index!", attempts.started_at AS "started_at!",
                      attempts.finished_at AS "finished_at?", outcome AS "outcome?: AttemptOutcome", attempts.error, log,
                      attempts.definition_number AS "definition_number!", output_bytes, peak_memory_bytes, cpu_ms
               FROM attempts
                   JOIN stages ON stages.job_id = attempts.job_id AND position = stage
                   JOIN jobs ON jobs.id = attempts.job_id
                   JOIN groups ON groups.id = group_id
               WHERE attempts.id = $1"#,
            id.0
        );
        let query = query.map(|row| AttemptDetails {
            attempt: Attempt {
                id,
                job: row.job_id,
                stage: row.stage_name,
                index: row.index.cast_unsigned(),
                executor: row.executor_id,
                is_open: row.outcome.is_none(),
                outcome: row.outcome,
                error: row.error,
                has_log: row.log.as_ref().is_some_and(|log| !log.is_empty()),
                started_at: row.started_at,
                finished_at: row.finished_at,
                definition: row.definition_number.cast_unsigned(),
                failed_output_bytes: row.output_bytes.unwrap_or(0).cast_unsigned(),
                peak_memory_bytes: row.peak_memory_bytes.map(i64::cast_unsigned),
                cpu_ms: row.cpu_ms.map(i64::cast_unsigned),
            },
            group: row.group_name,
            log: row.log,
            inputs: row.definition.0.inputs,
        });
        query.fetch_optional(&self.pool).in_time().await
    }

    /// What is kept of a failed attempt's standard output.
    pub async fn failed_output(&self, id: AttemptId) -> Result<Vec<u8>> {
        let query = sqlx::query_scalar!("SELECT output FROM closed_attempts WHERE id = $1", id.0);
        Ok(query.fetch_optional(&self.pool).in_time().await?.flatten().unwrap_or_default())
    }

    /// Those among some tasks of a stage that have failed for good or were skipped, in order.
    pub async fn given_up_tasks(&self, job: JobId, stage: u32, among: Range<u32>) -> Result<Vec<u32>> {
        let query = sqlx::query!(
            "SELECT index FROM tasks WHERE job_id = $1 AND stage = $2 AND index >= $3 AND index < $4
                 AND record ->> 'state' IN ('failed', 'skipped') ORDER BY index",
            job.0,
            stage.cast_signed(),
            among.start.cast_signed(),
            among.end.cast_signed()
        );
        query.map(|row| row.index.cast_unsigned()).fetch_all(&self.pool).in_time().await
    }
}

/// The states of up to `limit` tasks of one stage, from `first` on.
async fn task_states(
    connection: &mut PgConnection,
    first: TaskKey,
    waiting: TaskState,
    wanted: Option<TaskState>,
    limit: i64,
) -> Result<BTreeMap<u32, TaskState>> {
    let query = sqlx::query!(
        r#"WITH stage AS (
               SELECT cursor, total FROM stages WHERE job_id = $1 AND position = $2
           ), running AS MATERIALIZED (
               SELECT index FROM open_attempts WHERE job_id = $1 AND stage = $2
           ), marked AS NOT MATERIALIZED (
               SELECT index, CASE record ->> 'state' WHEN 'failed' THEN 'failed' WHEN 'skipped' THEN 'cancelled'
                                 ELSE $6::text END AS state
               FROM tasks WHERE job_id = $1 AND stage = $2
           ), unmarked AS (
               SELECT index, span.state
               FROM stage, LATERAL (VALUES (0, cursor, 'succeeded'), (cursor, total, $6)) AS span (low, high, state),
                   LATERAL (
                       -- In a select list the series is made lazily, so a page costs the same in any stage.
                       SELECT index FROM (SELECT generate_series(greatest(low, $3), high - 1) AS index) AS series
                       WHERE index NOT IN (SELECT index FROM running)
                           AND NOT EXISTS (SELECT FROM marked WHERE marked.index = series.index OFFSET 0)
                       LIMIT $5
                   ) AS page
               WHERE $4::text IS NULL OR span.state = $4
           )
           SELECT index AS "index!", state AS "state!: TaskState" FROM (
               (SELECT * FROM marked WHERE index >= $3 AND ($4 IS NULL OR state = $4) ORDER BY index LIMIT $5)
               UNION ALL SELECT index, 'running' FROM running WHERE index >= $3 AND ($4 IS NULL OR $4 = 'running')
               UNION ALL SELECT * FROM unmarked
           ) AS found
           ORDER BY index LIMIT $5"#,
        first.job.0,
        first.stage.cast_signed(),
        first.index.cast_signed(),
        wanted as _,
        limit,
        waiting as _
    );
    Ok(query
        .map(|row| (row.index.cast_unsigned(), row.state))
        .fetch_all(connection)
        .await?
        .into_iter()
        .collect())
}

/// Each takes from `room`. Once that is used up, also returns the index of the first task that is left out.
async fn attempts_by_index(
    connection: &mut PgConnection,
    TaskKey { job, stage, .. }: TaskKey,
    stage_name: &str,
    indexes: impl Iterator<Item = u32>,
    room: &mut usize,
) -> Result<(BTreeMap<u32, Vec<Attempt>>, Option<u32>)> {
    let indexes: Vec<_> = indexes.map(u32::cast_signed).collect();
    let query = sqlx::query!(
        r#"SELECT id AS "id!: AttemptId", executor_id AS "executor_id!: ExecutorId", wanted.index AS "index!",
                  started_at AS "started_at!", finished_at, outcome AS "outcome: AttemptOutcome", error,
                  coalesce(octet_length(log), 0) > 0 AS "has_log!",
                  definition_number AS "definition_number!", output_bytes, peak_memory_bytes, cpu_ms
           FROM unnest($3::integer[]) AS wanted (index), LATERAL (
               -- OFFSET keeps this one lookup for each task, where a join might read the whole stage.
               SELECT * FROM attempts WHERE job_id = $1 AND stage = $2 AND index = wanted.index OFFSET 0
           ) AS attempt
           ORDER BY wanted.index, id"#,
        job.0,
        stage.cast_signed(),
        &indexes
    );
    let mut attempts: BTreeMap<u32, Vec<Attempt>> = BTreeMap::new();
    let mut rows = query.fetch(connection);
    while let Some(row) = rows.try_next().await? {
        let index = row.index.cast_unsigned();
        if *room == 0 && !attempts.contains_key(&index) {
            return Ok((attempts, Some(index)));
        }
        *room = room.saturating_sub(ATTEMPT_BYTES + row.error.as_ref().map_or(0, String::len));
        attempts.entry(index).or_default().push(Attempt {
            id: row.id,
            job,
            stage: stage_name.to_owned(),
            index,
            executor: row.executor_id,
            is_open: row.outcome.is_none(),
            outcome: row.outcome,
            error: row.error,
            has_log: row.has_log,
            started_at: row.started_at,
            finished_at: row.finished_at,
            definition: row.definition_number.cast_unsigned(),
            failed_output_bytes: row.output_bytes.unwrap_or(0).cast_unsigned(),
            peak_memory_bytes: row.peak_memory_bytes.map(i64::cast_unsigned),
            cpu_ms: row.cpu_ms.map(i64::cast_unsigned),
        });
    }
    Ok((attempts, None))
}
