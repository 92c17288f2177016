SELECT format('stage %s of job %s counts %s', position, job_id, (running, succeeded, failed, skipped))
FROM stages, LATERAL (
    SELECT count(*) FILTER (WHERE record ->> 'state' = 'failed') AS failed_rows,
           count(*) FILTER (WHERE record ->> 'state' = 'skipped') AS skipped_rows,
           count(*) FILTER (WHERE index < cursor) AS rows_below_cursor,
           (SELECT count(*) FROM open_attempts WHERE job_id = stages.job_id AND stage = position) AS open_rows
    FROM tasks WHERE job_id = stages.job_id AND stage = position
) AS counted
WHERE (running, succeeded, failed, skipped) <> (open_rows, cursor - open_rows - rows_below_cursor, failed_rows, skipped_rows)

UNION ALL
SELECT format('executor %s counts %s', id, (running, partitions, bytes))
FROM executors
WHERE running <> (SELECT count(*) FROM open_attempts WHERE executor_id = executors.id)
    OR (partitions, bytes) <> (SELECT count(*), coalesce(sum(bytes), 0)::bigint FROM copies WHERE executor_id = executors.id AND state = 'held')

UNION ALL
SELECT format('dataset %s counts %s', id, (registered, bytes))
FROM datasets
WHERE (registered::bigint, bytes) <> (
    SELECT count(*), coalesce(sum(bytes), 0)::bigint
    FROM (
        SELECT index, version, bytes FROM copies WHERE dataset_id = datasets.id AND state = 'held'
        UNION SELECT index, version, bytes FROM pieces WHERE dataset_id = datasets.id AND is_confirmed
    ) AS partitions
) OR stored <> (SELECT count(*) FROM pieces WHERE dataset_id = datasets.id AND is_confirmed)
    OR released <> (SELECT coalesce(sum(count), 0) FROM released_partitions WHERE dataset_id = datasets.id AND state = 'done')

UNION ALL
SELECT format('released dataset %s has rows left', id)
FROM datasets
WHERE state = 'released' AND id IN (
    SELECT dataset_id FROM copies UNION SELECT dataset_id FROM holds UNION SELECT dataset_id FROM released_partitions
    UNION SELECT dataset_id FROM objects
)

UNION ALL
SELECT format('piece %s of %s does not fit its object', pieces.index, pieces.dataset_id)
FROM pieces LEFT JOIN objects ON id = object_id
WHERE state IS DISTINCT FROM CASE WHEN is_confirmed THEN 'stored' ELSE 'writing' END OR first_byte + pieces.bytes > objects.bytes

UNION ALL
SELECT format('attempt %s is open in a job that has ended', open_attempts.id)
FROM open_attempts JOIN jobs ON jobs.id = job_id WHERE state <> 'running'

UNION ALL
SELECT format('task %s of job %s is sent ahead for nothing', index, job_id)
FROM tasks JOIN jobs ON jobs.id = job_id LEFT JOIN executors ON executors.id = (record ->> 'executor')::uuid
WHERE record ->> 'state' = 'sent_ahead' AND (jobs.state <> 'running' OR gone_reason IS NOT NULL)
UNION ALL
SELECT DISTINCT format('job %s has items but no row', job_id) FROM stage_items 
WHERE job_id NOT IN (SELECT id FROM jobs UNION SELECT job_id FROM jobs_to_prune)
