//! When schedules are open, and what holds then.

use std::ops::Range;

use jiff::{
    ToSpan,
    civil::Date,
    tz::{TimeZone, TimeZoneDatabase},
};

use super::{Days, Schedule, ScheduledLimits, TimeOfDay};
use crate::{AllocationPolicy, Duration, PoolSettings, Time};

/// From the day before yesterday, since `from` may be 24:00, until each schedule has opened again.
const DAYS_AROUND: Range<i32> = -2..9;
/// A longer `boot_timeout` is a safeguard, and not a time that a launch takes.
const LONGEST_LEAD: Duration = Duration::from_mins(60);

impl Days {
    fn contains(self, date: Date) -> bool {
        let after_first = |day: usize| (day + 7 - self.first) % 7;
        after_first(date.weekday().to_monday_zero_offset() as usize) <= after_first(self.last)
    }
}

impl Schedule {
    pub(super) fn zone(&self) -> Option<TimeZone> {
        TimeZoneDatabase::bundled().get(self.time_zone.trim()).ok().filter(|zone| !zone.is_unknown())
    }

    fn windows_around(&self, now: Time) -> Vec<Range<Time>> {
        let Some(zone) = self.zone() else { return Vec::new() };
        // A time that the clocks skip is as much later as they jump, and one that they repeat is the first.
        let at = |date: Date, TimeOfDay(minutes)| {
            let local = date.at(0, 0, 0, 0).checked_add(i32::from(minutes).minutes()).ok()?;
            zone.to_timestamp(local).ok().map(Time)
        };
        let today = zone.to_datetime(now.0).date();
        let dates = DAYS_AROUND.filter_map(|days| today.checked_add(days.days()).ok());
        let listed =
            dates.filter(|date| self.days.as_ref().is_none_or(|all| all.iter().any(|it| it.contains(*date))));
        let window = |date: Date| {
            let last = if self.to > self.from { date } else { date.tomorrow().ok()? };
            Some(at(date, self.from)?..at(last, self.to)?)
        };
        listed.filter_map(window).collect()
    }
}

