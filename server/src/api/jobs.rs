//! Routes for jobs, tasks and attempts.

use axum::{
    Json,
    extract::State,
    http::{HeaderMap, StatusCode, header},
    response::{IntoResponse, Response},
};
use serde::Deserialize;
use slackwater_model::{
    Attempt, AttemptId, Duration, Job, JobId, JobPatch, JobSpec, JobState, JobUsage, NewItems, Page,
    RetryChanges, Task, TaskState,
};
use slackwater_planner::RetryTerms;
use slackwater_store::{JobFilter, TaskFilter};
use utoipa::IntoParams;
use utoipa_axum::{router::OpenApiRouter, routes};

use super::reads::Binary;
use crate::{
    app::App,
    auth::{Caller, Permission, User},
    error::Result,
    http::{
        body::Body,
        extract::{Filtered, Paging, Path, Query, header_text, known_word},
    },
    use_cases::{LogText, Mode, Outcome, SpecChoice, SpecText},
};

pub(super) fn routes() -> OpenApiRouter<App> {
    OpenApiRouter::new()
        .routes(routes!(submit_job, list_jobs))
        .routes(routes!(get_job, patch_job))
        .routes(routes!(get_job_spec))
        .routes(routes!(get_job_usage))
        .routes(routes!(add_items))
        .routes(routes!(cancel_job))
        .routes(routes!(retry_job))
        .routes(routes!(list_tasks))
        .routes(routes!(get_attempt))
        .routes(routes!(get_attempt_log))
        .routes(routes!(read_attempt_output))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Filter {
    group: Option<String>,
    #[serde(default, deserialize_with = "known_word")]
    state: Option<JobState>,
    /// Those whose name contains this, in any letter case.
    name: Option<String>,
    /// Those with this very name, or whose id begins or ends with these four or more characters.
    known_as: Option<String>,
    /// Those with this label, as `name=value`, or as a name alone for any value.
    label: Option<String>,
    /// Those with this `submitted_by`.
    owner: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SubmitQuery {
    /// The `PATH` of each stage whose `env` has none. It does not make a job another for its `Idempotency-Key`.
    path: Option<String>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct SpecQuery {
    /// As it was after so many changes by retries, and not as it was submitted.
    #[serde(default)]
    definition: u32,
    /// Leave out each stage's items beyond so many.
    max_items: Option<u32>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct Wait {
    /// Wait this long for the job to end, but at most a minute.
    wait: Option<Duration>,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct TaskQuery {
    stage: Option<String>,
    #[serde(default, deserialize_with = "known_word")]
    state: Option<TaskState>,
    /// Only those with a failed attempt that have not succeeded since, whatever their state.
    #[serde(default)]
    has_failed: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
struct Grace {
    /// Start no more tasks, and give the running ones this long to finish.
    grace: Option<Duration>,
    /// Change nothing, and answer with a `forecast` of what it would do.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct RetryQuery {
    /// If the job still runs, retry the tasks that have failed so far.
    #[serde(default)]
    while_running: bool,
    /// Also run the tasks whose results were released one by one.
    #[serde(default)]
    remake_released: bool,
    /// Change nothing, and answer with a `forecast` of what it would do.
    #[serde(default)]
    dry_run: bool,
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
struct LogQuery {
    /// Leave out this many bytes. To follow a log, give the `Slackwater-Next-Offset` of the answer before.
    #[serde(default)]
    offset: u64,
    /// Wait this long for there to be any more, but at most a minute.
    wait: Option<Duration>,
}

/// Submit a job
#[utoipa::path(post, path = "/jobs", tag = "jobs", request_body = JobSpec,
    params(SubmitQuery, ("Idempotency-Key" = Option<String>, Header, nullable = false,
        description = "Submitting the same job to the same group with the same key returns the first one."),
        ("traceparent" = Option<String>, Header, nullable = false,
        description = "A W3C trace context, which its tasks get as `TRACEPARENT`. A malformed one is ignored.")),
    responses((status = 201, description = "The job.", body = Job)))]
async fn submit_job(
    State(app): State<App>,
    user: User,
    Query(SubmitQuery { path }): Query<SubmitQuery>,
    headers: HeaderMap,
    body: Body,
) -> Result<(StatusCode, Json<Job>)> {
    // Before the body is read, since it may be large.
    user.require(Permission::Use)?;
    let key = header_text(&headers, "idempotency-key");
    let mut job = body.job(key.is_some()).await?;
    path.as_deref().map(|path| job.set_default_path(path)).transpose()?;
    Ok((StatusCode::CREATED, Json(app.submit(&user, job, key, header_text(&headers, "traceparent")).await?)))
}

/// List jobs, newest first
#[utoipa::path(get, path = "/jobs", tag = "jobs", params(Filter, Paging),
    responses((status = 200, description = "A page of jobs.", body = Page<Job>)))]
async fn list_jobs(
    State(app): State<App>,
    user: User,
    Filtered(Filter { group, state, name, known_as, label, owner }, paging): Filtered<Filter>,
) -> Result<Json<Page<Job>>> {
    app.jobs(&user, &JobFilter { state, name, known_as, label, owner }, paging.listing(group)?)
        .await
        .map(Json)
}

/// Read a job, or wait for its end
#[utoipa::path(get, path = "/jobs/{id}", tag = "jobs", params(Wait),
    responses((status = 200, description = "The job, which may still be running.", body = Job)))]
async fn get_job(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    Query(query): Query<Wait>,
) -> Result<Json<Job>> {
    app.job(&user, id, query.wait).await.map(Json)
}

/// Change a running job's priority or `max_running`
#[utoipa::path(patch, path = "/jobs/{id}", tag = "jobs", request_body = JobPatch,
    responses((status = 200, description = "The job.", body = Job)))]
