//! Makes today's server look like a newer one. In its answers every object has one more field, and every word
//! of an enum is one that no client knows. It takes both back out of requests.

use std::{
    collections::BTreeSet,
    sync::{Arc, LazyLock, Mutex},
};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::State,
    http::{HeaderMap, Method, StatusCode, Uri, header},
    response::Response,
};
use tokio::net::TcpListener;
use tokio_util::task::AbortOnDropHandle;

use crate::{
    compatibility::document::{self, elements, forms, members},
    harness::*,
};

pub const FIELD: &str = "added_field";
/// `running` becomes `newer_running`.
pub const PREFIX: &str = "newer_";

static DOCUMENT: LazyLock<Value> = LazyLock::new(document::todays);

pub struct NewerServer {
    pub api: Api,
    shared: Arc<Shared>,
    _task: AbortOnDropHandle<()>,
}

struct Shared {
    upstream: Api,
    kept_words: &'static [&'static str],
    changed_enums: Mutex<BTreeSet<&'static str>>,
    requests: Mutex<Vec<(String, Value)>>,
}

impl NewerServer {
    /// The words in `kept_words` stay as they are.
    pub async fn before(upstream: &Api, kept_words: &'static [&'static str]) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let api = Api::new(&format!("http://{}", listener.local_addr().unwrap()), &upstream.token);
        let (changed_enums, requests) = Default::default();
        let shared = Arc::new(Shared { upstream: upstream.clone(), kept_words, changed_enums, requests });
        let routes = Router::new().fallback(relay).with_state(shared.clone());
        let task = tokio::spawn(async { axum::serve(listener, routes).await.unwrap() });
        Self { api, shared, _task: AbortOnDropHandle::new(task) }
    }

    /// The bodies, as they came, of the requests whose method and URI start with `start`.
    pub fn requests(&self, start: &str) -> Vec<Value> {
        let requests = self.shared.requests.lock().unwrap();
        requests.iter().filter(|(line, _)| line.starts_with(start)).map(|(_, body)| body.clone()).collect()
    }

    pub fn assert_every_enum_was_answered(&self) {
        let only_sent = ["InputMode", "ReportedOutcome"];
        let enums =
            members(&DOCUMENT["components"]["schemas"]).filter(|(_, schema)| schema["enum"].is_array());
        let enums = enums.map(|(name, _)| name.as_str()).filter(|name| !only_sent.contains(name));
        assert_eq!(*self.shared.changed_enums.lock().unwrap(), BTreeSet::from_iter(enums));
    }
}

async fn relay(
    State(shared): State<Arc<Shared>>,
    method: Method,
    uri: Uri,
    mut headers: HeaderMap,
    body: Bytes,
) -> Result<Response, StatusCode> {
    let mut sent: Value = serde_json::from_slice(&body).unwrap_or_default();
    shared.requests.lock().unwrap().push((format!("{method} {uri}"), sent.clone()));
    make_todays(&mut sent);
    headers.remove(header::CONTENT_LENGTH);
    let request = shared
        .upstream
        .http
        .request(method.clone(), format!("{}{uri}", shared.upstream.url))
        .headers(headers);
    let request = if sent.is_null() { request } else { request.body(sent.to_string()) };

    let answer = request.send().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    let (status, mut headers) = (answer.status(), answer.headers().clone());
    let mut body = answer.bytes().await.map_err(|_| StatusCode::BAD_GATEWAY)?;
    let content_type = headers.get(header::CONTENT_TYPE).map_or("", |kind| kind.to_str().unwrap());
    if content_type.ends_with("json") {
        let answers = &operation(&method, uri.path())["responses"];
        let schema =
            &answers.get(status.as_str()).unwrap_or(&answers["default"])["content"][content_type]["schema"];
        let mut answer = serde_json::from_slice(&body).unwrap();
        shared.make_newer(schema, &mut answer);
        // What is in a newer state is not listed under the one that it has today.
        let query = Vec::from_iter(url::form_urlencoded::parse(uri.query().unwrap_or_default().as_bytes()));
        if let Some((_, state)) = query.iter().find(|(name, _)| name == "state") {
            answer["items"].as_array_mut().unwrap().retain(|item| item["state"] == **state);
        }
        body = answer.to_string().into();
        headers.remove(header::CONTENT_LENGTH);
    }
    let mut response = Response::new(Body::from(body));
    (*response.status_mut(), *response.headers_mut()) = (status, headers);
    Ok(response)
}

fn operation(method: &Method, path: &str) -> &'static Value {
    let fits = |template: &str| {
        template.split('/').count() == path.split('/').count()
            && template
                .split('/')
                .zip(path.split('/'))
                .all(|(own, given)| own.starts_with('{') || own == given)
    };
    &members(&DOCUMENT["paths"]).find(|(template, _)| fits(template)).unwrap().1
        [method.as_str().to_lowercase()]
}

impl Shared {
    fn make_newer(&self, schema: &'static Value, value: &mut Value) {
        for form in forms(&DOCUMENT, schema) {
            match (form.json_type, &mut *value) {
                ("array", Value::Array(items)) => {
                    items.iter_mut().for_each(|item| self.make_newer(&form.schema["items"], item));
                }
                // Without `properties` it is a map of the user's.
                ("object", Value::Object(fields))
                    if form.schema["properties"].is_object()
                        && form.tag.is_none_or(|tag| fields["kind"] == tag) =>
                {
                    fields
                        .iter_mut()
                        .for_each(|(name, field)| self.make_newer(&form.schema["properties"][name], field));
                    fields.insert(FIELD.to_owned(), json!({ "list": [1, "two"] }));
                }
                ("string", Value::String(word))
                    if elements(&form.schema["enum"]).contains(&json!(word))
                        && !self.kept_words.contains(&word.as_str()) =>
                {
                    word.insert_str(0, PREFIX);
                    self.changed_enums.lock().unwrap().extend(form.name);
                }
                _ => {}
            }
        }
    }
}

fn make_todays(value: &mut Value) {
    match value {
        Value::Array(items) => items.iter_mut().for_each(make_todays),
        Value::Object(fields) => {
            fields.remove(FIELD);
            fields.values_mut().for_each(make_todays);
        }
        Value::String(word) => *word = word.trim_start_matches(PREFIX).to_owned(),
        _ => {}
    }
}
