-- Postgres may pick this index to find one copy. Without the whole key in it, each such lookup went through all of the
-- dataset's copies on that executor.
DROP INDEX copies_by_executor;
CREATE INDEX copies_by_executor ON copies (executor_id, dataset_id, index);