async fn patch_job(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    body: Body,
) -> Result<Json<Job>> {
    app.patch_job(&user, id, body.tree().await?).await.map(Json)
}

/// Cancel a job
///
/// Fails with 409 if it has succeeded or failed. What it had finished stays until released or expired.
#[utoipa::path(post, path = "/jobs/{id}/cancel", tag = "jobs", params(Grace),
    responses((status = 200, description = "The job: cancelled, or running until its grace is over.", body = Job)))]
async fn cancel_job(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    Query(Grace { grace, dry_run }): Query<Grace>,
) -> Result<Json<Outcome<Job>>> {
    app.cancel_job(&user, id, grace.unwrap_or_default(), Mode::of(dry_run)).await.map(Json)
}

/// Run again what failed, never ran or has lost its output
///
/// Finished tasks whose output is still there, or no longer needed, do not run again. A body changes the job for
/// the tasks that are left, even while it runs.
#[utoipa::path(post, path = "/jobs/{id}/retry", tag = "jobs", params(RetryQuery), request_body = Option<RetryChanges>,
    responses((status = 200, description = "The job, running again unless this was a dry run.", body = Job)))]
async fn retry_job(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    Query(RetryQuery { while_running, remake_released, dry_run }): Query<RetryQuery>,
    body: Body,
) -> Result<Json<Outcome<Job>>> {
    let terms = RetryTerms { while_running, remake_released, ..RetryTerms::default() };
    app.retry_job(&user, id, terms, body.optional_tree().await?, Mode::of(dry_run)).await.map(Json)
}

/// Add items to an open stage, or close it
///
/// A repeat changes nothing. A gap before `first_index`, or an item other than the one given before, fails with 409.
#[utoipa::path(post, path = "/jobs/{id}/items", tag = "jobs", request_body = NewItems,
    responses((status = 200, description = "The job, which has these items.", body = Job)))]
async fn add_items(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    body: Body,
) -> Result<Json<Job>> {
    app.add_items(&user, id, body.tree().await?).await.map(Json)
}

