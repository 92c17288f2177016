//! Who has used how many slot-hours, and what those cost.

use std::{fmt, str::FromStr};

use jiff::{civil::Date, tz::Offset};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

use crate::{Duration, Time};

wire_enum! {
    /// What the rows of a report of usage stand for.
    UsageBy {
        Group = "group",
        /// The `submitted_by` of jobs.
        Owner = "owner",
        /// One of their `labels`.
        Label = "label",
    }
}

/// The usage from one whole hour to another.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct UsageReport {
    pub from: Time,
    /// The first instant that does not count.
    pub to: Time,
    pub by: UsageBy,
    /// The most worked first. By label, a job counts in the row of each label that it has.
    pub items: Vec<UsageRow>,
    /// How many further rows there are, each smaller than any of those.
    pub omitted: u64,
    pub total: UsageAmounts,
    /// The time that each point covers: an hour, a day or a week.
    pub step: Duration,
    /// The total over time, oldest first. A step without any usage is left out.
    pub points: Vec<UsagePoint>,
}

/// The usage of one group, owner or label.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct UsageRow {
    /// Its name, or for a label `name=value`. Null for the rest: jobs without such a label, the work of engines, and
    /// hours in which a pool did no work.
    #[schema(required)]
    pub key: Option<String>,
    pub usage: UsageAmounts,
}

/// The usage within one step.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct UsagePoint {
    /// When the step begins.
    pub at: Time,
    pub usage: UsageAmounts,
}

/// Slot-hours and money.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct UsageAmounts {
    /// The time of each attempt, times its slots.
    pub worked_slot_hours: f64,
    /// The time of each executor, times its slots. Each hour of a pool is divided in proportion to the work in it.
    pub paid_slot_hours: f64,
    /// What that time cost; null unless some of it had a `price_per_hour`.
    #[schema(required)]
    pub cost: Option<f64>,
}

/// An instant as people type it: in RFC 3339, or as a date, which means the start of that day in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
#[non_exhaustive]
pub struct DateOrTime(pub Time);

impl From<Time> for DateOrTime {
    fn from(time: Time) -> Self {
        Self(time)
    }
}

impl FromStr for DateOrTime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        // A date would also be read from the start of a time without an offset.
        let date = || text.parse::<Date>().ok().filter(|_| text.len() == "2027-01-31".len());
        let time = text.parse().ok().or_else(|| Offset::UTC.to_timestamp(date()?.into()).ok()).map(Time);
        time.filter(|time| *time >= Time::EPOCH).map(Self).ok_or_else(|| {
            "must be a date such as 2027-01-31, or a time such as 2027-01-31T08:00:00Z, from 1970 on"
                .to_owned()
        })
    }
}

impl fmt::Display for DateOrTime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(formatter)
    }
}

text_schema!(
    DateOrTime,
    format = "date-or-time",
    example = "2027-01-31",
    "A time in RFC 3339, or a date in UTC."
);
