//! The parts of the OpenAPI document that belong to no single route.

use slackwater_model::{DatasetState, Duration, ExecutorState, JobState, Problem, TaskState};
use utoipa::{
    OpenApi as _,
    openapi::{
        ArrayBuilder, Content, OpenApi, Ref, RefOr, ResponseBuilder, Schema,
        security::{Http, HttpAuthScheme, SecurityScheme},
    },
};

#[derive(utoipa::OpenApi)]
#[openapi(
    info(
        title = "Slackwater",
        description = "A control plane for elastic batch executors that keep results on local disk.",
        license(name = "Apache-2.0", identifier = "Apache-2.0")
    ),
    security(("token" = [])),
    // Schemas that only parameters and errors refer to are not collected from the routes.
    components(schemas(Problem, Duration, DatasetState, ExecutorState, JobState, TaskState)),
    tags(
        (name = "groups", description = "Pools of executors, and how they scale."),
        (name = "executors", description = "Looking at, draining and stopping executors."),
        (name = "protocol", description = "What an executor itself calls."),
        (name = "jobs", description = "Submitting work and following it."),
        (name = "datasets", description = "Reading and releasing data."),
        (name = "events", description = "What happened, and who did it."),
        (name = "tokens", description = "Who may do what."),
    )
)]
struct Base;

pub(super) fn base() -> OpenApi {
    let mut document = Base::openapi();
    let bearer = SecurityScheme::Http(Http::new(HttpAuthScheme::Bearer));
    document.components.get_or_insert_default().add_security_scheme("token", bearer);
    document
}

/// Every route fails in the same shape, so it is said here once.
pub(super) fn with_problems(mut document: OpenApi) -> OpenApi {
    let problem = ResponseBuilder::new()
        .description("The request was refused or failed; `code` says why.")
        .content("application/problem+json", Content::new(Some(Ref::from_schema_name("Problem"))))
        .build();
    for path in document.paths.paths.values_mut() {
        for operation in [&mut path.get, &mut path.put, &mut path.post, &mut path.patch, &mut path.delete]
            .into_iter()
            .flatten()
        {
            operation.responses.responses.insert("default".to_owned(), problem.clone().into());
        }
    }
    document
}

/// utoipa copies `T` into `Page<T>`, which would give a generated SDK two types for one thing.
pub(super) fn with_shared_page_items(mut document: OpenApi) -> OpenApi {
    for (name, schema) in &mut document.components.get_or_insert_default().schemas {
        if let (Some(item), RefOr::T(Schema::Object(page))) = (name.strip_prefix("Page_"), schema) {
            page.properties
                .insert("items".to_owned(), ArrayBuilder::new().items(Ref::from_schema_name(item)).into());
        }
    }
    document
}
