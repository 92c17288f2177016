//! Submitting a job: a new one, or a changed copy of another.

use axum::{Router, http::StatusCode, response::Response};
use serde_json::{Value, json};
use slackwater_model::{JobId, Problem, TreeSize, limits};
use slackwater_web::{FORM_KEY, JobForm};

use super::{action, go_to, jobs::spec_choice, visit::Visit};
use crate::{app::App, auth::Permission, error::Result, http::body::read_job, secrets};

/// Laid out and encoded for a post, it must still fit in a form.
const COPY_BYTES: usize = limits::FORM_BYTES / 8;

pub(super) fn routes() -> Router<App> {
    Router::new().route("/new/job", action(submit))
}

async fn submit(visit: Visit) -> Result<Response> {
    let visit @ Visit { app, user, frame, posted, .. } = &visit;
    user.require(Permission::Use)?;
    let form = JobForm::new(frame, visit.group_names().await?);
    if let Some(id) = visit.parameter::<JobId>("copy")?.filter(|_| posted.is_none()) {
        return visit.render(StatusCode::OK, form.showing(&copy_of(visit, id).await?));
    }
    if let Some(posted) = posted.as_ref().filter(|posted| JobForm::is_switch(&posted.entries)) {
        return visit.render(StatusCode::OK, form.switched(&posted.entries));
    }
    let submit = async |body: Value| {
        let job = form.job(body)?.to_string();
        // The key covers the job too, so that going back and changing the form submits another.
        let key = visit.entry(FORM_KEY).map(|key| hex::encode(secrets::hash(&format!("{key} {job}"))));
        let job = read_job(&job, &mut TreeSize::of_body(), true)?;
        Ok(go_to(&format!("/jobs/{}", app.submit(user, job, key, None).await?.id)))
    };
    visit.ask(form.empty(), submit).await
}

async fn copy_of(visit @ Visit { app, user, .. }: &Visit, id: JobId) -> Result<Value> {
    let spec = app.job_spec(user, id, spec_choice(visit, usize::MAX)?, COPY_BYTES).await?;
    let items =
        spec.iter().flat_map(|spec| &spec.stages).flat_map(|stage| stage.items.iter().flatten()).count();
    let mut spec = spec.filter(|_| items < limits::BODY_VALUES / 2).ok_or_else(|| {
        let cure =
            format!("`slackwater job spec {id} > job.json` saves it, and `slackwater job submit` takes that");
        Problem::conflict("too_large_to_copy", format!("This job is too large for a form. {cure}."))
    })?;
    spec.submitted_by = None;
    Ok(json!(spec))
}
