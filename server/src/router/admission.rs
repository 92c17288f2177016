//! Refusing at once what the server has no room for. Each kind of request has room of its own, so that one
//! kind cannot crowd out another. Syncs are never refused here: each is a heartbeat.

use std::sync::Arc;

use axum::{
    body::{Body, HttpBody},
    extract::{FromRequestParts, Request, State},
    http::{HeaderValue, Method, header, request::Parts},
    middleware::Next,
    response::{IntoResponse, Response},
};
use futures_util::{FutureExt, StreamExt};
use slackwater_model::limits::{
    BODY_BYTES, LARGE_BODIES_AT_ONCE, READS_AT_ONCE, REQUESTS_AT_ONCE, STRANGER_BODY_BYTES, STRANGER_TIME,
    STRANGERS_AT_ONCE, UPLOADS_AT_ONCE, WAITS_AT_ONCE,
};
use tokio::{
    sync::{OwnedSemaphorePermit, Semaphore},
    time::timeout,
};
use url::form_urlencoded;

use crate::{
    app::App,
    auth::Caller,
    dashboard,
    error::{Error, Result},
    http::{
        body::{self, Budgets},
        extract::bearer_token,
    },
};

pub(super) struct Room {
    app: App,
    requests: Places,
    waits: Places,
    reads: Places,
    uploads: Places,
    large_bodies: Places,
    /// For looking up a token or a session.
    lookups: Places,
    strangers: Places,
    budgets: Budgets,
}

struct Places {
    free: Arc<Semaphore>,
    limit: usize,
    what: &'static str,
}

impl Places {
    fn new(limit: usize, what: &'static str) -> Self {
        Self { free: Arc::new(Semaphore::new(limit)), limit, what }
    }

    fn refusal(&self) -> Error {
        Error::overloaded(&format!(
            "The server has {} {} at once, which is its limit.",
            self.limit, self.what
        ))
    }

    fn take(&self) -> Result<OwnedSemaphorePermit> {
        self.free.clone().try_acquire_owned().map_err(|_| self.refusal())
    }

    /// For places that are only ever held for a moment.
    async fn wait(&self) -> Result<OwnedSemaphorePermit> {
        let place = timeout(STRANGER_TIME.to_std(), self.free.clone().acquire_owned()).await;
        place.ok().and_then(std::result::Result::ok).ok_or_else(|| self.refusal())
    }
}

impl Room {
    pub fn new(app: App) -> Arc<Self> {
        let large_bodies = Places::new(LARGE_BODIES_AT_ONCE, "large requests");
        Arc::new(Self {
            app,
            requests: Places::new(REQUESTS_AT_ONCE, "requests"),
            waits: Places::new(WAITS_AT_ONCE, "requests that wait"),
            reads: Places::new(READS_AT_ONCE, "downloads"),
            uploads: Places::new(UPLOADS_AT_ONCE, "uploads"),
            lookups: Places::new(STRANGERS_AT_ONCE, "tokens to look up"),
            strangers: Places::new(STRANGERS_AT_ONCE, "requests without a token"),
            budgets: Budgets::new(large_bodies.free.clone()),
            large_bodies,
        })
    }

    /// Leaves the verdict on a token in the request, for its handler.
    async fn knows_caller(&self, parts: &mut Parts) -> Result<bool> {
        if parts.headers.contains_key(header::AUTHORIZATION) && parts.uri.path().starts_with("/api/") {
            let _place = self.lookups.wait().await?;
            let caller = Caller::from_request_parts(parts, &self.app).await;
            let is_known = caller.is_ok();
            parts.extensions.insert(caller);
            return Ok(is_known);
        }
        let Some(session) = dashboard::session_cookie(&parts.headers) else { return Ok(false) };
        let _place = self.lookups.wait().await?;
        Ok(self.app.session_user(&session).await?.is_some())
    }

