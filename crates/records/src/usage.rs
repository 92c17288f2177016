//! What a transaction adds to the usage of each hour.

use std::{collections::BTreeMap, ops::Range};

use serde::{Deserialize, Serialize};
use slackwater_model::{Duration, JobId, Time, limits};

pub const HOUR: Duration = Duration::from_mins(60);
pub const MICROS_PER_HOUR: f64 = 3.6e9;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct UsageKey {
    pub pool: String,
    pub hour: Time,
    /// `None` for the pool's own time, and for work that is no attempt.
    pub job: Option<JobId>,
}

/// In microseconds of a slot, since a task may take only a few thousand.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct UsageSum {
    pub worked: i64,
    pub paid: i64,
    pub cost: Option<f64>,
}

#[derive(Clone, Debug, Default)]
pub struct UsageSums(pub BTreeMap<UsageKey, UsageSum>);

/// What a pool has had since it was last counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct PoolMeter {
    pub since: Time,
    pub slots: u32,
    pub own_busy_slots: u32,
    /// Of all of its executors together.
    pub price_per_hour: Option<f64>,
}

impl UsageSums {
    pub fn add_attempt(&mut self, (pool, job): (&str, JobId), span: Range<Time>, slots: u32) {
        for (hour, micros) in by_hour(span) {
            self.of(pool, hour, Some(job)).worked += micros * i64::from(slots);
        }
    }

    /// Executors work on through an outage, until they give up.
    pub fn add_pool(&mut self, pool: &str, meter: PoolMeter, now: Time) {
        for (hour, micros) in by_hour(meter.since..now.min(meter.since + limits::OUTAGE)) {
            let sum = self.of(pool, hour, None);
            sum.worked += micros * i64::from(meter.own_busy_slots);
            sum.paid += micros * i64::from(meter.slots);
            if let Some(price) = meter.price_per_hour {
                *sum.cost.get_or_insert(0.0) += price * micros as f64 / MICROS_PER_HOUR;
            }
        }
    }

    fn of(&mut self, pool: &str, hour: Time, job: Option<JobId>) -> &mut UsageSum {
        self.0.entry(UsageKey { pool: pool.to_owned(), hour, job }).or_default()
    }
}

/// The microseconds of `span` that fall in each hour.
fn by_hour(Range { start, end }: Range<Time>) -> impl Iterator<Item = (Time, i64)> {
    let hours = std::iter::successors(Some(start.floor(HOUR)), |hour| Some(*hour + HOUR));
    let hours = hours.take_while(move |hour| start < end && *hour < end);
    hours
        .map(move |hour| (hour, end.min(hour + HOUR).0.as_microsecond() - start.max(hour).0.as_microsecond()))
}
