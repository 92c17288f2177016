//! Floors and caps by the time of day.

#[cfg(feature = "internal")]
mod windows;

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay, skip_serializing_none};
use utoipa::ToSchema;

use super::AllocationPolicy;
use crate::{Faults, Time, limits};

/// A window of the week in which another minimum or maximum holds.
#[skip_serializing_none]
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[non_exhaustive]
#[schema(examples(json!({
    "days": ["mon-fri"], "from": "08:00", "to": "18:00", "time_zone": "Europe/Berlin", "min_parallelism": 8
})))]
pub struct Schedule {
    /// The days on which it opens; every day if left out.
    pub days: Option<Vec<Days>>,
    pub from: TimeOfDay,
    /// Unless it is later than `from`, it is on the next day.
    pub to: TimeOfDay,
    /// A name such as `Europe/Berlin`, or `UTC`.
    pub time_zone: String,
    #[schema(maximum = 1_000_000)]
    pub min_parallelism: Option<u32>,
    #[schema(maximum = 1_000_000)]
    pub max_parallelism: Option<u32>,
}

impl Schedule {
    pub fn new(from: TimeOfDay, to: TimeOfDay, time_zone: impl Into<String>) -> Self {
        Self {
            days: None,
            from,
            to,
            time_zone: time_zone.into(),
            min_parallelism: None,
            max_parallelism: None,
        }
    }

    pub(super) fn check_all(schedules: &[Self], policy: &AllocationPolicy, faults: &mut Faults) {
        const FIELD: &str = "dynamic_allocation.schedules";
        if schedules.len() > limits::SCHEDULES {
            return faults.add(FIELD, format!("must list at most {} windows", limits::SCHEDULES));
        }
        for (position, schedule) in schedules.iter().enumerate() {
            faults.within(&format!("{FIELD}[{position}]"), |faults| schedule.check(policy, faults));
        }
    }

    fn check(&self, policy: &AllocationPolicy, faults: &mut Faults) {
        if self.days.as_ref().is_some_and(|days| !(1..=DAYS.len()).contains(&days.len())) {
            faults.add("days", "must list 1 to 7 days, or be left out for every day");
        }
        #[cfg(feature = "internal")]
        if self.zone().is_none() {
            faults.add(
                "time_zone",
                "must be the name of a time zone, such as Europe/Berlin, America/New_York or UTC",
            );
        }
        let each = policy.executor_parallelism.max(1);
        if self.max_parallelism.is_some_and(|max| (1..each).contains(&max)) {
            faults.add("max_parallelism", format!("must be 0, or at least executor_parallelism ({each})"));
        }
        match (self.min_parallelism, self.max_parallelism.or(policy.max_parallelism)) {
            (None, _) if self.max_parallelism.is_none() && !faults.has("max_parallelism") => {
                faults.add("min_parallelism", "is required unless there is a max_parallelism");
            }
            (Some(min), Some(max)) if min.next_multiple_of(each) > max => {
                faults.add(
                    "min_parallelism",
                    format!("must fit max_parallelism ({max}) in executors of {each}"),
                );
            }
            _ => {}
        }
    }
}

/// What a pool's `schedules` make of its minimum and maximum.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, ToSchema)]
#[cfg_attr(may_grow, non_exhaustive)]
pub struct ScheduledLimits {
    pub min_parallelism: u32,
    pub max_parallelism: u32,
    /// They hold at least until then.
    pub until: Time,
}

const DAYS: [&str; 7] = ["monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday"];

/// A day of the week, or a run of them that may pass Sunday. Monday is 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub struct Days {
    first: usize,
    last: usize,
}

impl FromStr for Days {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.to_lowercase();
        let day = |name: &str| DAYS.iter().position(|day| name.len() >= 3 && day.starts_with(name));
        let (first, last) = text.split_once(['-', '–']).unwrap_or((&text, &text));
        let days = day(first.trim()).zip(day(last.trim())).map(|(first, last)| Self { first, last });
        days.ok_or_else(|| "must be one day such as \"sat\", or a run such as \"mon-fri\"".to_owned())
    }
}

