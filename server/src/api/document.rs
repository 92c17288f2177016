//! The parts of the OpenAPI document that belong to no single route.

use axum::http::Method;
use slackwater_model::{
    AttemptId, DatasetId, DatasetState, DateOrTime, Duration, ExecutorId, ExecutorState, Forecast, JobId,
    JobState, LauncherSpec, Problem, TaskState, TokenId,
};
use utoipa::{
    OpenApi as _, ToSchema as _,
    openapi::{
        ArrayBuilder, Content, Object, OpenApi, Ref, RefOr, Required, ResponseBuilder, Schema,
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
    // Schemas that only parameters, errors and dry runs refer to are not collected from the routes.
    components(schemas(Problem, Duration, DatasetState, ExecutorState, JobState, TaskState, Forecast, DateOrTime)),
    tags(
        (name = "groups", description = "Pools of executors, and how they scale."),
        (name = "executors", description = "Looking at, draining and stopping executors."),
        (name = "protocol", description = "What an executor itself calls."),
        (name = "jobs", description = "Submitting work and following it."),
        (name = "datasets", description = "Reading and releasing data."),
        (name = "events", description = "What happened, and who did it."),
        (name = "usage", description = "Who has used how much, and what that cost."),
        (name = "webhooks", description = "Sending events to other programs."),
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
    for (_, _, operation) in operations(&mut document) {
        operation.responses.responses.insert("default".to_owned(), problem.clone().into());
    }
    document
}

/// utoipa finds a path's parameters in the handler's signature, but not one that is a single id of ours.
pub(super) fn with_path_ids(mut document: OpenApi) -> OpenApi {
    for (path, _, operation) in operations(&mut document) {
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

pub(super) fn operations(document: &mut OpenApi) -> impl Iterator<Item = (&str, Method, &mut Operation)> {
    document.paths.paths.iter_mut().flat_map(|(path, item)| {
        let methods = [
            (Method::GET, &mut item.get),
            (Method::PUT, &mut item.put),
            (Method::POST, &mut item.post),
            (Method::PATCH, &mut item.patch),
            (Method::DELETE, &mut item.delete),
        ];
        methods
            .into_iter()
            .filter_map(|(method, operation)| Some((path.as_str(), method, operation.as_mut()?)))
    })
}

/// utoipa copies `T` into `Page<T>`, which would give a generated SDK two types for one thing, and names it
/// `Page_T`. Here it refers to `T`, and is named `TPage`.
pub(super) fn with_plain_pages(mut document: OpenApi) -> OpenApi {
    let schemas = &mut document.components.get_or_insert_default().schemas;
    for (name, mut schema) in std::mem::take(schemas) {
        let item = name.strip_prefix("Page_");
        if let (Some(item), RefOr::T(Schema::Object(page))) = (item, &mut schema) {
            page.properties
                .insert("items".to_owned(), ArrayBuilder::new().items(Ref::from_schema_name(item)).into());
        }
        schemas.insert(item.map_or(name.clone(), |item| format!("{item}Page")), schema);
    }
    for (_, _, operation) in operations(&mut document) {
        for response in operation.responses.responses.values_mut() {
            if let RefOr::T(response) = response
                && let Some(RefOr::T(Content { schema: Some(RefOr::Ref(page)), .. })) =
                    response.content.get_mut("application/json")
                && let Some((_, item)) = page.ref_location.split_once("/Page_")
            {
                *page = Ref::from_schema_name(format!("{item}Page"));
            }
        }
    }
    document
}

/// Gives each kind of launcher a schema of its own. Inline, it has no name in TypeScript, and
/// openapi-python-client drops it.
pub(super) fn with_named_launchers(mut document: OpenApi) -> OpenApi {
    let schemas = &mut document.components.get_or_insert_default().schemas;
    let mut named = Vec::new();
    if let Some(RefOr::T(Schema::OneOf(launchers))) = schemas.get_mut(&*LauncherSpec::name()) {
        for launcher in &mut launchers.items {
            if let RefOr::T(Schema::Object(Object { title: Some(title), .. })) = launcher.clone() {
                named.push((title.clone(), std::mem::replace(launcher, Ref::from_schema_name(title).into())));
            }
        }
    }
    schemas.extend(named);
    document
}
