//! What all routes have in common about `?dry_run=true`.

use std::{collections::HashSet, sync::Arc};

use axum::{
    Json,
    extract::{MatchedPath, Request},
    http::{Method, StatusCode},
    middleware::{Next, from_fn},
    response::{IntoResponse, Response},
};
use slackwater_model::{Forecast, Problem};
use url::form_urlencoded;
use utoipa::{
    ToSchema as _,
    openapi::{OpenApi, Ref, RefOr, Schema},
};
use utoipa_axum::router::OpenApiRouter;

use super::{PREFIX, document::operations};
use crate::{app::App, error::Error, use_cases::Outcome};

/// The types that a dry run answers with. They are those of the action itself, so that a typed client stays valid.
const WITH_FORECAST: [&str; 6] = ["Dataset", "DatasetPage", "Executor", "Group", "Job", "Token"];

impl<T: serde::Serialize> Outcome<T> {
    /// A dry run gives 200, and the action `status`.
    pub(super) fn with_status(self, status: StatusCode) -> (StatusCode, Json<Self>) {
        (if self.forecast.is_some() { StatusCode::OK } else { status }, Json(self))
    }

    /// For an action that answers with nothing.
    pub(super) fn or_no_content(self) -> Response {
        if self.forecast.is_some() {
            Json(self).into_response()
        } else {
            StatusCode::NO_CONTENT.into_response()
        }
    }
}

pub(super) fn with_forecasts(mut document: OpenApi) -> OpenApi {
    let schemas = &mut document.components.get_or_insert_default().schemas;
    for name in WITH_FORECAST {
        if let Some(RefOr::T(Schema::Object(object))) = schemas.get_mut(name) {
            object.properties.insert("forecast".to_owned(), Ref::from_schema_name(Forecast::name()).into());
        }
    }
    document
}

/// Refuses a dry run of a route that has none, since ignoring the parameter would do the action in earnest.
pub(super) fn refusing_others(mut routes: OpenApiRouter<App>) -> OpenApiRouter<App> {
    let mut known = HashSet::new();
    for (path, method, operation) in operations(routes.get_openapi_mut()) {
        if operation.parameters.iter().flatten().any(|it| matches!(it, RefOr::T(it) if it.name == "dry_run"))
        {
            known.insert((method, format!("{PREFIX}{path}")));
        }
    }
    let known = Arc::new(known);
    routes.route_layer(from_fn(move |path: MatchedPath, request: Request, next: Next| {
        let mut query = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes());
        let is_like = |name: &str| name.to_lowercase().replace(['_', '-'], "") == "dryrun";
        let asked =
            query.find(|(name, value)| is_like(name) && value != "false" && request.method() != Method::GET);
        let refusal = asked.and_then(|(name, _)| {
            match known.contains(&(request.method().clone(), path.as_str().to_owned())) {
                true => (name != "dry_run").then(|| Problem::invalid_field(name, "must be spelt dry_run")),
                false => Some(Problem::invalid_field(name, "is not something that this route can do")),
            }
        });
        async move {
            match refusal {
                Some(problem) => Error(problem).into_response(),
                None => next.run(request).await,
            }
        }
    }))
}
