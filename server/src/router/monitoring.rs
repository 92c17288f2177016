//! Routes for those who watch the server: health, readiness and metrics.

use std::time::Instant;

use axum::{
    Router,
    extract::{MatchedPath, Request, State},
    http::{Method, header},
    middleware::Next,
    response::{IntoResponse, Response},
    routing::get,
};

use crate::{
    app::App,
    auth::User,
    error::{Error, Result},
};

pub(super) fn routes() -> Router<App> {
    Router::new()
        .route("/healthz", get(async || "ok\n"))
        .route("/readyz", get(readiness))
        .route("/metrics", get(metrics))
}

/// A loop that fails is shown, but the server stays ready: every replica would have the same fault, and
/// taking them all out of service would make it an outage.
async fn readiness(State(app): State<App>) -> Result<String> {
    if app.closing.is_cancelled() {
        return Err(Error::unavailable("The server is shutting down."));
    }
    app.store.ping().await?;
    Ok(match app.background.failing()[..] {
        [] => "ok\n".to_owned(),
        ref failing => format!("degraded; failing and retried: {}\n", failing.join(", ")),
    })
}

async fn metrics(State(app): State<App>, user: User) -> Result<impl IntoResponse> {
    Ok(([(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")], app.metrics(&user).await?))
}

pub(super) async fn measure(State(app): State<App>, request: Request, next: Next) -> Response {
    // A client can make up paths and methods, but must not make up labels.
    const METHODS: [Method; 6] =
        [Method::GET, Method::HEAD, Method::POST, Method::PUT, Method::PATCH, Method::DELETE];
    let method = METHODS.into_iter().find(|method| method == request.method());
    let (route, started_at) = (request.extensions().get::<MatchedPath>().cloned(), Instant::now());
    let response = next.run(request).await;
    let (route, method) = (
        route.as_ref().map_or("other", MatchedPath::as_str),
        method.as_ref().map_or("other", Method::as_str),
    );
    app.dispatch.metrics().note_request(route, method, response.status().as_u16(), started_at.elapsed());
    response
}