    /// Anyone but an executor.
    async fn serve_other(&self, mut parts: Parts, body: Body, next: Next) -> Result<Response> {
        let mut response = match parts.uri.path() {
            "/healthz" | "/readyz" | "/metrics" => next.run(Request::from_parts(parts, body)).await,
            _ if self.app.is_key_of_piece(parts.uri.path(), bearer_token(&parts.headers).as_deref()) => {
                return self.serve_user(Request::from_parts(parts, body), next).await;
            }
            _ => match self.knows_caller(&mut parts).await? {
                true => return self.serve_user(Request::from_parts(parts, body), next).await,
                false => self.serve_stranger(parts, body, next).await.into_response(),
            },
        };
        // Or anyone could keep a connection for as long as an executor may.
        response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
        Ok(response)
    }

    /// The body is read before a place is taken, so that one that stalls holds nothing but its connection.
    async fn serve_stranger(&self, parts: Parts, body: Body, next: Next) -> Result<Response> {
        let body = match parts.uri.path() {
            "/sign-in" | "/sign-out" => {
                body::read(body, STRANGER_BODY_BYTES, STRANGER_TIME, None).await?.into()
            }
            // A form whose session has ended is carried through the sign-in, if there is room for it.
            path if parts.method == Method::POST
                && !path.starts_with("/api/")
                && dashboard::can_carry(&parts.headers) =>
            {
                body::read(body, STRANGER_BODY_BYTES, STRANGER_TIME, None).await?.into()
            }
            _ => Body::empty(),
        };
        let _place = self.strangers.wait().await?;
        Ok(next.run(Request::from_parts(parts, body)).await)
    }

    async fn serve_user(&self, request: Request, next: Next) -> Result<Response> {
        if is_download(&request) {
            let place = self.reads.take()?;
            let response = next.run(request).await;
            return Ok(match response.status().is_success() {
                true => response
                    .map(|body| Body::from_stream(body.into_data_stream().inspect(move |_| _ = &place))),
                false => response,
            });
        }
        let waits = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
            .any(|(name, _)| name == "wait");
        let places = match request.body().size_hint().exact() > Some(BODY_BYTES as u64) {
            _ if is_upload(&request) => &self.uploads,
            true => &self.large_bodies,
            false if waits => &self.waits,
            false => &self.requests,
        };
        let _place = places.take()?;
        Ok(next.run(request).await)
    }
}

pub(super) fn admit(
    State(room): State<Arc<Room>>,
    request: Request,
    next: Next,
) -> impl Future<Output = Result<Response>> {
    if request.uri().path().starts_with("/api/") {
        room.app.dispatch.traffic().note_request();
    }
    let (mut parts, body) = request.into_parts();
    let is_executors = is_executors(&mut parts, &room.app);
    let charges = room.budgets.charges(is_executors);
    parts.extensions.insert(charges.clone());
    // Boxed apart, so that a parked sync has no room for what only others need.
    let response = match is_executors {
        true => next.run(Request::from_parts(parts, body)).map(Ok).boxed(),
        false => async move { room.serve_other(parts, body, next).await }.boxed(),
    };
    // What its body takes is given back with the answer.
    response.inspect(move |_| drop(charges))
}

/// Whether an executor's own token calls the protocol. Who registers with one was launched because of the load.
fn is_executors(parts: &mut Parts, app: &App) -> bool {
    let path = parts.uri.path().strip_prefix("/api/v1/").unwrap_or_default().split('/').collect::<Vec<_>>();
    let is_protocol =
        matches!(path[..], ["executors"] | ["executors", _, "sync"] | ["attempts", _, "inputs"]);
    let claim =
        bearer_token(&parts.headers).filter(|_| is_protocol).and_then(|token| app.signer.verify(&token));
    claim.map(|claim| parts.extensions.insert::<Result<Caller>>(Ok(Caller::Executor(claim)))).is_some()
}

fn is_download(request: &Request) -> bool {
    let path = request.uri().path().trim_start_matches("/api/v1").split('/').collect::<Vec<_>>();
    request.method() == Method::GET
        && matches!(
            path[..],
            ["", "jobs", _, "result" | "spec"]
                | ["", "datasets", _, "partitions", _]
                | ["", "datasets", _, "content"]
                | ["", "pieces", _]
        )
}

fn is_upload(request: &Request) -> bool {
    request.method() == Method::PUT
        && ["/api/v1/datasets/", "/api/v1/attempts/"]
            .iter()
            .any(|start| request.uri().path().starts_with(start))
}
