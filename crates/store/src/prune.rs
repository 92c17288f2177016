//! Deleting history, a few rows at a time, so that no step holds up a group or bloats a table.

use slackwater_model::{JobId, Time, limits};
use slackwater_records::{GroupId, NARROW_SAMPLE, NARROW_SAMPLES_KEPT, WIDE_SAMPLE};

use crate::{InTime, Result, Store};

const ROWS_PER_STEP: i64 = 2000;
/// Each is a few rows at once, under its group's lock.
const JOBS_PER_STEP: i64 = 100;

impl Store {
    /// Deletes some of what ended before `cutoff`, and of the usage before its own. Returns whether there was any.
    pub async fn prune(&self, cutoff: Time, usage_cutoff: Time, now: Time) -> Result<bool> {
        let deleted = [
            self.prune_jobs(cutoff).await?,
            self.prune_rows_of_jobs(now).await?,
            self.prune_the_rest(cutoff, usage_cutoff).await?,
            self.prune_deliveries(cutoff, now).await?,
            self.prune_samples(now).await?,
        ];
        let is_done = deleted == [0; 5];
        if is_done {
            self.prune_groups(cutoff).await?;
        }
        Ok(!is_done)
    }

    /// A job stays as long as any of its data does, and for the length of history after that.
    async fn prune_jobs(&self, cutoff: Time) -> Result<i64> {
        let old = sqlx::query!(
            r#"SELECT group_id AS "group_id!: GroupId", array_agg(id) AS "ids!: Vec<JobId>" FROM (
                   SELECT group_id, id FROM jobs
                   WHERE finished_at < $1
                     AND NOT EXISTS (SELECT FROM datasets WHERE job_id = jobs.id AND (released_at < $1) IS NOT TRUE)
                   ORDER BY finished_at LIMIT $2
               ) AS old GROUP BY group_id"#,
            cutoff,
            JOBS_PER_STEP
        );
        let mut deleted = 0;
        for row in old.fetch_all(&self.pool).in_time().await? {
            // The lock keeps a retry from taking one back meanwhile. One that came first has a later end.
            let Some(mut locked) = self.lock_group(row.group_id).await? else { continue };
            let delete = sqlx::query!(
                "WITH old AS (DELETE FROM jobs WHERE id = ANY($1) AND finished_at < $2 RETURNING id),
                      data AS (DELETE FROM datasets USING old WHERE job_id = old.id)
                 INSERT INTO jobs_to_prune SELECT id, $2 FROM old ON CONFLICT (job_id) DO UPDATE SET due_at = excluded.due_at",
                &row.ids as _,
                cutoff
            );
            deleted +=
                delete.execute(&mut *locked.transaction).in_time().await?.rows_affected().cast_signed();
            locked.transaction.commit().in_time().await?;
        }
        Ok(deleted)
    }

    async fn prune_rows_of_jobs(&self, now: Time) -> Result<i64> {
        let delete = sqlx::query_scalar!(
            r#"WITH due AS MATERIALIZED (
                   SELECT job_id, due_at, EXISTS (SELECT FROM jobs WHERE id = job_id) AS has_job
                   FROM jobs_to_prune WHERE due_at < $1 ORDER BY due_at LIMIT $2
               ), orphans (ids) AS (
                   SELECT ARRAY(SELECT job_id FROM due WHERE NOT has_job)
               ), attempts AS (
                   DELETE FROM closed_attempts WHERE ctid = ANY(ARRAY(
                       SELECT closed_attempts.ctid FROM orphans, closed_attempts WHERE job_id = ANY(ids) LIMIT $3
                   )) RETURNING 1
               ), records AS (
                   DELETE FROM tasks WHERE ctid = ANY(ARRAY(
                       SELECT tasks.ctid FROM orphans, tasks WHERE job_id = ANY(ids) LIMIT $3
                   )) RETURNING 1
               ), items AS (
                   DELETE FROM stage_items WHERE ctid = ANY(ARRAY(
                       SELECT stage_items.ctid FROM orphans, stage_items WHERE job_id = ANY(ids) LIMIT $2
                   )) RETURNING 1
               ), done AS (
                   -- This sees the rows as they were, so an id goes one step after its last row.
                   -- If its time has changed, another replica has just pruned the job.
                   DELETE FROM jobs_to_prune USING due
                   WHERE (jobs_to_prune.job_id, jobs_to_prune.due_at) = (due.job_id, due.due_at) AND (has_job OR NOT (
                       EXISTS (SELECT FROM closed_attempts WHERE job_id = due.job_id)
                       OR EXISTS (SELECT FROM tasks WHERE job_id = due.job_id)
                       OR EXISTS (SELECT FROM stage_items WHERE job_id = due.job_id)
                   ))
               )
               SELECT count(*) AS "count!" FROM due"#,
            now,
            JOBS_PER_STEP,
            ROWS_PER_STEP
        );
        delete.fetch_one(&self.pool).in_time().await
    }

    async fn prune_the_rest(&self, cutoff: Time, usage_cutoff: Time) -> Result<i64> {
        let delete = sqlx::query_scalar!(
            r#"WITH gone AS (
                   DELETE FROM executors WHERE id = ANY(ARRAY(SELECT id FROM executors WHERE gone_at < $1 LIMIT $2))
                   RETURNING 1
               ), reported AS (
                   DELETE FROM datasets
                   WHERE id = ANY(ARRAY(SELECT id FROM datasets WHERE job_id IS NULL AND released_at < $1 LIMIT $2))
                   RETURNING 1
               ), happened AS (
                   -- Ids grow with time, so the oldest are found without an index on it.
                   DELETE FROM events WHERE id = ANY(ARRAY(SELECT id FROM events ORDER BY id LIMIT $2)) AND at < $1
                   RETURNING 1
               ), departed AS (
                   DELETE FROM replicas WHERE seen_at < least($1, slackwater_now() - interval '1 day')
               ), ended AS (
                   DELETE FROM sessions WHERE expires_at < slackwater_now()
               ), expired AS (
                   -- Without its row a token counts as revoked, which would stop the executors that it registered.
                   DELETE FROM tokens WHERE expires_at < $1
                       AND NOT EXISTS (SELECT FROM executors WHERE registered_with = tokens.id AND gone_reason IS NULL)
               ), used AS (
                   DELETE FROM usage WHERE ctid = ANY(ARRAY(SELECT ctid FROM usage WHERE hour < $3 LIMIT $2)) RETURNING 1
               )
               SELECT count(*) AS "count!"
               FROM (TABLE gone UNION ALL TABLE reported UNION ALL TABLE happened UNION ALL TABLE used) AS deleted"#,
            cutoff,
            ROWS_PER_STEP,
            usage_cutoff
        );
        delete.fetch_one(&self.pool).in_time().await
    }

    async fn prune_samples(&self, now: Time) -> Result<i64> {
        // The first step of the longest range begins before the range does.
        let widest_step = slackwater_model::Duration::from_mins(60);
        let delete = sqlx::query!(
            "DELETE FROM samples WHERE ctid = ANY(ARRAY(
                 SELECT old.ctid FROM groups, unnest($1::bigint[], $2::timestamptz[]) AS kept (width, since),
                      LATERAL (SELECT ctid FROM samples WHERE group_id = id AND width_ms = width AND at < since LIMIT $3) AS old
                 LIMIT $3
             ))",
            &[NARROW_SAMPLE, WIDE_SAMPLE].map(|width| width.as_millis().cast_signed()),
            &[now - NARROW_SAMPLES_KEPT, now - limits::HISTORY_RANGE - widest_step] as _,
            ROWS_PER_STEP
        );
        Ok(delete.execute(&self.pool).in_time().await?.rows_affected().cast_signed())
    }

    async fn prune_groups(&self, cutoff: Time) -> Result<()> {
        let delete = sqlx::query!(
            "WITH old AS (
                 DELETE FROM groups WHERE id IN (
                     SELECT id FROM groups WHERE deleted_at < $1
                        AND NOT EXISTS (SELECT FROM jobs WHERE group_id = groups.id)
                        AND NOT EXISTS (SELECT FROM executors WHERE group_id = groups.id)
                        AND NOT EXISTS (SELECT FROM datasets WHERE group_id = groups.id)
                        AND NOT EXISTS (SELECT FROM events WHERE group_id = groups.id)
                     LIMIT 10
                 ) RETURNING id
             ), entries AS (
                 DELETE FROM journal USING old WHERE group_id = id
             )
             DELETE FROM samples USING old WHERE group_id = id",
            cutoff
        );
        delete.execute(&self.pool).in_time().await.map(drop)
    }
}
