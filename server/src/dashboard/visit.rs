//! A request from someone who is signed in. What a form has posted is only ever acted on through [`Visit::ask`].

use std::str::FromStr;

use axum::{
    extract::{FromRequest, Request},
    http::{Method, StatusCode},
    response::{IntoResponse, Response},
};
use serde_json::Value;
use slackwater_model::{Event, Problem, limits};
use slackwater_planner::Consent;
use slackwater_store::{EventFilter, Listing};
use slackwater_web::{Account, Address, Dialog, FORM_KEY, Frame};

use super::{go_to, post::Posted, render, session};
use crate::{
    app::App,
    auth::{Permission, User},
    error::{Error, Result},
    http::extract::refuse_nul,
    secrets,
    use_cases::{LOSS_GREW, Mode},
};

pub const ROWS: u32 = 50;
const RECENT_EVENTS: u32 = 10;

pub struct Visit {
    pub app: App,
    pub user: User,
    pub frame: Frame,
    pub posted: Option<Posted>,
    session: String,
}

impl FromRequest<App> for Visit {
    type Rejection = Response;

    async fn from_request(request: Request, app: &App) -> std::result::Result<Self, Response> {
        let here = Address::new(request.uri().path(), request.uri().query().unwrap_or_default());
        let is_post = request.method() == Method::POST;
        match Self::read(request, app, here.clone()).await {
            Ok(Some(visit)) => Ok(visit),
            Ok(None) => Err(session::to_sign_in(&here, is_post)),
            Err(error) => Err(error.into_response()),
        }
    }
}

impl Visit {
    async fn read(mut request: Request, app: &App, here: Address) -> Result<Option<Self>> {
        let Some(cookie) = session::cookie(request.headers()) else { return Ok(None) };
        let posted = request.extensions_mut().remove();
        let Some(user) = app.session_user(&cookie).await? else { return Ok(None) };
        refuse_nul(&here.query())?;
        let account = Account {
            name: user.name.clone(),
            role: user.role,
            groups: user.groups.clone(),
            csrf_token: session::csrf_token(app, &cookie),
            may_read: user.may(Permission::Read),
            may_use: user.may(Permission::Use),
            may_operate: user.may(Permission::Operate),
            may_administer: user.may(Permission::Administer),
        };
        let frame = Frame { account, now: app.store.now().await?, here, server_url: app.url.clone() };
        Ok(Some(Self { app: app.clone(), user, frame, posted, session: cookie }))
    }

    /// A parameter of the address, if it is there.
    pub fn parameter<T: FromStr<Err: ToString>>(&self, name: &str) -> Result<Option<T>> {
        let text = Some(self.frame.here.get(name)).filter(|text| !text.is_empty());
        let parsed = text.map(str::parse::<T>).transpose();
        Ok(parsed.map_err(|error| Problem::invalid_field(name, error.to_string()))?)
    }

    /// The page of a list that the address asks for.
    pub fn listing<Key: FromStr<Err: ToString>>(&self) -> Result<Listing<Key>> {
        let groups = self.parameter::<String>("group")?.map(|group| vec![group]);
        Ok(Listing { groups, after: self.parameter("cursor")?, limit: ROWS })
    }

    pub fn entry(&self, name: &str) -> Option<String> {
        self.posted.as_ref()?.entries.get(name).cloned()
    }

    /// Nobody can work it out without this session's cookie, which is stored nowhere.
    pub fn secret_for(&self, purpose: &str) -> String {
        self.app.signer.sign(&format!("secret {} {purpose}", self.session))
    }

    /// The loss that the dialog showed when it was confirmed.
    pub fn consent(&self) -> Mode {
        let (seen, allows_more_of_the_same) =
            self.posted.as_ref().map(|posted| Dialog::agreed_to(&posted.entries)).unwrap_or_default();
        Mode::DoWith(Box::new(Consent { seen, allows_more_of_the_same }))
    }

    /// It keeps its key for as long as it is being corrected.
    pub fn render(&self, status: StatusCode, mut dialog: Dialog) -> Result<Response> {
        dialog.form.hide(FORM_KEY, self.entry(FORM_KEY).unwrap_or_else(|| secrets::random_secret("form")));
        render(status, &dialog)
    }

    pub async fn group_names(&self) -> Result<Vec<String>> {
        let groups = self.app.groups(&self.user, Listing::first(limits::PAGE)).await?;
        Ok(groups.items.into_iter().map(|group| group.name).collect())
    }

    pub async fn recent_events(&self, group: &str, filter: EventFilter) -> Result<Vec<Event>> {
        Ok(self.app.events(&self.user, &filter, Listing::of_group(group, RECENT_EVENTS)).await?.items)
    }

    /// Shows `dialog`, or carries out what was entered in it and goes back.
    pub async fn confirm<T, Act: Future<Output = Result<T>>>(
        &self,
        dialog: Dialog,
        act: impl FnOnce(Value) -> Act,
    ) -> Result<Response> {
        let back = dialog.back.clone();
        self.ask(dialog, |body| async move { act(body).await.map(|_| go_to(&back)) }).await
    }

    /// The same, for an action that gives its own answer. A refusal keeps what was entered.
    pub async fn ask<Act: Future<Output = Result<Response>>>(
        &self,
        mut dialog: Dialog,
        act: impl FnOnce(Value) -> Act,
    ) -> Result<Response> {
        let Some(Posted { entries, is_stale, .. }) = &self.posted else {
            return self.render(StatusCode::OK, dialog);
        };
        dialog.form.fill(entries);
        if *is_stale {
            dialog.warn(
                "You have signed in again since this form was opened, so nothing was changed. Send it again.",
            );
            return self.render(StatusCode::FORBIDDEN, dialog);
        }
        let outcome = match dialog.form.body() {
            Ok(body) => act(body).await,
            Err(problem) => Err(Error(problem)),
        };
        outcome.or_else(|error| {
            match error.0.code == LOSS_GREW {
                true => dialog.warn_of_growth(),
                false => dialog.form.blame(&error.0),
            }
            self.render(error.status(), dialog)
        })
    }
}
