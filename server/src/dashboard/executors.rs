//! The pages of executors.

use axum::{Router, response::Response, routing::get};
use slackwater_model::ExecutorId;
use slackwater_store::{EventFilter, ExecutorFilter};
use slackwater_web::{Dialog, ExecutorPage, ExecutorsPage};

use super::{
    action, show,
    visit::{ROWS, Visit},
};
use crate::{api::extract::Path, app::App, auth::Permission, error::Result};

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
    let (executor, forecast, timeout) = app.forecast_drain(user, id).await?;
    visit
        .confirm(Dialog::drain(frame, &executor, &forecast, timeout), |body| {
            app.drain_executor(user, id, body)
        })
        .await
}

async fn call_off(Path(id): Path<ExecutorId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    user.require(Permission::Operate)?;
    let dialog = Dialog::call_off_drain(frame, &app.executor(user, id).await?);
    visit.confirm(dialog, |_| app.call_off_drain(user, id)).await
}

async fn stop(Path(id): Path<ExecutorId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let (executor, forecast, _) = app.forecast_drain(user, id).await?;
    visit.confirm(Dialog::stop(frame, &executor, &forecast), |_| app.stop_executor(user, id)).await
}
