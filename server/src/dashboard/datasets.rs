//! The pages of datasets.

use axum::{Router, http::HeaderMap, response::Response, routing::get};
use serde_json::Value;
use slackwater_model::{Dataset, DatasetId, HoldId, Page, Part, Problem};
use slackwater_store::{DatasetFilter, EventFilter, Listing};
use slackwater_web::{DatasetPage, DatasetsPage, Dialog, PARTITIONS_PER_MAP, PartitionPage, job_label};

use super::{
    action, attachment, go_to, show,
    visit::{ROWS, Visit},
};
use crate::{
    app::App,
    auth::Permission,
    error::Result,
    http::extract::{Path, range_request},
    use_cases::{Mode, Release, WhichPart},
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/datasets", get(datasets))
        .route("/datasets/{id}", get(dataset))
        .route("/datasets/{id}/release", action(release))
        .route("/datasets/{id}/call-off", action(call_off))
        .route("/datasets/{id}/extend", action(extend))
        .route("/datasets/{id}/hold", action(hold))
        .route("/datasets/{id}/holds/{hold}/end", action(end_hold))
        .route("/datasets/{id}/partitions", get(choose_partition))
        .route("/datasets/{id}/partitions/{index}", get(download))
        .route("/datasets/{id}/partitions/{index}/parts", get(parts))
        .route("/datasets/{id}/partitions/{index}/part", get(download_part))
}

async fn datasets(visit: Visit) -> Result<Response> {
    let filter = DatasetFilter {
        state: visit.parameter("state")?,
        job: visit.parameter("job")?,
        executor: visit.parameter("executor")?,
        is_newest_first: true,
    };
    let datasets = visit.app.datasets(&visit.user, &filter, visit.listing()?).await?;
    show(&DatasetsPage { datasets, groups: visit.group_names().await?, frame: visit.frame })
}

async fn dataset(Path(id): Path<DatasetId>, visit: Visit) -> Result<Response> {
    let (app, user) = (&visit.app, &visit.user);
    let dataset = app.dataset(user, &id).await?;
    let first = visit.parameter::<u32>("cursor")?.unwrap_or(0).min(dataset.total.saturating_sub(1));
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

/// A form can only put what was entered in a query.
async fn choose_partition(Path(id): Path<DatasetId>, visit: Visit) -> Result<Response> {
    Ok(go_to(&format!("/datasets/{id}/partitions/{}", visit.parameter::<u32>("index")?.unwrap_or(0))))
}

async fn download(
    Path((id, index)): Path<(DatasetId, u32)>,
    headers: HeaderMap,
    visit: Visit,
) -> Result<Response> {
    let Visit { app, user, .. } = &visit;
    let bytes = app.read_partition(user, &id, index, &range_request(&headers)).await?;
    let name = match app.dataset(user, &id).await? {
        Dataset { job: Some(job), job_name, stage: Some(stage), .. } => {
            format!("{} {stage}", job_label(&job, &job_name))
        }
        _ => id.to_string(),
    };
    Ok(attachment(&format!("{name} {index}"), bytes))
}

async fn parts(Path((dataset, index)): Path<(DatasetId, u32)>, visit: Visit) -> Result<Response> {
    let after = visit.parameter::<u32>("cursor")?;
    let all = visit.app.parts(&visit.user, &dataset, index).await?.items.into_iter();
    let listed = all.filter(|part| Some(part.number) > after).take(ROWS as usize + 1).collect();
    let parts = Page::from_overfetch(listed, ROWS, |part: &Part| part.number.to_string());
    show(&PartitionPage { frame: visit.frame, dataset, index, parts })
}

async fn download_part(
    Path((id, index)): Path<(DatasetId, u32)>,
    headers: HeaderMap,
    visit: Visit,
) -> Result<Response> {
    let name = visit.frame.here.get("name");
    let which = WhichPart::Name(name.to_owned());
    let bytes = visit.app.read_part(&visit.user, (&id, index), which, &range_request(&headers)).await?;
    Ok(attachment(name.rsplit('/').next().unwrap_or(name), bytes))
}

async fn release(Path(id): Path<DatasetId>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    let release = |force, mode| app.release_dataset(user, &id, Release { force, wait: None, mode });
    let (dataset, forecast) = release(false, Mode::DryRun).await?.into_parts();
    let (_, forced) = release(true, Mode::DryRun).await?.into_parts();
    let dialog = Dialog::release_dataset(frame, &dataset, &forecast, &forced);
    visit.confirm(dialog, |body: Value| release(body["force"] == true, visit.consent())).await
}

async fn find(Visit { app, user, .. }: &Visit, id: &DatasetId) -> Result<Dataset> {
    user.require(Permission::Use)?;
    let dataset = app.dataset(user, id).await?;
    match dataset.state.is_live() {
        true => Ok(dataset),
        false => {
            Err(Problem::new(410, "dataset_released", format!("Dataset {id} has been released.")).into())
        }
    }
}

async fn call_off(Path(id): Path<DatasetId>, visit: Visit) -> Result<Response> {
    let dialog = Dialog::call_off_release(&visit.frame, &find(&visit, &id).await?);
    visit.confirm(dialog, |_| visit.app.call_off_release(&visit.user, &id)).await
}

async fn extend(Path(id): Path<DatasetId>, visit: Visit) -> Result<Response> {
    let dialog = Dialog::extend_dataset(&visit.frame, &find(&visit, &id).await?);
    visit.confirm(dialog, |body| visit.app.patch_dataset(&visit.user, &id, body)).await
}

async fn hold(Path(id): Path<DatasetId>, visit: Visit) -> Result<Response> {
    let dialog = Dialog::hold(&visit.frame, &find(&visit, &id).await?);
    visit.confirm(dialog, |body| visit.app.take_hold(&visit.user, id.clone(), body)).await
}

async fn end_hold(Path((id, hold)): Path<(DatasetId, HoldId)>, visit: Visit) -> Result<Response> {
    let end = |mode| visit.app.end_hold(&visit.user, id.clone(), hold, mode);
    let (dataset, forecast) = end(Mode::DryRun).await?.into_parts();
    visit.confirm(Dialog::end_hold(&visit.frame, &dataset, &forecast), |_| end(visit.consent())).await
}
