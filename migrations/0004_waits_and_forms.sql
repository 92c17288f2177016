-- What its next task waits for, as far as its own job decides that.
ALTER TABLE stages ADD wait jsonb;

-- The planner corrects this with the group's next transaction.
UPDATE stages SET wait = '{"for": "slot"}' FROM jobs
WHERE jobs.id = job_id AND state = 'running' AND ready_at IS NOT NULL AND stages.finished_at IS NULL
  AND running + succeeded + failed + skipped < total;

-- A later stage of its job reads it.
ALTER TABLE datasets ADD is_intermediate boolean NOT NULL DEFAULT false;

-- The id is made with the job, so another stage of that job can only have it as an input.
UPDATE datasets SET is_intermediate = true FROM stages
WHERE stages.job_id = datasets.job_id AND stages.name <> datasets.stage
  AND strpos(definition::text, '"' || datasets.id || '"') > 0;

CREATE INDEX datasets_by_age ON datasets (created_at, id);

-- The forms that were posted lately, so that posting one again repeats the answer and not the action.
CREATE TABLE posts (
    key bytea PRIMARY KEY,
    at timestamptz NOT NULL DEFAULT slackwater_now(),
    -- The page that it led to; null while it is being carried out.
    address text
);
