-- An open stage may begin with no task.
ALTER TABLE stages
    DROP CONSTRAINT stages_total_check,
    ADD is_open boolean NOT NULL DEFAULT false,
    ADD news_at timestamptz,
    ADD refilled_at timestamptz;

ALTER TABLE datasets
    DROP CONSTRAINT datasets_total_check,
    ADD is_open boolean NOT NULL DEFAULT false;

-- A row stands for this many partitions from its index on, so that a result that is freed as it comes has few.
ALTER TABLE released_partitions ADD count integer NOT NULL DEFAULT 1;
