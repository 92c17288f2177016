//! The parts of the OpenAPI document that belong to no single route.

use slackwater_model::{
    AttemptId, DatasetId, DatasetState, Duration, ExecutorId, ExecutorState, JobId, JobState, Problem,
    TaskState, TokenId,
};
use utoipa::{
    OpenApi as _, ToSchema as _,
    openapi::{
        ArrayBuilder, Content, OpenApi, Ref, RefOr, Required, ResponseBuilder, Schema,
        path::{Operation, ParameterBuilder, ParameterIn},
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
    for (_, operation) in operations(&mut document) {
        operation.responses.responses.insert("default".to_owned(), problem.clone().into());
    }
    document
}

/// utoipa finds a path's parameters in the handler's signature, but not one that is a single id of ours.
pub(super) fn with_path_ids(mut document: OpenApi) -> OpenApi {
    for (path, operation) in operations(&mut document) {
        let id = match path.split_once("/{id}").and_then(|(before, _)| before.rsplit('/').next()) {
            Some("attempts") => AttemptId::name(),
            Some("datasets") => DatasetId::name(),
            Some("executors") => ExecutorId::name(),
            Some("jobs") => JobId::name(),
            Some("tokens") => TokenId::name(),
            _ => continue,
        };
        let parameters = operation.parameters.get_or_insert_default();
        parameters.retain(|parameter| !matches!(parameter, RefOr::T(parameter) if parameter.name == "id"));
        let parameter =
            ParameterBuilder::new().name("id").parameter_in(ParameterIn::Path).required(Required::True);
        parameters.insert(0, RefOr::T(parameter.schema(Some(Ref::from_schema_name(id))).build()));
    }
    document
}

fn operations(document: &mut OpenApi) -> impl Iterator<Item = (&str, &mut Operation)> {
    document.paths.paths.iter_mut().flat_map(|(path, item)| {
        let methods = [&mut item.get, &mut item.put, &mut item.post, &mut item.patch, &mut item.delete];
        methods.into_iter().flatten().map(|operation| (path.as_str(), operation))
    })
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
