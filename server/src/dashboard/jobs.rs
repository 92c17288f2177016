//! The pages of jobs and attempts.

use axum::{Router, http::HeaderMap, response::Response, routing::get};
use serde_json::{Value, json};
use slackwater_model::{Attempt, AttemptId, Duration, Job, JobId, JobState, Problem, TaskState, limits};
use slackwater_planner::RetryTerms;
use slackwater_records::StageDefinition;
use slackwater_store::{EventFilter, JobFilter, Listing, TaskCursor, TaskFilter};
use slackwater_web::{AttemptPage, DefinitionPage, Dialog, FailedTask, JobPage, JobsPage, Log, job_label};

use super::{action, attachment, show, visit::Visit};
use crate::{
    api::spec_response,
    app::App,
    auth::{Caller, Permission},
    error::Result,
    http::extract::{Path, range_request},
    use_cases::{Mode, Release, SpecChoice},
};

const FAILURES_WITH_LOGS: u32 = 5;
const TASKS: u32 = 25;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/jobs", get(jobs))
        .route("/jobs/{id}", get(job))
        .route("/jobs/{id}/definition", get(definition))
        .route("/jobs/{id}/spec", get(download_spec))
        .route("/jobs/{id}/result", get(download))
        .route("/attempts/{id}", get(attempt))
        .route("/attempts/{id}/output", get(download_failed_output))
        .route("/jobs/{id}/change", action(change))
        .route("/jobs/{id}/close", action(close))
        .route("/jobs/{id}/cancel", action(cancel))
        .route("/jobs/{id}/retry", action(retry))
        .route("/jobs/{id}/release", action(release))
        .route("/jobs/{id}/call-off", action(call_off))
        .route("/jobs/{id}/extend", action(extend))
}

async fn jobs(visit: Visit) -> Result<Response> {
    let name = visit.parameter::<String>("name")?.map(|name| name.trim().to_owned());
    let (label, owner) = (visit.parameter("label")?, visit.parameter("owner")?);
    let filter = JobFilter { state: visit.parameter("state")?, name, known_as: None, label, owner };
    let mut jobs = visit.app.jobs(&visit.user, &filter, visit.listing()?).await?;
    if jobs.items.is_empty() && filter.name.is_some() {
        let by_id = JobFilter { known_as: filter.name, name: None, ..filter };
        jobs = visit.app.jobs(&visit.user, &by_id, visit.listing()?).await?;
    }
    show(&JobsPage { jobs, groups: visit.group_names().await?, frame: visit.frame })
}

async fn job(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let (app, user) = (&visit.app, &visit.user);
    let job = app.job(user, id, None).await?;
    let has_failed = visit.frame.here.get("state") == JobPage::HAS_FAILED;
    let state = if has_failed { None } else { visit.parameter("state")? };
    let filter = TaskFilter { stage: visit.parameter("stage")?, state, has_failed };
    let (definitions, datasets) = (definitions(&visit, id).await?, app.datasets_of_job(user, id).await?);
    show(&JobPage {
        can_be_retried: user.may(Permission::Use) && app.can_retry(&job, &definitions, &datasets).await?,
        definitions,
        datasets,
        usage: app.job_usage(user, id).await?,
        failures: failures(&visit, &job).await?,
        tasks: app
            .tasks(user, id, &filter, Listing { limit: TASKS, ..visit.listing::<TaskCursor>()? })
            .await?,
        events: visit
            .recent_events(&job.group, EventFilter { job: Some(id), ..EventFilter::default() })
            .await?,
        job,
        frame: visit.frame,
    })
}

async fn definitions(Visit { app, user, .. }: &Visit, id: JobId) -> Result<Vec<StageDefinition>> {
    if user.may(Permission::Read) { app.stage_definitions(user, id).await } else { Ok(Vec::new()) }
}

/// Those that have failed for good come first.
async fn failures(visit: &Visit, job: &Job) -> Result<Vec<FailedTask>> {
    let mut failures: Vec<FailedTask> = Vec::new();
    for state in [Some(TaskState::Failed), None] {
        if (job.state == JobState::Succeeded && !job.is_partial)
            || failures.len() == FAILURES_WITH_LOGS as usize
        {
            break;
        }
        let filter = TaskFilter { stage: None, state, has_failed: true };
        let mut tasks =
            visit.app.tasks(&visit.user, job.id, &filter, Listing::first(FAILURES_WITH_LOGS)).await?.items;
        tasks.retain(|task| {
            failures.iter().all(|it| (&it.task.stage, it.task.index) != (&task.stage, task.index))
        });
        for task in tasks.into_iter().take(FAILURES_WITH_LOGS as usize - failures.len()) {
            if let Some(attempt) =
                task.attempts.iter().rfind(|attempt| attempt.error.is_some()).or(task.attempts.last())
            {
                failures.push(FailedTask { log: log(visit, attempt).await?, task });
            }
        }
    }
    Ok(failures)
}

async fn log(Visit { app, user, .. }: &Visit, attempt: &Attempt) -> Result<Log> {
    if !user.may(Permission::Read) {
        return Ok(Log::forbidden());
    }
    Ok(Log::of(
        attempt,
        app.attempt_log(&Caller::User(user.clone()), attempt.id, 0, Duration::ZERO).await?.text,
    ))
}

