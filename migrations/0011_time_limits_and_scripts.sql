ALTER TABLE executors
    -- The launcher that started it, if that is a script.
    ADD COLUMN script jsonb,
    -- Its time limit, if it has one.
    ADD COLUMN life jsonb,
    ADD CHECK ((launcher = 'script') = (script IS NOT NULL));
