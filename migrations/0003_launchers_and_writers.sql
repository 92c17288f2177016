ALTER TABLE executors
    ADD launcher text NOT NULL DEFAULT 'external',
    -- A list of words.
    ADD capabilities jsonb NOT NULL DEFAULT '[]';

UPDATE executors SET
    launcher = CASE WHEN namespace IS NOT NULL THEN 'kubernetes' WHEN launched_by IS NOT NULL THEN 'local' ELSE 'external' END,
    capabilities = CASE WHEN can_copy THEN '["copy"]' ELSE '[]' END::jsonb;

ALTER TABLE executors
    DROP can_copy,
    ADD CHECK ((launcher = 'external') = (launched_by IS NULL)),
    ADD CHECK ((launcher = 'kubernetes') = (namespace IS NOT NULL));

ALTER TABLE leftovers RENAME TO jobs_to_prune;
ALTER INDEX leftovers_by_due RENAME TO jobs_to_prune_by_due;

-- The server to which others pass the group's requests, and when it last wrote.
ALTER TABLE groups ADD writer uuid, ADD writer_seen_at timestamptz;
ALTER TABLE replicas ADD peer_url text;

-- One statement closes a task's attempt and opens its next, in no set order.
ALTER TABLE open_attempts
    DROP CONSTRAINT open_attempts_job_id_stage_index_key,
    ADD UNIQUE (job_id, stage, index) DEFERRABLE;

-- Saving a dataset goes by this, so that another group's id is a clash and not an update.
CREATE UNIQUE INDEX datasets_of_group ON datasets (id, group_id);
