-- A job's priority and max_running can change, so it keeps those that it was submitted with.
ALTER TABLE jobs ADD submitted_by text, ADD submitted_priority integer, ADD submitted_max_running integer;

UPDATE jobs SET submitted_priority = priority, submitted_max_running = max_running,
    submitted_by = (SELECT actor FROM events WHERE job_id = jobs.id AND kind = 'job_submitted' LIMIT 1);

ALTER TABLE jobs ALTER submitted_priority SET NOT NULL;

ALTER TABLE stages
    -- A digest of which partitions its tasks have had to do without.
    ADD gaps_read bigint NOT NULL DEFAULT 0,
    ADD is_partial boolean NOT NULL DEFAULT false,
    -- These two repeat the definition, so that a list need not parse it.
    ADD definition_number integer NOT NULL DEFAULT 0,
    ADD items_from integer;

UPDATE stages SET is_partial = true WHERE failed + skipped > 0;

ALTER TABLE datasets ADD is_partial boolean NOT NULL DEFAULT false;

ALTER TABLE open_attempts ADD definition_number integer NOT NULL DEFAULT 0;

ALTER TABLE closed_attempts
    ADD definition_number integer NOT NULL DEFAULT 0,
    -- The start of a failed attempt's standard output, and the length of the whole.
    ADD output bytea,
    ADD output_bytes bigint;

CREATE OR REPLACE VIEW attempts AS
SELECT * FROM closed_attempts
UNION ALL
SELECT id, executor_id, job_id, stage, index, started_at, NULL, NULL, NULL, NULL, definition_number, NULL, NULL
FROM open_attempts;

ALTER TABLE tokens
    DROP CONSTRAINT tokens_role_check,
    ADD CHECK (role IN ('admin', 'operator', 'client', 'reader', 'viewer', 'executor'));
