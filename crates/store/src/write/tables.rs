//! Which field of a record goes to which column.

use slackwater_model::Resources;
use slackwater_records::*;
use sqlx::types::Json;

use super::{
    column,
    statement::{Rows, Statement},
};

/// Everything but the copies and pieces, which may need more statements.
pub(super) fn save(statement: &mut Statement, changes: &Changes) -> sqlx::Result<()> {
    executors(statement, changes);
    jobs(statement, &changes.jobs);
    stages(statement, changes)?;
    tasks(statement, &changes.tasks);
    attempts(statement, changes);
    late_reports(statement, &changes.late_reports);
    datasets(statement, &changes.datasets);
    released_partitions(statement, &changes.released_partitions);
    holds(statement, changes);
    objects(statement, &changes.objects);
    events(statement, &changes.events);
    samples(statement, &changes.samples);
    Ok(())
}

/// The keys to delete, and the rows to write.
fn split<K, V>(changes: &[(K, Option<V>)]) -> (Vec<&K>, Vec<(&K, &V)>) {
    let deleted = changes.iter().filter(|(_, row)| row.is_none()).map(|(key, _)| key);
    (deleted.collect(), changes.iter().filter_map(|(key, row)| Some((key, row.as_ref()?))).collect())
}

fn if_any(resources: &Resources) -> Option<Json<&Resources>> {
    (!resources.is_empty()).then_some(Json(resources))
}

fn executors(statement: &mut Statement, changes: &Changes) {
    let activity = (statement.rows("executors", &changes.executors).key("id", |row| row.id))
        .column("disk_free_bytes", |row| row.disk_free_bytes.map(u64::cast_signed))
        .column("seq", |row| row.seq.cast_signed())
        .column("heartbeat_at", |row| row.heartbeat_at)
        .column("last_busy_at", |row| row.last_busy_at)
        .column("running", |row| row.usage.running.cast_signed())
        .column("used", |row| row.usage.used.as_ref().map(Json))
        .column("partitions", |row| row.usage.partitions.cast_signed())
        .column("bytes", |row| row.usage.bytes.cast_signed());
    if changes.is_only_activity {
        return activity.update();
    }
    activity
        .of_group()
        .fixed("launcher", |row| row.launcher)
        .fixed("launched_by", |row| row.launched_by)
        .fixed("launcher_version", |row| row.launcher_version)
        .fixed("namespace", |row| &row.namespace)
        .fixed("script", |row| row.script.as_deref().map(Json))
        .fixed("pool", |row| &row.pool)
        .fixed("registered_with", |row| row.registered_with)
        .fixed("created_at", |row| row.created_at)
        .column("name", |row| &row.name)
        .column("host", |row| &row.host)
        .column("state", |row| row.state)
        .column("slots", |row| row.slots.cast_signed())
        .column("resources", |row| if_any(&row.resources))
        .column("data_url", |row| &row.data_url)
        .column("fingerprint", |row| row.fingerprint)
        .column("capabilities", |row| Json(&row.capabilities))
        .column("heartbeat_timeout_ms", |row| row.heartbeat_timeout.as_millis().cast_signed())
        .column("inventory_wanted", |row| row.inventory_wanted)
        .column("has_worked", |row| row.has_worked)
        .column("deadline", |row| row.deadline)
        .column("life", |row| row.life.map(Json))
        .column("drain_cause", |row| row.drain_cause)
        .column("gone_reason", |row| row.gone_reason)
        .column("gone_at", |row| row.gone_at)
        .column("explanation", |row| &row.explanation)
        .column("copy_paused_until", |row| row.copy_paused_until)
        .column("launcher_note", |row| &row.launcher_note)
        .column("own_work", |row| row.own_work.as_ref().map(Json))
        .column("health", |row| Json(&row.health))
        .column("problem", |row| row.health.problem().map(|(problem, _)| problem))
        .column("problem_since", |row| row.health.problem().map(|(_, since)| since))
        .upsert();
}

