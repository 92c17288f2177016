//! The pages of datasets.

use axum::{Router, response::Response, routing::get};
use serde_json::Value;
use slackwater_model::{DatasetId, limits};
use slackwater_store::{DatasetFilter, EventFilter, Listing};
use slackwater_web::{DatasetPage, DatasetsPage, Dialog, PARTITIONS_PER_MAP};

use super::{
    action, show,
    visit::{ROWS, Visit},
};
use crate::{api::extract::Path, app::App, auth::Permission, error::Result, use_cases::Release};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/datasets", get(datasets))
        .route("/datasets/{id}", get(dataset))
        .route("/datasets/{id}/release", action(release))
        .route("/datasets/{id}/extend", action(extend))
}

async fn datasets(visit: Visit) -> Result<Response> {
    let filter = DatasetFilter {
        state: visit.parameter("state")?,
        job: visit.parameter("job")?,
        executor: visit.parameter("executor")?,
    };
    let datasets = visit.app.datasets(&visit.user, &filter, visit.listing()?).await?;
    show(&DatasetsPage { datasets, groups: visit.group_names().await?, frame: visit.frame })
}

async fn dataset(Path(id): Path<DatasetId>, visit: Visit) -> Result<Response> {
    let (app, user) = (&visit.app, &visit.user);
    let dataset = app.dataset(user, &id).await?;
    let first = visit.parameter::<u32>("cursor")?.unwrap_or(0).min(dataset.total - 1);
    let indexes = first..dataset.total.min(first + PARTITIONS_PER_MAP);
    let about = EventFilter { dataset: Some(id.clone()), ..EventFilter::default() };
    show(&DatasetPage {
        placement: app.placement(user, &id, indexes.clone()).await?,
        holds: app.holds(user, &id, Listing::first(ROWS)).await?,
        events: visit.recent_events(&dataset.group, about).await?,
        dataset,
        indexes,
        frame: visit.frame,
    })
}

async fn release(Path(id): Path<DatasetId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    user.require(Permission::Use)?;
    let holds = app.holds(user, &id, Listing::first(limits::HOLDS as u32)).await?.items.len();
    let dialog = Dialog::release_dataset(frame, &app.dataset(user, &id).await?, holds);
    let release =
        |body: Value| app.release_dataset(user, &id, Release { force: body["force"] == true, wait: None });
    visit.confirm(dialog, release).await
}

async fn extend(Path(id): Path<DatasetId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    user.require(Permission::Use)?;
    let dialog = Dialog::extend_dataset(frame, &app.dataset(user, &id).await?);
    visit.confirm(dialog, |body| app.patch_dataset(user, &id, body)).await
}