impl fmt::Display for Days {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, last] = [self.first, self.last].map(|day| &DAYS[day][..3]);
        if first == last { formatter.write_str(first) } else { write!(formatter, "{first}-{last}") }
    }
}

text_schema!(
    Days,
    format = "days",
    example = "mon-fri",
    "A day of the week such as `sat`, or a run such as `mon-fri`."
);

/// Minutes after midnight, up to a whole day.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, SerializeDisplay, DeserializeFromStr)]
pub struct TimeOfDay(u16);

impl TimeOfDay {
    pub(crate) const RULE: &str = "must be a time from \"00:00\" to \"24:00\", such as \"08:30\" in quotes";
}

impl FromStr for TimeOfDay {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let ([hours, minutes] | [hours, minutes, "00"]) = Vec::from_iter(text.trim().split(':'))[..] else {
            return Err(Self::RULE.to_owned());
        };
        match (hours.parse::<u16>(), minutes.parse::<u16>(), minutes.len()) {
            (Ok(hours @ 0..24), Ok(minutes @ 0..60), 2) | (Ok(hours @ 24), Ok(minutes @ 0), 2) => {
                Ok(Self(hours * 60 + minutes))
            }
            _ => Err(Self::RULE.to_owned()),
        }
    }
}

impl fmt::Display for TimeOfDay {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:02}:{:02}", self.0 / 60, self.0 % 60)
    }
}

text_schema!(TimeOfDay, format = "time-of-day", example = "08:30", "A time from `00:00` to `24:00`.");

#[cfg(test)]
#[cfg(feature = "internal")]
mod tests {
    use serde_json::{Value, json};

    use crate::{Document, GroupSpec, document::faults_of};

    fn with(change: Value) -> Value {
        let mut window = json!({ "from": "08:00", "to": "18:00", "time_zone": "UTC", "min_parallelism": 2 });
        window.as_object_mut().unwrap().extend(change.as_object().unwrap().clone());
        let allocation = json!({ "enabled": true, "max_parallelism": 7, "executor_parallelism": 2, "schedules": [window] });
        json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation })
    }

    #[test]
    fn each_rule_names_its_field() {
        for (change, fault) in [
            (json!({ "days": [] }), "days: must list 1 to 7"),
            (json!({ "days": ["mon,tue"] }), "days[0]: must be one day"),
            (json!({ "days": ["t"] }), "days[0]: must be one day"),
            (json!({ "from": 510 }), "from: must be a time"),
            (json!({ "from": "8am" }), "from: must be a time"),
            (json!({ "from": "8:5" }), "from: must be a time"),
            (json!({ "to": "24:01" }), "to: must be a time"),
            (json!({ "time_zone": "PST" }), "time_zone: must be the name"),
            (json!({ "time_zone": "Etc/Unknown" }), "time_zone: must be the name"),
            (json!({ "min_parallelism": null }), "min_parallelism: is required unless"),
            (json!({ "min_parallelism": 7 }), "min_parallelism: must fit max_parallelism (7)"),
            (json!({ "min_parallelism": null, "max_parallelism": 1 }), "max_parallelism: must be 0, or"),
        ] {
            let (faults, fault) =
                (faults_of::<GroupSpec>(with(change)), format!("dynamic_allocation.schedules[0].{fault}"));
            assert!(matches!(&faults[..], [only] if only.starts_with(&fault)), "{fault} in {faults:?}");
        }
    }

    #[test]
    fn every_spelling_is_written_back_in_one() {
        let typed = json!({ "days": ["Monday – Wed", "THURS"], "from": "8:00", "to": "18:00:00" });
        let clean = json!({ "days": ["mon-wed", "thu"] });
        assert_eq!(json!(GroupSpec::read(with(typed)).unwrap()), with(clean));
    }
}