/// Read a job's whole definition
///
/// It can be changed and submitted again. What has its default value is left out. The values of an `env` are
/// hidden from a token that may not submit.
#[utoipa::path(get, path = "/jobs/{id}/spec", tag = "jobs", params(SpecQuery),
    responses((status = 200, description = "The job as written, with all of its items.", body = JobSpec)))]
async fn get_job_spec(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    Query(query): Query<SpecQuery>,
) -> Result<Response> {
    let choice =
        SpecChoice { number: query.definition, most_items: query.max_items.unwrap_or(u32::MAX) as usize };
    Ok(spec_response(app.job_spec_text(&user, id, choice).await?))
}

/// Read what a job's attempts have used
///
/// For each stage, the spread of their peak memory and their processor time.
#[utoipa::path(get, path = "/jobs/{id}/usage", tag = "jobs",
    responses((status = 200, description = "By stage.", body = JobUsage)))]
async fn get_job_usage(State(app): State<App>, user: User, Path(id): Path<JobId>) -> Result<Json<JobUsage>> {
    app.job_usage(&user, id).await.map(Json)
}

pub fn spec_response(text: SpecText) -> Response {
    ([(header::CONTENT_TYPE, "application/json")], axum::body::Body::from_stream(text)).into_response()
}

/// List a job's tasks in order, with their attempts
#[utoipa::path(get, path = "/jobs/{id}/tasks", tag = "jobs", params(TaskQuery, Paging),
    responses((status = 200, description = "A page of tasks.", body = Page<Task>)))]
async fn list_tasks(
    State(app): State<App>,
    user: User,
    Path(id): Path<JobId>,
    Filtered(TaskQuery { stage, state, has_failed }, paging): Filtered<TaskQuery>,
) -> Result<Json<Page<Task>>> {
    app.tasks(&user, id, &TaskFilter { stage, state, has_failed }, paging.listing(None)?).await.map(Json)
}

/// Read an attempt, and whether it is still open
#[utoipa::path(get, path = "/attempts/{id}", tag = "jobs",
    responses((status = 200, description = "The attempt.", body = Attempt)))]
async fn get_attempt(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<AttemptId>,
) -> Result<Json<Attempt>> {
    app.attempt(&caller, id).await.map(Json)
}

/// Read or follow an attempt's standard error
///
/// Its executor serves it while it runs. Of a long one the start and the end are kept, with a line between them.
#[utoipa::path(get, path = "/attempts/{id}/log", tag = "jobs", params(LogQuery),
    responses((status = 200, description = "The text from `offset` on.", body = String, content_type = "text/plain",
        headers(
            ("Slackwater-Next-Offset" = u64, description = "The `offset` at which to go on."),
            ("Slackwater-Log-Complete" = bool, description = "Whether nothing more will come.")))))]
async fn get_attempt_log(
    State(app): State<App>,
    caller: Caller,
    Path(id): Path<AttemptId>,
    Query(LogQuery { offset, wait }): Query<LogQuery>,
) -> Result<Response> {
    let LogText { text, next_offset, is_complete } =
        app.attempt_log(&caller, id, offset, wait.unwrap_or_default()).await?;
    let headers = [
        ("slackwater-next-offset", next_offset.to_string()),
        ("slackwater-log-complete", is_complete.to_string()),
    ];
    Ok((headers, text.unwrap_or_default()).into_response())
}

/// Read a failed attempt's standard output
///
/// The first 64 KiB are kept. The attempt's `failed_output_bytes` is the length of the whole.
#[utoipa::path(get, path = "/attempts/{id}/output", tag = "jobs",
    responses((status = 200, description = "The bytes, or none.", body = Binary, content_type = "application/octet-stream")))]
async fn read_attempt_output(
    State(app): State<App>,
    user: User,
    Path(id): Path<AttemptId>,
) -> Result<Vec<u8>> {
    app.failed_output(&user, id).await
}
