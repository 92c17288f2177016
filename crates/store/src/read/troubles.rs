//! What is wrong, across groups.

use slackwater_model::Time;
use slackwater_records::{Trouble, TroubleKind};

use crate::{InTime, Result, Store};

impl Store {
    /// The newest `per_kind` of each kind: what was due before `due_before` and has not happened, launches
    /// and stores that fail, demand with problems, executors that are set aside, tasks without an executor since `waiting_before`,
    /// and what was lost since `lost_since`.
    pub async fn troubles(
        &self,
        groups: Option<&[String]>,
        due_before: Time,
        waiting_before: Time,
        lost_since: Time,
        per_kind: i64,
    ) -> Result<Vec<Trouble>> {
        let troubles = sqlx::query_as!(
            Trouble,
            r#"WITH found (rank, kind, group_id, id, name, detail, at) AS (
                   SELECT 1, 'keeper_late', id, name, name, '', coalesce(last_round_at, served_at)
                   FROM groups WHERE next_round_at < $2
                   UNION ALL
                   SELECT 2, 'launches_fail', id, name, name, concat('in pool ' || pool || ': ', failure ->> 'error'),
                          (failure ->> 'retry_at')::timestamptz
                   FROM groups, LATERAL (
                       SELECT NULL, memory -> 'launch_failure'
                       UNION ALL SELECT key, value -> 'launch_failure' FROM jsonb_each(memory -> 'pools')
                   ) AS pools (pool, failure) WHERE failure <> 'null'
                   UNION ALL
                   SELECT 3, 'store_fails', id, name, name, memory #>> '{store_failure, error}',
                          (memory #>> '{store_failure, since}')::timestamptz
                   FROM groups WHERE memory ->> 'store_failure' IS NOT NULL
                   UNION ALL
                   SELECT 4, 'demand', id, name, name,
                          array_to_string(ARRAY(SELECT jsonb_array_elements_text(memory #> '{demand, problems}')), ' '),
                          (memory #>> '{demand, has_problems_since}')::timestamptz
                   FROM groups WHERE memory #>> '{demand, has_problems_since}' IS NOT NULL
                   UNION ALL
                   SELECT 5, 'unserved', id, name, name, '', waiting_since
                   FROM groups WHERE waiting_since < $5 AND NOT memory @? '$.**.launch_failure.error'
                     AND NOT memory @? '$.**.is_launch_timed ? (@ == true)'
                        AND NOT EXISTS (SELECT FROM executors WHERE group_id = groups.id AND gone_at IS NULL)
                   UNION ALL
                   SELECT 6, 'set_aside', group_id, id::text, name, problem, problem_since
                   FROM executors WHERE gone_at IS NULL AND problem IS NOT NULL
                   UNION ALL
                   SELECT 7, 'drain_overdue', group_id, id::text, name, explanation, deadline
                   FROM executors WHERE gone_at IS NULL AND state = 'draining' AND deadline < $2
                   UNION ALL
                   SELECT 8, 'drain_forced', group_id, id::text, name, explanation, coalesce(gone_at, $2)
                   FROM executors WHERE gone_reason = 'drain_timeout' AND (gone_at IS NULL OR gone_at > $3)
                   UNION ALL
                   SELECT 9, 'corrupted', group_id, id,
                          coalesce((SELECT name FROM jobs WHERE jobs.id = job_id), id), release_detail, coalesce(released_at, $2)
                   FROM datasets WHERE release_reason = 'corrupted' AND (released_at IS NULL OR released_at > $3)
               ), seen AS (
                   SELECT found.*, groups.name AS group_name, count(*) OVER (PARTITION BY rank) AS alike,
                          row_number() OVER (PARTITION BY rank ORDER BY at DESC, found.id) AS place
                   FROM found JOIN groups ON groups.id = group_id
                   WHERE deleted_at IS NULL AND ($1::text[] IS NULL OR groups.name = ANY($1))
               )
               SELECT kind AS "kind!: TroubleKind", group_name AS "group!", id AS "id!", name AS "name!",
                      detail AS "detail!", at AS "at!", alike AS "alike!"
               FROM seen WHERE place <= $4 ORDER BY rank, place"#,
            groups,
            due_before,
            lost_since,
            per_kind,
            waiting_before
        );
        troubles.fetch_all(&self.pool).in_time().await
    }
}
