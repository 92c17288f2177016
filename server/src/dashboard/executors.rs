//! The pages of executors.

use axum::{Router, response::Response, routing::get};
use serde_json::json;
use slackwater_model::{Executor, ExecutorId, Forecast, Problem};
use slackwater_store::{EventFilter, ExecutorFilter};
use slackwater_web::{Dialog, ExecutorPage, ExecutorsPage};

use super::{
    action, show,
    visit::{ROWS, Visit},
};
use crate::{
    app::App,
    error::Result,
    http::extract::Path,
    use_cases::{Mode, Outcome},
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/executors", get(executors))
        .route("/executors/{id}", get(executor))
        .route("/executors/{id}/drain", action(drain))
        .route("/executors/{id}/call-off", action(call_off))
        .route("/executors/{id}/stop", action(stop))
}

async fn executors(visit: Visit) -> Result<Response> {
    let states = visit.parameter("state")?.map_or(ExecutorFilter::not_gone().states, |state| vec![state]);
    let (host, dataset) = (visit.parameter("host")?, visit.parameter("dataset")?);
    let filter = ExecutorFilter { ids: Vec::new(), states, host, dataset };
    let executors = visit.app.executors(&visit.user, &filter, visit.listing()?).await?;
    show(&ExecutorsPage { executors, groups: visit.group_names().await?, frame: visit.frame })
}

async fn executor(Path(id): Path<ExecutorId>, visit: Visit) -> Result<Response> {
    let (executor, tasks, shares) = visit.app.executor_with_work(&visit.user, id, ROWS).await?;
    let events = visit
        .recent_events(&executor.group, EventFilter { executor: Some(id), ..EventFilter::default() })
        .await?;
    show(&ExecutorPage { frame: visit.frame, executor, tasks, shares, events })
}

async fn drain(Path(id): Path<ExecutorId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let (executor, forecast) = in_service(app.drain_executor(user, id, json!({}), Mode::DryRun).await?)?;
    let timeout = app.group(user, &executor.group).await?.group.effective.dynamic_allocation.drain_timeout;
    let dialog = Dialog::drain(frame, &executor, &forecast, timeout);
    visit.confirm(dialog, |body| app.drain_executor(user, id, body, visit.consent())).await
}

async fn call_off(Path(id): Path<ExecutorId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let executor = app.call_off_drain(user, id, Mode::DryRun).await?.item;
    visit.confirm(Dialog::call_off_drain(frame, &executor), |_| app.call_off_drain(user, id, Mode::Do)).await
}

async fn stop(Path(id): Path<ExecutorId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let (executor, forecast) = in_service(app.stop_executor(user, id, Mode::DryRun).await?)?;
    visit
        .confirm(Dialog::stop(frame, &executor, &forecast), |_| app.stop_executor(user, id, visit.consent()))
        .await
}

fn in_service(Outcome { item, forecast }: Outcome<Executor>) -> Result<(Executor, Forecast)> {
    match item.gone_reason {
        None => Ok((item, forecast.unwrap_or_default())),
        Some(_) => {
            Err(Problem::new(410, "executor_gone", format!("{}: {}", item.name, item.explanation)).into())
        }
    }
}
