//! Summing up the usage of some hours.

use std::ops::Range;

use slackwater_model::{Duration, Time, UsageAmounts, UsageBy, UsagePoint, UsageRow, limits};
use slackwater_records::MICROS_PER_HOUR;

use crate::{InTime, Result, Store};

#[derive(Clone, Debug)]
pub struct UsageFilter {
    /// In whole hours.
    pub range: Range<Time>,
    pub step: Duration,
    pub by: UsageBy,
    /// With `by` label, the only name that counts.
    pub label: Option<String>,
    /// `None` means every group.
    pub groups: Option<Vec<String>>,
}

/// The same usage, cut in two ways.
#[derive(Clone, Debug, Default)]
pub struct UsageSlices {
    pub rows: Vec<UsageRow>,
    pub omitted: u64,
    pub points: Vec<UsagePoint>,
}

impl Store {
    /// One statement, so that no time counts both as still running and as recorded.
    pub async fn usage(&self, filter: &UsageFilter) -> Result<UsageSlices> {
        let query = sqlx::query!(
            r#"WITH clock AS MATERIALIZED (SELECT slackwater_now() AS now), running AS (
                   SELECT hour, jobs.group_id, groups.name AS group_name, coalesce(pool, 'default') AS pool,
                          coalesce(submitted_by, '') AS owner, labels,
                          sum(extract(epoch FROM least(now, hour + interval '1h') - greatest(open.started_at, hour))
                              * 1e6 * coalesce((stages.resources ->> 'slots')::integer, 1))::float8 AS worked
                   FROM clock, open_attempts AS open
                   JOIN jobs ON jobs.id = open.job_id JOIN groups ON groups.id = jobs.group_id
                   JOIN stages ON (stages.job_id, position) = (open.job_id, open.stage)
                   JOIN executors ON executors.id = executor_id,
                   generate_series(greatest(date_bin('1h', open.started_at, 'epoch'), $1), now, '1h') AS hour
                   WHERE open.started_at < now AND hour < $2
                   GROUP BY 1, 2, 3, 4, 5, 6
               ), since_last_round AS (
                   SELECT hour, id, name, pool, micros * own_busy_slots AS worked, micros * level.slots AS paid,
                          micros / 3.6e9 * price_per_hour AS cost
                   FROM clock, groups, jsonb_each(memory -> 'pool_meters') AS meters (pool, reading),
                   jsonb_to_record(reading) AS level (since timestamptz, slots integer, own_busy_slots integer, price_per_hour float8),
                   least(now, since + $8::bigint * interval '1 ms') AS until,
                   generate_series(greatest(date_bin('1h', since, 'epoch'), $1), until, '1h') AS hour,
                   CAST(extract(epoch FROM least(until, hour + interval '1h') - greatest(since, hour)) * 1e6 AS float8) AS micros
                   WHERE since < now AND hour < $2
               ), hours AS (
                   SELECT hour, group_id, group_name, pool, owner, labels, worked::float8, paid::float8, cost
                   FROM usage WHERE hour >= $1 AND hour < $2
                   UNION ALL SELECT *, 0, NULL FROM running
                   UNION ALL SELECT hour, id, name, pool, '', '{}', worked, paid, cost FROM since_last_round
               ), shares AS MATERIALIZED (
                   -- A pool's hour is paid by those who worked in it. If nobody did, it stays where it was counted.
                   SELECT hour, group_name, owner, labels, worked,
                          coalesce(sum(paid) OVER pool * worked / nullif(sum(worked) OVER pool, 0), paid) AS paid,
                          coalesce(sum(cost) OVER pool * worked / nullif(sum(worked) OVER pool, 0), cost) AS cost
                   FROM hours WHERE $3::text[] IS NULL OR group_name = ANY($3)
                   WINDOW pool AS (PARTITION BY hour, group_id, pool)
               )
               (SELECT NULL::timestamptz AS "at?",
                       CASE $4::text WHEN 'group' THEN group_name::text WHEN 'owner' THEN nullif(owner, '')
                           ELSE (label.key || '=' || label.value) COLLATE "C" END AS "key?",
                       sum(worked) AS "worked!", sum(paid) AS "paid!", sum(cost) AS "cost?", count(*) OVER () AS "count!"
                FROM shares LEFT JOIN jsonb_each_text(labels) AS label ON $4 = 'label' AND ($5::text IS NULL OR label.key = $5)
                WHERE worked > 0 OR paid > 0
                GROUP BY 2 ORDER BY 3 DESC, 4 DESC, 2 LIMIT $6)
               UNION ALL
               (SELECT date_bin($7::bigint * interval '1 ms', hour, $1), NULL, sum(worked), sum(paid), sum(cost), 0
                FROM shares GROUP BY 1 ORDER BY 1)"#,
            filter.range.start,
            filter.range.end,
            filter.groups.as_deref(),
            filter.by.as_str(),
            filter.label,
            limits::USAGE_ROWS as i64,
            filter.step.as_millis().cast_signed(),
            limits::OUTAGE.as_millis().cast_signed()
        );
        let mut slices = UsageSlices::default();
        for row in query.fetch_all(&self.pool).in_time().await? {
            let [worked_slot_hours, paid_slot_hours] =
                [row.worked, row.paid].map(|micros| micros / MICROS_PER_HOUR);
            let usage = UsageAmounts { worked_slot_hours, paid_slot_hours, cost: row.cost };
            slices.omitted =
                slices.omitted.max(row.count.cast_unsigned().saturating_sub(limits::USAGE_ROWS as u64));
            match row.at {
                Some(at) => slices.points.push(UsagePoint { at, usage }),
                None => slices.rows.push(UsageRow { key: row.key, usage }),
            }
        }
        Ok(slices)
    }
}