impl PoolSettings {
    /// `None` unless it scales and has schedules.
    pub fn limits_at(&self, now: Time) -> Option<ScheduledLimits> {
        let AllocationPolicy { enabled, min_parallelism, executor_parallelism: each, boot_timeout, .. } =
            self.dynamic_allocation;
        let usual_max = self.dynamic_allocation.max_parallelism.filter(|_| enabled)?;
        let windows = self
            .schedules
            .iter()
            .flat_map(|it| it.windows_around(now).into_iter().map(move |open| (it, open)));
        let windows = Vec::from_iter(windows);
        let open_at =
            |time: Time| windows.iter().filter(move |(_, open)| open.contains(&time)).map(|(it, _)| it);
        let cap_at = |time| open_at(time).filter_map(|it| it.max_parallelism).min();
        let within = |min: u32, max: u32| min.min(max - max % each);
        let floor_at = |time| {
            let min = open_at(time).filter_map(|it| it.min_parallelism).max().unwrap_or(min_parallelism);
            within(min, cap_at(time).unwrap_or(usual_max))
        };

        let lead = boot_timeout.min(LONGEST_LEAD);
        let changes = windows.iter().flat_map(|(_, open)| [open.start, open.end]).filter(|at| *at > now);
        let coming = changes.clone().filter(|at| *at <= now + lead).map(floor_at);
        let min = coming.fold(floor_at(now), u32::max);
        let max = cap_at(now).unwrap_or(usual_max.max(min.next_multiple_of(each)));
        let next = changes.clone().min()?;
        let rises = changes.filter(|at| *at > now + lead && *at < next + lead && floor_at(*at) > min);
        let until = rises.min().map_or(next, |at| at - lead);
        Some(ScheduledLimits { min_parallelism: within(min, max), max_parallelism: max, until })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use crate::{Document, GroupSpec, Time};

    /// Each change of the minimum or maximum in the days from `start`, as `UTC time: min-max`.
    fn changes(start: &str, days: u64, schedules: Value) -> Vec<String> {
        let allocation = json!({
            "enabled": true, "max_parallelism": 8, "executor_parallelism": 2, "boot_timeout": "1min", "schedules": schedules,
        });
        let spec =
            GroupSpec::read(json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation }));
        let pool = spec.unwrap().effective().all_pools().remove(0);
        let mut now = Time(format!("{start}T00:00Z").parse().unwrap());
        let (end, mut last, mut seen) =
            (now + crate::Duration::from_mins(days * 24 * 60), (0, 8), Vec::new());
        while now < end {
            let limits = pool.limits_at(now).unwrap();
            let (min, max) = (limits.min_parallelism, limits.max_parallelism);
            if std::mem::replace(&mut last, (min, max)) != (min, max) {
                seen.push(format!("{}: {min}-{max}", now.0.strftime("%d %H:%M")));
            }
            now = limits.until;
        }
        seen
    }

    fn in_berlin(from: &str, to: &str) -> Value {
        json!([{ "from": from, "to": to, "time_zone": "Europe/Berlin", "max_parallelism": 2 }])
    }

    #[test]
    fn a_window_follows_the_clock_on_the_wall_through_both_changes_of_daylight_saving() {
        let day = || in_berlin("08:00", "18:00");
        assert_eq!(
            changes("2027-03-27", 2, day()),
            ["27 07:00: 0-2", "27 17:00: 0-8", "28 06:00: 0-2", "28 16:00: 0-8"]
        );
        assert_eq!(
            changes("2027-10-30", 2, day()),
            ["30 06:00: 0-2", "30 16:00: 0-8", "31 07:00: 0-2", "31 17:00: 0-8"]
        );
    }

    #[test]
    fn a_skipped_time_is_an_hour_later_and_a_repeated_one_is_the_first() {
        assert_eq!(changes("2027-03-28", 1, in_berlin("02:15", "02:45")), ["28 01:15: 0-2", "28 01:45: 0-8"]);
        assert_eq!(changes("2027-03-28", 1, in_berlin("02:30", "03:00")), [""; 0]);
        assert_eq!(changes("2027-10-31", 1, in_berlin("02:15", "02:45")), ["31 00:15: 0-2", "31 00:45: 0-8"]);
        assert_eq!(changes("2027-10-31", 1, in_berlin("02:30", "03:00")), ["31 00:30: 0-2", "31 02:00: 0-8"]);
    }

    #[test]
    fn a_window_belongs_to_the_day_on_which_it_opens() {
        // The first of January 2027 is a Friday.
        let nights = json!([{ "days": ["sun-mon"], "from": "22:00", "to": "06:00", "time_zone": "UTC", "max_parallelism": 0 }]);
        assert_eq!(
            changes("2027-01-01", 7, nights),
            ["03 22:00: 0-0", "04 06:00: 0-8", "04 22:00: 0-0", "05 06:00: 0-8"]
        );
        let weekend = json!([{ "days": ["sat", "sun"], "from": "00:00", "to": "24:00", "time_zone": "UTC", "max_parallelism": 0 }]);
        assert_eq!(changes("2027-01-01", 7, weekend), ["02 00:00: 0-0", "04 00:00: 0-8"]);
    }

    #[test]
    fn a_minimum_comes_a_boot_timeout_early_and_gives_way_to_the_lowest_maximum() {
        let windows = json!([
            { "from": "08:00", "to": "18:00", "time_zone": "UTC", "min_parallelism": 12, "max_parallelism": 16 },
            { "from": "09:00", "to": "10:00", "time_zone": "UTC", "min_parallelism": 2 },
            { "from": "12:00", "to": "13:00", "time_zone": "UTC", "max_parallelism": 5 },
        ]);
        let expected =
            ["01 07:59: 12-12", "01 08:00: 12-16", "01 12:00: 4-5", "01 13:00: 12-16", "01 18:00: 0-8"];
        assert_eq!(changes("2027-01-01", 1, windows), expected);
    }
}
