//! The dashboard's routes. Its pages are in `slackwater-web`, and its data comes from the use cases.

mod session;

use askama::Template;
use axum::{
    Router,
    extract::State,
    http::{HeaderName, StatusCode, header},
    response::{Html, IntoResponse, Response},
    routing::{get, post},
};
use session::SignedIn;
use slackwater_model::{ExecutorState, Problem};
use slackwater_store::{DatasetFilter, ExecutorFilter, Listing};
use slackwater_web::{ASSETS, Account, GroupRow, Overview};

use crate::{
    api::extract::Path,
    app::App,
    error::{Error, Result},
};

const ROWS: u32 = 200;

const PAGE_HEADERS: [(HeaderName, &str); 3] = [
    (
        header::CONTENT_SECURITY_POLICY,
        "default-src 'none'; style-src 'self'; script-src 'self'; img-src 'self'; connect-src 'self'; \
         form-action 'self'; base-uri 'none'; frame-ancestors 'none'",
    ),
    (header::CACHE_CONTROL, "no-store"),
    (header::REFERRER_POLICY, "no-referrer"),
];

pub fn routes() -> Router<App> {
    Router::new()
        .route("/", get(overview))
        .route("/sign-in", get(session::sign_in_page).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/assets/{name}", get(asset))
}

fn render(status: StatusCode, page: &impl Template) -> Result<Response> {
    Ok((status, PAGE_HEADERS, Html(page.render().map_err(Error::bug)?)).into_response())
}

async fn overview(State(app): State<App>, SignedIn { user, csrf_token }: SignedIn) -> Result<Response> {
    use ExecutorState::{Active, Booting, Draining, Stopping};
    let groups = app.groups(&user, Listing::first(ROWS)).await?;
    let names: Vec<_> = groups.items.iter().map(|group| group.name.clone()).collect();
    let statuses = app.group_statuses(&user, &names).await?.into_iter();
    let not_gone =
        ExecutorFilter { states: vec![Booting, Active, Draining, Stopping], ..ExecutorFilter::default() };

    let page = Overview {
        groups: statuses
            .filter_map(|(name, status)| {
                Some(GroupRow {
                    group: groups.items.iter().find(|group| group.name == name)?.clone(),
                    status,
                })
            })
            .collect(),
        has_more_groups: groups.next_cursor.is_some(),
        executors: app.executors(&user, &not_gone, Listing::first(ROWS)).await?,
        datasets: app.datasets(&user, &DatasetFilter::default(), Listing::first(ROWS)).await?,
        now: app.store.now().await?,
        account: Account { name: user.name, role: user.role, csrf_token },
    };
    render(StatusCode::OK, &page)
}

async fn asset(Path(name): Path<String>) -> Result<Response> {
    let asset =
        ASSETS.iter().find(|asset| asset.name == name).ok_or_else(|| Problem::not_found("asset", &name))?;
    Ok(([(header::CONTENT_TYPE, asset.content_type), (header::CACHE_CONTROL, "no-cache")], asset.text)
        .into_response())
}
