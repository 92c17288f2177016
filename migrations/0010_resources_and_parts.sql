ALTER TABLE executors
    ADD COLUMN pool text,
    ADD COLUMN resources jsonb,
    -- What its open attempts take together, if any of them has resources.
    ADD COLUMN used jsonb;

-- A copy of the definition's, so that reading a job need not parse that.
ALTER TABLE stages ADD COLUMN resources jsonb;

ALTER TABLE closed_attempts
    ADD COLUMN peak_memory_bytes bigint,
    ADD COLUMN cpu_ms bigint;

CREATE OR REPLACE VIEW attempts AS
SELECT * FROM closed_attempts
UNION ALL
SELECT id, executor_id, job_id, stage, index, started_at, NULL, NULL, NULL, NULL, definition_number, NULL, NULL,
       NULL, NULL
FROM open_attempts;

ALTER TABLE datasets
    ADD COLUMN parts integer,
    ADD COLUMN part_bytes bigint NOT NULL DEFAULT 0;

-- Where the parts of a partition are among its bytes.
ALTER TABLE copies ADD COLUMN parts jsonb;
ALTER TABLE pieces ADD COLUMN parts jsonb;
