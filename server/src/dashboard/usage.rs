//! The page of usage.

use axum::{Router, response::Response, routing::get};
use slackwater_model::{DateOrTime, Duration, UsageReport};
use slackwater_web::UsagePage;

use super::{attachment, show, visit::Visit};
use crate::{
    app::App,
    error::Result,
    use_cases::{UsageQuery, usage_csv},
};

/// Without it, Excel takes the file to be in the system's own encoding.
const BYTE_ORDER_MARK: &str = "\u{feff}";

pub(super) fn routes() -> Router<App> {
    Router::new().route("/usage", get(usage)).route("/usage/csv", get(download))
}

/// The page asks for the last day that counts, as people say it.
async fn report(visit: &Visit) -> Result<UsageReport> {
    let last = visit.parameter::<DateOrTime>("through")?;
    let query = UsageQuery {
        from: visit.parameter("from")?,
        to: last.map(|last| (last.0 + Duration::from_mins(24 * 60)).into()),
        by: visit.parameter("by")?,
        label: visit.parameter("label")?.filter(|_| visit.frame.here.get("by") == "label"),
        group: visit.parameter("group")?,
    };
    visit.app.usage(&visit.user, query).await
}

async fn usage(visit: Visit) -> Result<Response> {
    show(&UsagePage { report: report(&visit).await?, groups: visit.group_names().await?, frame: visit.frame })
}

async fn download(visit: Visit) -> Result<Response> {
    let report = report(&visit).await?;
    let name = format!("usage by {} from {}.csv", report.by, report.from.0.strftime("%F"));
    Ok(attachment(&name, usage_csv(&report, BYTE_ORDER_MARK)?))
}