fn jobs(statement: &mut Statement, rows: &[JobRecord]) {
    (statement.rows("jobs", rows).of_group())
        .key("id", |row| row.id)
        .fixed("name", |row| &row.name)
        .fixed("submitted_by", |row| &row.submitted.by)
        .fixed("submitted_priority", |row| row.submitted.priority)
        .fixed("submitted_max_running", |row| row.submitted.max_running.map(u32::cast_signed))
        .fixed("labels", |row| Json(&row.submitted.labels))
        .fixed("trace", |row| row.submitted.trace.map(Json))
        .column("priority", |row| row.priority)
        .column("max_running", |row| row.max_running.map(u32::cast_signed))
        .fixed("on_failure", |row| row.on_failure)
        .fixed("result_ttl", |row| row.result_ttl)
        .fixed("idempotency_key", |row| &row.idempotency_key)
        .fixed("fingerprint", |row| row.fingerprint)
        .fixed("created_at", |row| row.created_at)
        .column("state", |row| row.state)
        .column("error", |row| &row.error)
        .column("finished_at", |row| row.finished_at)
        .column("short_of_disk_since", |row| row.short_of_disk_since)
        .column("retried_at", |row| row.retried_at)
        .column("cancel_at", |row| row.cancel_at)
        .upsert();
}

fn stages(statement: &mut Statement, changes: &Changes) -> sqlx::Result<()> {
    for (rows, are_new) in [(&changes.new_stages, true), (&changes.redefined_stages, false)] {
        let rows = rows.iter().map(|row| Ok((row, serde_json::to_string(&row.definition)?)));
        let rows = rows
            .collect::<serde_json::Result<Vec<_>>>()
            .map_err(|error| sqlx::Error::Encode(error.into()))?;
        let rows = (statement.rows("stages", &rows))
            .key("job_id", |(row, _)| row.job)
            .key("position", |(row, _)| row.position.cast_signed())
            .fixed("name", |(row, _)| &row.definition.name)
            .fixed("dataset_id", |(row, _)| &row.definition.dataset)
            .fixed("items_from", |(row, _)| row.definition.items_from.map(u32::cast_signed))
            .column("definition_number", |(row, _)| row.definition.number.cast_signed())
            .column("resources", |(row, _)| if_any(&row.definition.resources))
            .json_text("definition", |(_, definition)| definition);
        let rows = with_progress(rows, |(row, _)| &row.progress);
        if are_new { rows.insert() } else { rows.update() }
    }

    let changed = (statement.rows("stages", &changes.stages))
        .key("job_id", |(job, _, _)| job)
        .key("position", |(_, position, _)| position.cast_signed());
    with_progress(changed, |(_, _, progress)| progress).update();
    Ok(())
}

