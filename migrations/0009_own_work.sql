-- What an executor has last said of work that is no attempt.
ALTER TABLE executors ADD COLUMN own_work jsonb;