async fn attempt(Path(id): Path<AttemptId>, visit: Visit) -> Result<Response> {
    let (app, user) = (&visit.app, &visit.user);
    let attempt = app.attempt(&Caller::User(user.clone()), id).await?;
    let job = app.job(user, attempt.job, None).await?;
    let position = job.stages.iter().position(|stage| stage.name == attempt.stage).unwrap_or_default();
    let filter = TaskFilter { stage: Some(attempt.stage.clone()), ..TaskFilter::default() };
    let listing = Listing { after: TaskCursor::before(position as u32, attempt.index), ..Listing::first(1) };
    let task = app.tasks(user, job.id, &filter, listing).await?.items.pop();
    let executor = match app.executor(user, attempt.executor).await {
        // History keeps an executor for less long than a job with data.
        Err(error) if error.0.status == 404 => None,
        found => Some(found?),
    };
    show(&AttemptPage {
        task: task.ok_or_else(|| Problem::not_found("attempt", id))?,
        definition: definitions(&visit, job.id).await?.into_iter().nth(position),
        log: log(&visit, &attempt).await?,
        executor,
        attempt,
        job,
        frame: visit.frame,
    })
}

pub(super) fn spec_choice(visit: &Visit, most_items: usize) -> Result<SpecChoice> {
    Ok(SpecChoice { number: visit.parameter("definition")?.unwrap_or(0), most_items })
}

async fn definition(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let choice = spec_choice(&visit, DefinitionPage::ITEMS)?;
    let spec = visit.app.job_spec(&visit.user, id, choice, limits::FORM_BYTES).await?;
    let job = visit.app.job(&visit.user, id, None).await?;
    show(&DefinitionPage { job, number: choice.number, spec, frame: visit.frame })
}

async fn download_spec(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let text = visit.app.job_spec_text(&visit.user, id, spec_choice(&visit, usize::MAX)?).await?;
    let job = visit.app.job(&visit.user, id, None).await?;
    Ok(attachment(&format!("{}.json", job_label(&id, &job.name)), spec_response(text)))
}

async fn download(Path(id): Path<JobId>, headers: HeaderMap, visit: Visit) -> Result<Response> {
    let (stage, takes_any_part) =
        (visit.parameter::<String>("stage")?, visit.parameter("partial")?.unwrap_or(false));
    let result = visit
        .app
        .read_result(&visit.user, id, stage.as_deref(), takes_any_part, &range_request(&headers))
        .await?;
    let (job, mark) =
        (visit.app.job(&visit.user, id, None).await?, if result.is_partial { "partial" } else { "" });
    Ok(attachment(&format!("{} {} {mark}", job_label(&id, &job.name), stage.unwrap_or_default()), result))
}

async fn download_failed_output(Path(id): Path<AttemptId>, visit: Visit) -> Result<Response> {
    Ok(attachment(&format!("failed {id}"), visit.app.failed_output(&visit.user, id).await?))
}

async fn find(Visit { app, user, .. }: &Visit, id: JobId) -> Result<Job> {
    user.require(Permission::Use)?;
    app.job(user, id, None).await
}

async fn close(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let (job, name) = (find(&visit, id).await?, visit.frame.here.get("stage"));
    let stage =
        job.stages.iter().find(|stage| stage.name == name && stage.is_open && job.finished_at.is_none());
    let stage = stage.ok_or_else(|| Problem::conflict("stage_closed", "This stage is not open."))?;
    let last = json!({ "stage": name, "first_index": stage.tasks.total, "close": true });
    visit
        .confirm(Dialog::close_stage(&visit.frame, &job, stage), |_| {
            visit.app.add_items(&visit.user, id, last)
        })
        .await
}

async fn cancel(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let cancel = |mode| visit.app.cancel_job(&visit.user, id, Duration::ZERO, mode);
    let (job, forecast) = cancel(Mode::DryRun).await?.into_parts();
    if job.state != JobState::Running && visit.posted.is_none() {
        return Err(Problem::conflict("job_ended", "This job has already ended.").into());
    }
    visit.confirm(Dialog::cancel_job(&visit.frame, &job, &forecast), |_| cancel(visit.consent())).await
}

async fn retry(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let retry = |changes, mode| visit.app.retry_job(&visit.user, id, RetryTerms::default(), changes, mode);
    let (job, forecast) = retry(Value::Null, Mode::DryRun).await?.into_parts();
    visit.confirm(Dialog::retry_job(&visit.frame, &job, &forecast), |body| retry(body, visit.consent())).await
}

async fn change(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let dialog = Dialog::change_job(&visit.frame, &find(&visit, id).await?);
    visit.confirm(dialog, |body| visit.app.patch_job(&visit.user, id, body)).await
}

async fn release(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let release =
        |force, mode| visit.app.release_job_data(&visit.user, id, None, Release { force, wait: None, mode });
    let (_, forecast) = release(false, Mode::DryRun).await?.into_parts();
    let (_, forced) = release(true, Mode::DryRun).await?.into_parts();
    let dialog = Dialog::release_job_data(&visit.frame, &find(&visit, id).await?, &forecast, &forced);
    visit.confirm(dialog, |body: Value| release(body["force"] == true, visit.consent())).await
}

async fn call_off(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let dialog = Dialog::call_off_job_release(&visit.frame, &find(&visit, id).await?);
    visit.confirm(dialog, |_| visit.app.call_off_job_release(&visit.user, id)).await
}

async fn extend(Path(id): Path<JobId>, visit: Visit) -> Result<Response> {
    let dialog = Dialog::extend_job_data(&visit.frame, &find(&visit, id).await?);
    visit.confirm(dialog, |body| visit.app.patch_job_data(&visit.user, id, body)).await
}
