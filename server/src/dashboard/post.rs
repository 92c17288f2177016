//! A posted form on its way to its handler: carried out once however often it comes, and kept if it cannot be.

use std::{collections::BTreeMap, time::Duration};

use axum::{
    extract::{FromRequest, Request},
    handler::Handler,
    http::{StatusCode, header},
    response::Response,
};
use slackwater_model::{Problem, limits};
use slackwater_store::{Post, SecretHash};
use slackwater_web::{Address, Entries, FORM_KEY};
use tokio::time::{Instant, sleep};

use super::{go_to, session};
use crate::{
    app::App,
    auth::forbidden,
    error::{Error, Result},
    http::{body::Body, extract::header_text},
    secrets,
};

/// Longer than a request waits for a group's lock.
const PATIENCE: Duration = Duration::from_secs(20);
const LOOK_EVERY: Duration = Duration::from_millis(50);

#[derive(Clone)]
pub struct Posted {
    pub entries: Entries,
    /// The same for every repeat of this post, and for no other.
    pub key: SecretHash,
    /// It was opened in another session, so it is only shown again.
    pub is_stale: bool,
}

pub(super) async fn take<H: Handler<T, App>, T: 'static>(
    app: App,
    request: Request,
    handler: H,
) -> Result<Response> {
    let (parts, body) = request.into_parts();
    let (headers, here) =
        (&parts.headers, Address::new(parts.uri.path(), parts.uri.query().unwrap_or_default()));
    let body = Body::from_request(Request::from_parts(parts.clone(), body), &app).await?;
    let entries = session::read_form(body, limits::FORM_BYTES).await?;
    let key = secrets::hash(&format!("{here} {:?}", BTreeMap::from_iter(&entries)));
    let is_signed = session::is_signed(&app, headers, &entries);
    let is_own_form = entries.contains_key(FORM_KEY) && session::is_same_origin(headers) != Some(false);

    if app.session_user(&session::cookie(headers).unwrap_or_default()).await?.is_none() {
        // The first of two clicks may have ended the session, by revoking its token.
        if is_signed && let Some(answer) = earlier_answer(&app, &key).await? {
            return Ok(answer);
        }
        return session::after_it_ended(&app, headers, &here, is_own_form.then_some(entries));
    }
    if !is_own_form {
        return Err(forbidden("This did not come from a form of this dashboard. Open the form again.").into());
    }
    let mut request = Request::from_parts(parts, axum::body::Body::empty());
    request.extensions_mut().insert(Posted { entries, key, is_stale: !is_signed });
    if !is_signed {
        return Ok(handler.call(request, app).await);
    }
    // In a task of its own, since a browser hangs up on the first click when there is a second.
    tokio::spawn(once(app.clone(), key, handler.call(request, app))).await.map_err(Error::bug)?
}

/// Only an action that was done leads to another page. One that was refused may be tried again.
async fn once(app: App, key: SecretHash, handling: impl Future<Output = Response>) -> Result<Response> {
    while !app.store.begin_post(&key).await? {
        if let Some(answer) = earlier_answer(&app, &key).await? {
            return Ok(answer);
        }
    }
    let response = handling.await;
    let address = header_text(response.headers(), header::LOCATION.as_str());
    let address = address.filter(|_| response.status() == StatusCode::SEE_OTHER);
    // The answer is true either way. A repeat then learns that the outcome is not known.
    drop(app.store.end_post(&key, address.as_deref()).await);
    Ok(response)
}

async fn earlier_answer(app: &App, key: &SecretHash) -> Result<Option<Response>> {
    let deadline = Instant::now() + PATIENCE;
    loop {
        match app.store.post(key).await? {
            None => return Ok(None),
            Some(Post::LedTo(address)) => return Ok(Some(go_to(&address))),
            Some(Post::UnderWay) if Instant::now() < deadline => sleep(LOOK_EVERY).await,
            Some(Post::UnderWay) => {
                let detail = "This form was sent before, and what came of that is not known. The events show whether \
                              it was done; if not, open the form again.";
                return Err(Problem::conflict("outcome_unknown", detail).into());
            }
        }
    }
}
