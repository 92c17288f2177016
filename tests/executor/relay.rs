//! Stands between an executor and the server, to see what the one sends and to answer in the other's place.

use std::sync::{Arc, Mutex};

use axum::{
    body::Bytes,
    http::{HeaderMap, Method, StatusCode, Uri, header::CONTENT_TYPE},
    response::IntoResponse,
};
use tokio_util::task::AbortOnDropHandle;

use crate::harness::*;

pub struct Relay {
    pub url: String,
    bodies: Arc<Mutex<Vec<Value>>>,
    _task: AbortOnDropHandle<()>,
}

impl Relay {
    /// The first `refusals` requests get a 503.
    pub async fn to(app: &TestApp, refusals: usize) -> Self {
        let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (url, bodies) =
            (format!("http://{}", listener.local_addr().unwrap()), Arc::<Mutex<Vec<_>>>::default());
        let (api, seen) = (Api::clone(app), bodies.clone());
        let pass_on = move |method: Method, uri: Uri, headers: HeaderMap, body: Bytes| async move {
            seen.lock().unwrap().push(serde_json::from_slice(&body).unwrap_or_default());
            let (status, body) = if seen.lock().unwrap().len() <= refusals {
                let problem = slackwater_model::Problem::new(503, "overloaded", "Try again.");
                (StatusCode::SERVICE_UNAVAILABLE, serde_json::to_vec(&problem).unwrap().into())
            } else {
                let request =
                    api.http.request(method, format!("{}{uri}", api.url)).headers(headers).body(body);
                let Ok(answer) = request.send().await else { return StatusCode::BAD_GATEWAY.into_response() };
                (answer.status(), answer.bytes().await.unwrap_or_default())
            };
            (status, [(CONTENT_TYPE, "application/json")], body).into_response()
        };
        let serve = async { axum::serve(listener, axum::Router::new().fallback(pass_on)).await.unwrap() };
        Self { url, bodies, _task: AbortOnDropHandle::new(tokio::spawn(serve)) }
    }

    /// What the executor said of an attempt that has ended.
    pub fn result_of(&self, attempt: &Value) -> Value {
        let bodies = self.bodies.lock().unwrap();
        let mut results = bodies.iter().filter_map(|body| body["finished"].as_array()).flatten();
        results.find(|result| result["attempt"] == attempt["id"]).unwrap().clone()
    }
}
