ALTER TABLE executors
    -- No foreign key: an executor whose token has no row is one to stop.
    ADD registered_with uuid,
    ADD health jsonb NOT NULL DEFAULT '{}',
    -- What health comes to, for readers. It completes "it …".
    ADD problem text,
    ADD problem_since timestamptz,
    ADD CHECK ((problem IS NULL) = (problem_since IS NULL));

CREATE INDEX executors_by_token ON executors (registered_with) WHERE registered_with IS NOT NULL AND gone_reason IS NULL;

-- The executors on which its task has not succeeded, if there are any.
ALTER TABLE open_attempts ADD failed_on jsonb;
