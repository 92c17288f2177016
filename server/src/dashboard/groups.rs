//! The overview, and the pages of a group.

use axum::{Router, http::StatusCode, response::Response, routing::get};
use serde_json::{Value, json};
use slackwater_model::{Group, GroupStatus};
use slackwater_store::{EventFilter, ExecutorFilter, Listing};
use slackwater_web::{DeletedGroupPage, Dialog, GroupPage, OverviewPage};

use super::{action, go_to, show, visit::Visit};
use crate::{
    app::App,
    auth::Permission,
    error::Result,
    http::extract::Path,
    use_cases::{GroupChange, Mode, Precondition, VersionedGroup},
};

const BLOCKS: u32 = 120;

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/", get(overview))
        .route("/groups", get(async || go_to("/")))
        .route("/groups/{name}", get(group))
        .route("/new/group", action(create))
        .route("/groups/{name}/edit", action(edit))
        .route("/groups/{name}/pause", action(pause))
        .route("/groups/{name}/resume", action(resume))
        .route("/groups/{name}/launch", action(launch))
        .route("/groups/{name}/delete", action(delete))
}

async fn overview(visit: Visit) -> Result<Response> {
    let (app, user) = (&visit.app, &visit.user);
    let troubles = app.troubles(user, None).await?;
    let groups = app.group_summaries(user, visit.listing()?, OverviewPage::RANGE).await?;
    show(&OverviewPage { frame: visit.frame, troubles, groups })
}

async fn group(Path(name): Path<String>, visit: Visit) -> Result<Response> {
    let (app, user) = (&visit.app, &visit.user);
    let (group, status) = match find(&visit, Permission::See, &name).await {
        Err(error) if error.0.status == 404 => {
            let deleted_at = app.group_deleted_at(user, &name).await?.ok_or(error)?;
            let events = visit.recent_events(&name, EventFilter::default()).await?;
            return show(&DeletedGroupPage { name, deleted_at, events, frame: visit.frame });
        }
        found => found?,
    };
    let range = visit.parameter("range")?.unwrap_or(GroupPage::DEFAULT_RANGE);
    show(&GroupPage {
        group,
        status,
        history: app.group_history(user, &name, range).await?,
        troubles: app.troubles(user, Some(&name)).await?,
        executors: app.executors(user, &ExecutorFilter::not_gone(), Listing::of_group(&name, BLOCKS)).await?,
        events: visit.recent_events(&name, EventFilter::default()).await?,
        frame: visit.frame,
    })
}

async fn find(
    Visit { app, user, .. }: &Visit,
    permission: Permission,
    name: &str,
) -> Result<(Group, GroupStatus)> {
    user.require(permission)?;
    Ok((app.group(user, name).await?.group, app.group_status(user, name).await?))
}

async fn create(visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, .. } = &visit;
    user.require(Permission::Administer)?;
    let create = |mut body: Value| async move {
        let name = body.as_object_mut().and_then(|fields| fields.remove("name")).unwrap_or_default();
        let change =
            GroupChange { body, is_patch: false, precondition: Precondition::IsNew, is_dry_run: false };
        let created = app.change_group(user, name.as_str().unwrap_or_default(), change).await?;
        Ok(go_to(&format!("/groups/{}", created.group.name)))
    };
    visit.ask(Dialog::new_group(frame), create).await
}

async fn edit(Path(name): Path<String>, visit: Visit) -> Result<Response> {
    let Visit { app, user, frame, posted, .. } = &visit;
    user.require(Permission::Administer)?;
    let VersionedGroup { group, etag, .. } = match (app.group(user, &name).await, posted) {
        (Err(error), Some(posted)) if error.0.status == 404 => {
            return visit
                .render(StatusCode::NOT_FOUND, Dialog::deleted_while_edited(frame, &name, &posted.entries));
        }
        (found, _) => found?,
    };
    let mut dialog = Dialog::edit_group(frame, &group, &etag);
    let seen = visit.entry("etag").or(visit.parameter("seen")?);
    if seen.is_some_and(|seen| seen != etag) {
        let changes = EventFilter { kind: Some("group_changed".to_owned()), ..EventFilter::default() };
        let latest = visit.recent_events(&name, changes).await?.into_iter().next();
        dialog.warn_of_change(&latest.map_or("Someone".to_owned(), |event| event.actor));
        if let Some(posted) = posted {
            dialog.merge(&posted.entries);
            return visit.render(StatusCode::PRECONDITION_FAILED, dialog);
        }
    }
    let precondition = Precondition::Matches(etag);
    let save = |body| {
        app.change_group(user, &name, GroupChange { body, is_patch: false, precondition, is_dry_run: false })
    };
    visit.confirm(dialog, save).await
}

async fn pause(Path(name): Path<String>, visit: Visit) -> Result<Response> {
    let (group, status) = find(&visit, Permission::Administer, &name).await?;
    visit.confirm(Dialog::pause(&visit.frame, &group, &status), |_| set_paused(&visit, &name, true)).await
}

async fn resume(Path(name): Path<String>, visit: Visit) -> Result<Response> {
    let (group, status) = find(&visit, Permission::Administer, &name).await?;
    visit.confirm(Dialog::resume(&visit.frame, &group, &status), |_| set_paused(&visit, &name, false)).await
}

async fn set_paused(visit: &Visit, name: &str, is_paused: bool) -> Result<VersionedGroup> {
    let body = json!({ "paused": is_paused });
    let change = GroupChange { body, is_patch: true, precondition: Precondition::None, is_dry_run: false };
    visit.app.change_group(&visit.user, name, change).await
}

async fn launch(Path(name): Path<String>, visit: Visit) -> Result<Response> {
    let (group, status) = find(&visit, Permission::Operate, &name).await?;
    visit
        .confirm(Dialog::launch(&visit.frame, &group, &status), |body| {
            visit.app.launch(&visit.user, &name, body)
        })
        .await
}

async fn delete(Path(name): Path<String>, visit: Visit) -> Result<Response> {
    let (group, status) = find(&visit, Permission::Administer, &name).await?;
    let Visit { app, user, frame, .. } = &visit;
    let (_, forced) = app.delete_group(user, &name, true, Mode::DryRun).await?.into_parts();
    let delete = async |body: Value| {
        app.delete_group(user, &name, body["force"] == true, visit.consent()).await.map(|_| go_to("/"))
    };
    visit.ask(Dialog::delete_group(frame, &group, &status, &forced), delete).await
}
