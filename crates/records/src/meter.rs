//! How a group's history is taken and put together again.
//!
//! Each round notes the group's levels, which hold until the next. The sample that is still open is
//! kept in the group's row, so history costs one write for each sample and not for each round.

use serde::{Deserialize, Serialize};

use slackwater_model::{Duration, History, HistoryPoint, Time, limits};

/// Each sample is stored as it is, and added to a wide one that is kept for longer.
pub const NARROW_SAMPLE: Duration = Duration::from_secs(10);
pub const WIDE_SAMPLE: Duration = Duration::from_mins(10);
/// Covers the longest range whose step is below a wide sample.
pub const NARROW_SAMPLES_KEPT: Duration = Duration::from_mins(8 * 60);
const STEPS_SECONDS: [u64; 7] = [10, 30, 60, 180, 600, 1800, 3600];
/// As many as a chart can tell apart.
const POINTS: u64 = 144;

/// What a group has at one instant.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Levels {
    pub capacity: u64,
    pub busy: u64,
    pub backlog: u64,
    pub bytes: u64,
}

/// A stretch of time that begins `at`: its peaks, then its sums.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Sample {
    pub at: Time,
    pub load: u64,
    pub capacity: u64,
    pub bytes: u64,
    pub slot_ms: u64,
    pub work_ms: u64,
    pub launched: u64,
    pub removed: u64,
}

impl Sample {
    fn new(at: Time, Levels { capacity, busy, backlog, bytes }: Levels) -> Self {
        Self { at, load: busy + backlog, capacity, bytes, slot_ms: 0, work_ms: 0, launched: 0, removed: 0 }
    }