fn with_progress<'s, 'r, Row>(
    rows: Rows<'s, 'r, Row>,
    of: impl Fn(&'r Row) -> &'r StageProgress,
) -> Rows<'s, 'r, Row> {
    rows.column("total", |row| of(row).total.cast_signed())
        .column("cursor", |row| of(row).cursor.cast_signed())
        .column("running", |row| of(row).running.cast_signed())
        .column("succeeded", |row| of(row).succeeded.cast_signed())
        .column("failed", |row| of(row).failed.cast_signed())
        .column("skipped", |row| of(row).skipped.cast_signed())
        .column("is_blocked", |row| of(row).is_blocked)
        .column("last_started_at", |row| of(row).last_started_at)
        .column("ready_at", |row| of(row).ready_at)
        .column("started_at", |row| of(row).started_at)
        .column("finished_at", |row| of(row).finished_at)
        .column("wait", |row| of(row).wait.map(Json))
        .column("is_open", |row| of(row).is_open)
        .column("news_at", |row| of(row).news_at)
        .column("refilled_at", |row| of(row).refilled_at)
        .column("gaps_read", |row| of(row).gaps_read.cast_signed())
        .column("is_partial", |row| of(row).is_partial)
}

fn with_task<'s, 'r, Row>(rows: Rows<'s, 'r, Row>, of: impl Fn(&'r Row) -> TaskKey) -> Rows<'s, 'r, Row> {
    rows.key("job_id", |row| of(row).job)
        .key("stage", |row| of(row).stage.cast_signed())
        .key("index", |row| of(row).index.cast_signed())
}

fn tasks(statement: &mut Statement, changes: &[(TaskKey, Option<TaskRecord>)]) {
    let (deleted, written) = split(changes);
    with_task(statement.rows("tasks", &deleted), |key| **key).delete();
    with_task(statement.rows("tasks", &written), |(key, _)| **key)
        .column("record", |(_, record)| Json(record))
        .upsert();
}

/// Open ones are in a small table, and closed ones are history.
fn attempts(statement: &mut Statement, Changes { closed, opened, postponed, .. }: &Changes) {
    statement.rows("open_attempts", closed).key("id", |row| row.attempt.id).delete();
    with_task(statement.rows("closed_attempts", closed), |row| row.attempt.task)
        .now("finished_at")
        .fixed("id", |row| row.attempt.id)
        .fixed("executor_id", |row| row.attempt.executor)
        .fixed("started_at", |row| row.attempt.started_at)
        .fixed("outcome", |row| row.outcome)
        .fixed("error", |row| &row.error)
        .fixed("log", |row| &row.log)
        .fixed("definition_number", |row| row.attempt.definition.cast_signed())
        .fixed("output", |row| row.output.as_ref().map(|(start, _)| start))
        .fixed("output_bytes", |row| row.output.as_ref().map(|(_, bytes)| bytes.cast_signed()))
        .fixed("peak_memory_bytes", |row| row.peak_memory_bytes.map(u64::cast_signed))
        .fixed("cpu_ms", |row| row.cpu_ms.map(u64::cast_signed))
        .insert();
    with_task(statement.rows("open_attempts", opened), |row| row.task)
        .now("started_at")
        .now("charged_from")
        .fixed("id", |row| row.id)
        .fixed("executor_id", |row| row.executor)
        .fixed("definition_number", |row| row.definition.cast_signed())
        .fixed("failures", |row| row.tries.failures.cast_signed())
        .fixed("interruptions", |row| row.tries.interruptions.cast_signed())
        .fixed("failed_on", |row| Some(Json(row.tries.failed_on)).filter(|it| !it.is_empty()))
        .insert();
    statement
        .rows("open_attempts", postponed)
        .key("id", |row| row.id)
        .column("charged_from", |row| row.charged_from)
        .update();
}

/// Only the attempt's own executor counts, and only its first report.
fn late_reports(statement: &mut Statement, rows: &[LateReport]) {
    if rows.is_empty() {
        return;
    }
    let ids = statement.bind(column(rows, |row| row.attempt));
    let executors = statement.bind(column(rows, |row| row.executor));
    let errors = statement.bind(column(rows, |row| &row.error));
    let logs = statement.bind(column(rows, |row| &row.log));
    statement.step(&format!(
        "UPDATE closed_attempts AS target SET log = given.log, error = coalesce(target.error, given.error)
         FROM fence, unnest({ids}, {executors}, {errors}, {logs}) AS given (id, executor_id, error, log)
         WHERE target.id = given.id AND target.executor_id = given.executor_id
           AND target.log IS NULL AND outcome IN ('cancelled', 'timed_out', 'lost')"
    ));
}

fn datasets(statement: &mut Statement, rows: &[DatasetRecord]) {
    // Ids are global. One that another group has just taken fails the whole statement.
    (statement.rows("datasets", rows).key("id", |row| &row.id).keyed_by_group())
        .fixed("job_id", |row| row.job)
        .fixed("stage", |row| &row.stage)
        .fixed("is_intermediate", |row| row.is_intermediate)
        .fixed("parts", |row| row.parts.map(u32::cast_signed))
        .fixed("created_at", |row| row.created_at)
        .column("total", |row| row.total.cast_signed())
        .column("is_open", |row| row.is_open)
        .column("is_partial", |row| row.is_partial)
        .column("state", |row| row.state)
        .column("registered", |row| row.registered.cast_signed())
        .column("released", |row| row.released.cast_signed())
        .column("stored", |row| row.stored.cast_signed())
        .column("bytes", |row| row.bytes.cast_signed())
        .column("part_bytes", |row| row.part_bytes.cast_signed())
        .column("ttl", |row| row.ttl)
        .column("expires_at", |row| row.expires_at)
        .column("release_reason", |row| row.release_reason)
        .column("release_detail", |row| &row.release_detail)
        .column("released_at", |row| row.released_at)
        .upsert();
}

pub(super) fn copies(statement: &mut Statement, changes: &[(CopyKey, Option<CopyRecord>)]) {
    fn with_key<'s, 'r, Row>(
        rows: Rows<'s, 'r, Row>,
        of: impl Fn(&'r Row) -> &'r CopyKey,
    ) -> Rows<'s, 'r, Row> {
        rows.key("dataset_id", |row| &of(row).dataset)
            .key("index", |row| of(row).index.cast_signed())
            .key("executor_id", |row| of(row).executor)
    }
    let (deleted, written) = split(changes);
    with_key(statement.rows("copies", &deleted), |key| key).delete();
    with_key(statement.rows("copies", &written), |(key, _)| key)
        .column("state", |(_, copy)| copy.state)
        .column("version", |(_, copy)| copy.content.version)
        .column("bytes", |(_, copy)| copy.content.bytes.cast_signed())
        .column("sha256", |(_, copy)| copy.content.sha256)
        .column("parts", |(_, copy)| copy.content.parts.map(Json))
        .upsert();
}

fn objects(statement: &mut Statement, changes: &[(ObjectId, Option<ObjectRecord>)]) {
    let (deleted, written) = split(changes);
    statement.rows("objects", &deleted).key("id", |id| **id).delete();
    (statement.rows("objects", &written).of_group())
        .key("id", |(id, _)| **id)
        .fixed("dataset_id", |(_, row)| &row.dataset)
        .column("index", |(_, row)| row.index.cast_signed())
        .fixed("store", |(_, row)| row.store)
        .fixed("source", |(_, row)| row.source)
        .column("state", |(_, row)| row.state)
        .column("bytes", |(_, row)| row.bytes.cast_signed())
        .column("host_id", |(_, row)| row.host)
        .column("lease_ends_at", |(_, row)| row.lease_ends_at)
        .upsert();
}

fn with_partition<'s, 'r, Row>(
    rows: Rows<'s, 'r, Row>,
    of: impl Fn(&'r Row) -> &'r PartitionKey,
) -> Rows<'s, 'r, Row> {
    rows.key("dataset_id", |row| &of(row).0).key("index", |row| of(row).1.cast_signed())
}

pub(super) fn pieces(statement: &mut Statement, changes: &[(PartitionKey, Option<Piece>)]) {
    let (deleted, written) = split(changes);
    with_partition(statement.rows("pieces", &deleted), |key| key).delete();
    with_partition(statement.rows("pieces", &written), |(key, _)| key)
        .column("object_id", |(_, piece)| piece.object)
        .column("first_byte", |(_, piece)| piece.offset.cast_signed())
        .column("version", |(_, piece)| piece.content.version)
        .column("bytes", |(_, piece)| piece.content.bytes.cast_signed())
        .column("sha256", |(_, piece)| piece.content.sha256)
        .column("parts", |(_, piece)| piece.content.parts.map(Json))
        .column("is_confirmed", |(_, piece)| piece.is_confirmed)
        .upsert();
}

fn released_partitions(statement: &mut Statement, changes: &[(PartitionKey, Option<ReleasedRun>)]) {
    let (deleted, written) = split(changes);
    with_partition(statement.rows("released_partitions", &deleted), |key| key).delete();
    with_partition(statement.rows("released_partitions", &written), |(key, _)| key)
        .column("state", |(_, run)| run.state)
        .column("count", |(_, run)| run.count.cast_signed())
        .upsert();
}

fn holds(statement: &mut Statement, changes: &Changes) {
    let (deleted, written) = split(&changes.holds);
    statement.rows("holds", &deleted).key("id", |id| **id).delete();
    (statement.rows("holds", &written))
        .key("id", |(id, _)| **id)
        .fixed("dataset_id", |(_, row)| &row.dataset)
        .fixed("owner", |(_, row)| &row.hold.owner)
        .fixed("is_read", |(_, row)| row.hold.is_read)
        .column("expires_at", |(_, row)| row.hold.expires_at)
        .upsert();
}

fn events(statement: &mut Statement, rows: &[NewEvent]) {
    (statement.rows("events", rows).of_group().now("at"))
        .fixed("kind", |row| row.kind)
        .fixed("actor", |row| &row.actor)
        .fixed("message", |row| &row.message)
        .fixed("executor_id", |row| row.executor)
        .fixed("job_id", |row| row.job)
        .fixed("dataset_id", |row| &row.dataset)
        .insert();
}

/// Each is added to a narrow and to a wide row of the group's history.
fn samples(statement: &mut Statement, rows: &[Sample]) {
    if rows.is_empty() {
        return;
    }
    let rows = statement.bind(Json(rows));
    let widths = statement.bind([NARROW_SAMPLE, WIDE_SAMPLE].map(|width| width.as_millis().cast_signed()));
    statement.step(&format!(
        "INSERT INTO samples AS stored
         SELECT fence.group_id, width, date_bin(width * interval '1 ms', at, 'epoch'), max(load), max(capacity),
                max(bytes), sum(slot_ms), sum(work_ms), sum(launched), sum(removed)
         FROM fence, jsonb_populate_recordset(NULL::samples, {rows}), unnest({widths}) AS width
         GROUP BY 1, 2, 3
         ON CONFLICT (group_id, width_ms, at) DO UPDATE SET
             load = greatest(stored.load, excluded.load), capacity = greatest(stored.capacity, excluded.capacity),
             bytes = greatest(stored.bytes, excluded.bytes),
             slot_ms = stored.slot_ms + excluded.slot_ms, work_ms = stored.work_ms + excluded.work_ms,
             launched = stored.launched + excluded.launched, removed = stored.removed + excluded.removed"
    ));
}

/// A job is older than its attempts, so this statement sees its row.
pub(super) fn usage(statement: &mut Statement, group: &str, UsageSums(sums): &UsageSums) {
    if sums.is_empty() {
        return;
    }
    let (rows, group) = (Vec::from_iter(sums), statement.bind(group));
    let arrays = [
        statement.bind(column(&rows, |(key, _)| key.hour)),
        statement.bind(column(&rows, |(key, _)| &key.pool)),
        statement.bind(column(&rows, |(key, _)| key.job)),
        statement.bind(column(&rows, |(_, sum)| sum.worked)),
        statement.bind(column(&rows, |(_, sum)| sum.paid)),
        statement.bind(column(&rows, |(_, sum)| sum.cost)),
    ];
    statement.step(&format!(
        "INSERT INTO usage AS stored
         SELECT hour, group_id, pool, owner, sha256(convert_to(labels::text, 'UTF8')), labels, {group},
                sum(worked), sum(paid), sum(cost)
         FROM (
             SELECT fence.group_id, given.*, coalesce(submitted_by, '') AS owner, coalesce(labels, '{{}}') AS labels
             FROM fence, unnest({}) AS given (hour, pool, job_id, worked, paid, cost)
             LEFT JOIN LATERAL (SELECT submitted_by, labels FROM jobs WHERE id = job_id LIMIT 1) AS job ON true
         ) AS attributed
         GROUP BY hour, group_id, pool, owner, labels
         ON CONFLICT (hour, group_id, pool, owner, labels_hash) DO UPDATE SET
             worked = stored.worked + excluded.worked, paid = stored.paid + excluded.paid,
             cost = coalesce(stored.cost + excluded.cost, stored.cost, excluded.cost)",
        arrays.join(", ")
    ));
}
