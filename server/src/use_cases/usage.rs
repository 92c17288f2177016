//! Reports of usage.

use axum::{http::header, response::IntoResponse};
use serde::Deserialize;
use slackwater_model::{
    DateOrTime, Duration, Problem, UsageAmounts, UsageBy, UsageReport, UsageRow, check_name, limits,
};
use slackwater_records::HOUR;
use slackwater_store::{Listing, UsageFilter, UsageSlices};
use utoipa::IntoParams;

use super::visible;
use crate::{
    app::App,
    auth::User,
    error::{Error, Result},
    http::extract::known_word,
};

const DAY: Duration = Duration::from_mins(24 * 60);
const WEEK: Duration = Duration::from_mins(7 * 24 * 60);
/// Before the day on which the report ends, which makes thirty.
const USUAL_DAYS: Duration = Duration::from_mins(29 * 24 * 60);
/// As many as a chart can tell apart.
const POINTS: u64 = 200;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub struct UsageQuery {
    /// It is rounded down to an hour. By default the report has thirty days.
    pub from: Option<DateOrTime>,
    /// The first instant that does not count, rounded up to an hour; now if left out.
    pub to: Option<DateOrTime>,
    /// `group` if left out, or `label` if there is one.
    #[serde(default, deserialize_with = "known_word")]
    pub by: Option<UsageBy>,
    /// Only the values of the label with this name, so that the rows add up to the total.
    pub label: Option<String>,
    /// Only this group, and deleted ones of that name.
    pub group: Option<String>,
}

impl App {
    pub async fn usage(
        &self,
        user: &User,
        UsageQuery { from, to, by, label, group }: UsageQuery,
    ) -> Result<UsageReport> {
        let groups =
            visible(user, Listing::<()> { groups: group.map(|group| vec![group]), after: None, limit: 0 })?
                .groups;
        let by = by.unwrap_or(if label.is_some() { UsageBy::Label } else { UsageBy::Group });
        if let Some(name) = &label {
            let rule = if by == UsageBy::Label {
                check_name(name, limits::NAME_BYTES)
            } else {
                Err("is only for by=label".to_owned())
            };
            rule.map_err(|rule| Problem::invalid_field("label", rule))?;
        }
        let end = match to {
            Some(to) => to.0,
            None => self.store.now().await?,
        };
        let last_hour = (end - Duration::from_millis(1)).floor(HOUR);
        let (from, to) =
            (from.map_or(last_hour.floor(DAY) - USUAL_DAYS, |from| from.0.floor(HOUR)), last_hour + HOUR);
        if from >= end {
            return Err(Problem::invalid_field("from", format!("must be before `to`, which is {end}")).into());
        }
        let step = [HOUR, DAY].into_iter().find(|step| to.since(from) / POINTS <= *step).unwrap_or(WEEK);
        let UsageSlices { rows, omitted, points } =
            self.store.usage(&UsageFilter { range: from..to, step, by, label, groups }).await?;
        let total =
            points.iter().map(|point| point.usage).fold(UsageAmounts::default(), |sum, part| UsageAmounts {
                worked_slot_hours: sum.worked_slot_hours + part.worked_slot_hours,
                paid_slot_hours: sum.paid_slot_hours + part.paid_slot_hours,
                cost: sum.cost.into_iter().chain(part.cost).reduce(|sum, part| sum + part),
            });
        Ok(UsageReport { from, to, by, items: rows, omitted, total, step, points })
    }
}

/// The file begins with `prefix`. A report that lacks rows is refused, since the file could not say so.
pub fn usage_csv(report: &UsageReport, prefix: &str) -> Result<impl IntoResponse + use<>> {
    if report.omitted > 0 {
        let rule = format!(
            "gives more than {} rows; name a label or a group, or ask for a shorter time",
            limits::USAGE_ROWS
        );
        return Err(Problem::invalid_field("by", rule).into());
    }
    // All text is quoted, or a spreadsheet that expects semicolons would begin a new cell at one.
    let mut file =
        csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::from(prefix));
    file.write_record([report.by.as_str(), "worked_slot_hours", "paid_slot_hours", "cost"])
        .map_err(Error::bug)?;
    for UsageRow { key, usage } in &report.items {
        let key = key.as_deref().unwrap_or_default();
        let guard = if key.starts_with(|first: char| !first.is_alphabetic()) { "'" } else { "" };
        let amounts = [Some(usage.worked_slot_hours), Some(usage.paid_slot_hours), usage.cost];
        let amounts = amounts.map(|amount| amount.map(|amount| format!("{amount:.6}")).unwrap_or_default());
        file.write_record([format!("{guard}{key}")].into_iter().chain(amounts)).map_err(Error::bug)?;
    }
    Ok(([(header::CONTENT_TYPE, "text/csv; charset=utf-8")], file.into_inner().map_err(Error::bug)?))
}