    fn add(&mut self, other: &Self) {
        self.load = self.load.max(other.load);
        self.capacity = self.capacity.max(other.capacity);
        self.bytes = self.bytes.max(other.bytes);
        self.slot_ms += other.slot_ms;
        self.work_ms += other.work_ms;
        self.launched += other.launched;
        self.removed += other.removed;
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Meter {
    read_at: Time,
    levels: Levels,
    pub open: Sample,
}

impl Default for Meter {
    fn default() -> Self {
        let levels = Levels::default();
        Self { read_at: Time::EPOCH, levels, open: Sample::new(Time::EPOCH, levels) }
    }
}

impl Meter {
    /// Counts the time up to `now`, and returns the samples that this completes and that are not all zero.
    pub fn advance(&mut self, now: Time) -> Vec<Sample> {
        // Whole milliseconds, so that no rounding adds up over many rounds.
        let now = now.floor(Duration::from_millis(1));
        // Executors work on through an outage, until they give up.
        let counted_until = now.min(self.read_at + limits::OUTAGE);
        let mut complete = Vec::new();
        loop {
            let end = self.open.at + NARROW_SAMPLE;
            let elapsed = end.min(counted_until).since(self.read_at).as_millis();
            self.open.slot_ms += elapsed * self.levels.capacity;
            self.open.work_ms += elapsed * self.levels.busy;
            self.read_at = self.read_at.max(end.min(now));
            if now < end {
                break;
            }
            let next = if end < counted_until { end } else { now.floor(NARROW_SAMPLE) };
            complete.push(std::mem::replace(&mut self.open, Sample::new(next, self.levels)));
        }
        complete.retain(|sample| *sample != Sample::new(sample.at, Levels::default()));
        complete
    }

    /// These hold from the time that it was last advanced to.
    pub fn set(&mut self, levels: Levels) {
        self.levels = levels;
        self.open.add(&Sample::new(self.open.at, levels));
    }
}

/// The steps into which a range that ends `now` is cut.
#[derive(Clone, Copy, Debug)]
pub struct Steps {
    pub first: Time,
    pub step: Duration,
    now: Time,
}

impl Steps {
    pub fn new(range: Duration, now: Time) -> Self {
        let steps = STEPS_SECONDS.map(Duration::from_secs);
        let step = steps.into_iter().find(|step| range / POINTS <= *step).unwrap_or(steps[steps.len() - 1]);
        Self { first: (now - range).floor(step), step, now }
    }

    pub fn sample_width(&self) -> Duration {
        if self.step < WIDE_SAMPLE { NARROW_SAMPLE } else { WIDE_SAMPLE }
    }

    /// Joins stored samples with what `meter` has yet to store.
    pub fn history(&self, stored: Vec<Sample>, mut meter: Meter) -> History {
        let starts = std::iter::successors(Some(self.first), |at| Some(*at + self.step));
        let mut sums: Vec<_> =
            starts.take_while(|at| *at <= self.now).map(|at| Sample::new(at, Levels::default())).collect();
        let unstored = meter.advance(self.now).into_iter().chain([meter.open]);
        for sample in stored.into_iter().chain(unstored).filter(|sample| sample.at >= self.first) {
            let position = sample.at.since(self.first).as_millis() / self.step.as_millis();
            sums.get_mut(position as usize).into_iter().for_each(|sum| sum.add(&sample));
        }
        let point = |Sample { at, load, capacity, bytes, slot_ms, work_ms, launched, removed }| {
            let [slot_seconds, work_seconds] = [slot_ms, work_ms].map(|millis| millis as f64 / 1000.0);
            HistoryPoint { at, load, capacity, bytes, slot_seconds, work_seconds, launched, removed }
        };
        History { step: self.step, points: sums.into_iter().map(point).collect() }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn at(millis: u64) -> Time {
        Time::EPOCH + Duration::from_mins(1_000_000) + Duration::from_millis(millis)
    }

    fn meter_at(millis: u64, capacity: u64, busy: u64) -> Meter {
        let mut meter = Meter::default();
        assert_eq!(meter.advance(at(millis)), []);
        meter.set(Levels { capacity, busy, backlog: 5, bytes: 7 });
        meter
    }

    #[test]
    fn time_is_split_among_the_samples_that_it_falls_in() {
        let mut meter = meter_at(4000, 8, 2);
        let sums: Vec<_> =
            meter.advance(at(23_000)).iter().map(|s| (s.at, s.slot_ms, s.work_ms, s.load)).collect();
        assert_eq!(sums, [(at(0), 48_000, 12_000, 7), (at(10_000), 80_000, 20_000, 7)]);
        assert_eq!((meter.open.at, meter.open.slot_ms), (at(20_000), 24_000));
    }

    #[test]
    fn only_the_first_hour_of_an_outage_is_counted() {
        let mut meter = meter_at(0, 1, 1);
        let samples = meter.advance(at(86_400_500));
        assert_eq!(samples.iter().map(|sample| sample.slot_ms).sum::<u64>(), 3_600_000);
        assert_eq!((meter.open.at, meter.open.slot_ms), (at(86_400_000), 0));
        meter.advance(at(86_401_500));
        assert_eq!(meter.open.slot_ms, 1000);
    }

    #[test]
    fn a_clock_that_goes_back_counts_nothing_twice() {
        let mut meter = meter_at(5000, 1, 0);
        for millis in [7000, 1000, 8000] {
            meter.advance(at(millis));
        }
        assert_eq!(meter.open.slot_ms, 3000);
    }

    #[test]
    fn every_range_is_read_from_samples_that_are_still_kept() {
        for minutes in 1..=7 * 24 * 60 {
            let (range, now) = (Duration::from_mins(minutes), at(123_456));
            let steps = Steps::new(range, now);
            assert_eq!(steps.step.as_millis() % steps.sample_width().as_millis(), 0);
            assert!(steps.sample_width() == WIDE_SAMPLE || now.since(steps.first) <= NARROW_SAMPLES_KEPT);
            assert!(range.as_millis() / steps.step.as_millis() <= 168);
        }
    }
}
