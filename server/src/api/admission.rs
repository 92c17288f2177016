//! Refusing at once what the server has no room for. Syncs are never refused here: each is a heartbeat.

use std::sync::{Arc, OnceLock};

use axum::{
    body::{Body, HttpBody},
    extract::{Request, State},
    middleware::Next,
    response::Response,
};
use futures_util::StreamExt;
use slackwater_model::limits::{BODY_BYTES, LARGE_BODIES_AT_ONCE, REQUESTS_AT_ONCE, WAITS_AT_ONCE};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};
use url::form_urlencoded;

use super::extract::header_text;
use crate::{
    dispatch::Dispatch,
    error::{Error, Result},
};

pub(super) struct Room {
    dispatch: Dispatch,
    requests: Semaphore,
    waits: Semaphore,
    large_bodies: Arc<Semaphore>,
}

impl Room {
    pub fn new(dispatch: Dispatch) -> Arc<Self> {
        let [requests, waits, large_bodies] =
            [REQUESTS_AT_ONCE, WAITS_AT_ONCE, LARGE_BODIES_AT_ONCE].map(Semaphore::new);
        Arc::new(Self { dispatch, requests, waits, large_bodies: Arc::new(large_bodies) })
    }
}

pub(super) async fn admit(
    State(room): State<Arc<Room>>,
    mut request: Request,
    next: Next,
) -> Result<Response> {
    if request.uri().path().starts_with("/api/") {
        room.dispatch.traffic().note_request();
    }
    if is_vital(&request) {
        return Ok(next.run(request).await);
    }
    let waits = form_urlencoded::parse(request.uri().query().unwrap_or_default().as_bytes())
        .any(|(name, _)| name == "wait");
    let length = request.body().size_hint().exact();
    let (places, limit, what) = if length > Some(BODY_BYTES as u64) {
        (&*room.large_bodies, LARGE_BODIES_AT_ONCE, "large requests")
    } else if waits {
        (&room.waits, WAITS_AT_ONCE, "requests that wait")
    } else {
        (&room.requests, REQUESTS_AT_ONCE, "requests")
    };
    let full = |_| Error::overloaded(&format!("The server has {limit} {what} at once, which is its limit."));
    let (_place, large_place) = (places.try_acquire().map_err(full)?, Arc::new(OnceLock::new()));
    if length.is_none() {
        request = request.map(|body| pause_once_large(body, room.large_bodies.clone(), large_place.clone()));
    }
    Ok(next.run(request).await)
}

fn is_vital(request: &Request) -> bool {
    match request.uri().path().split('/').collect::<Vec<_>>()[..] {
        ["", "api", "v1", "executors", _, "sync"] | ["", "api", "v1", "attempts", _, "inputs"] => true,
        // An executor that was launched because of the load.
        ["", "api", "v1", "executors"] => {
            header_text(request.headers(), "authorization").is_some_and(|token| token.contains(" swl_"))
        }
        ["", "healthz" | "readyz" | "metrics"] => true,
        _ => false,
    }
}

/// A body without a length waits for its `place` among the large ones when it turns out to be one.
fn pause_once_large(
    body: Body,
    places: Arc<Semaphore>,
    place: Arc<OnceLock<Option<OwnedSemaphorePermit>>>,
) -> Body {
    let mut bytes = 0;
    Body::from_stream(body.into_data_stream().then(move |chunk| {
        bytes += chunk.as_ref().map_or(0, |chunk| chunk.len());
        let (places, place) = (places.clone(), place.clone());
        async move {
            if bytes > BODY_BYTES && place.get().is_none() {
                drop(place.set(places.acquire_owned().await.ok()));
            }
            chunk
        }
    }))
}
