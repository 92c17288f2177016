//! Numbers, times and commands as the dashboard and the command line show them.

use std::fmt::Display;

use crate::{Duration, Time};

const UNITS: [(&str, u64); 4] = [("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)];

/// `1,234,567`, for a whole number that is not negative.
pub fn number(number: impl Display) -> String {
    let mut digits = number.to_string();
    for position in (1..digits.len()).rev().skip(2).step_by(3) {
        digits.insert(position, ',');
    }
    digits
}

/// `1 task`, `2,000 tasks`.
pub fn count(amount: impl Display, noun: &str) -> String {
    match number(amount) {
        one if one == "1" => format!("1 {noun}"),
        other => format!("{other} {noun}s"),
    }
}

/// `3 min ago`, or `in 2 h 10 min`. A deadline gets a second unit, since cutting it short would mislead.
pub fn relative(time: Time, now: Time) -> String {
    let millis = now.since(time).max(time.since(now)).as_millis();
    let Some(position) = UNITS.iter().position(|(_, length)| millis / 1000 >= *length) else {
        return if time < now { "just now" } else { "now" }.to_owned();
    };
    if time < now {
        let (unit, length) = UNITS[position];
        return format!("{} {unit} ago", millis / 1000 / length);
    }
    let step = 1000 * UNITS.get(position + 1).map_or(1, |(_, length)| *length);
    format!("in {}", span(Duration::from_millis((millis + step / 2) / step * step)))
}

/// Completes "it goes …".
#[cfg(feature = "latest")]
pub fn goes(retention: &crate::Retention, now: Time) -> String {
    use crate::RetentionRule::*;
    match (retention.rule, retention.expires_at, retention.ttl) {
        (Completion, Some(time), _) => {
            format!("{} unless it gains a partition", relative(time.max(now), now))
        }
        (_, Some(time), _) => relative(time.max(now), now),
        (JobEnd, _, Some(ttl)) => format!("{} after its job ends", span(ttl)),
        (Consumption, ..) => "once later stages have read it".to_owned(),
        (Requested, ..) => "as asked, once nothing uses it".to_owned(),
        (Due, ..) => "once nothing uses it".to_owned(),
        (Release, ..) => "when released".to_owned(),
        (other, ..) => format!("by the rule {other}"),
    }
}

/// A dataset's state. One that its job has left unfinished will never fill.
#[cfg(feature = "latest")]
pub fn dataset_state(dataset: &crate::Dataset) -> &'static str {
    let has_ended = dataset.job_state.is_some_and(|state| state != crate::JobState::Running);
    if has_ended
        && (dataset.state == crate::DatasetState::Filling || (dataset.is_partial && dataset.is_complete))
    {
        "partial"
    } else {
        dataset.state.as_str()
    }
}

/// A job's state. One that has succeeded in part is never called a success.
#[cfg(feature = "latest")]
pub fn job_state(job: &crate::Job) -> &'static str {
    if job.is_partial { "partial" } else { job.state.as_str() }
}

/// Completes "its result is partial: …".
#[cfg(feature = "latest")]
pub fn what_is_missing(job: &crate::Job) -> String {
    let parts = job.stages.iter().filter_map(|stage| {
        let (tasks, name) = (count(stage.tasks.total, "task"), &stage.name);
        Some(match (stage.tasks.failed, stage.skipped) {
            (0, 0) => return None,
            (failed, 0) => format!("{} of {tasks} of stage {name} failed", number(failed)),
            (0, skipped) => format!("stage {name} skipped {} of {tasks}", number(skipped)),
            (failed, skipped) => format!(
                "{} of {tasks} of stage {name} failed, and it skipped {}",
                number(failed),
                number(skipped)
            ),
        })
    });
    match Vec::from_iter(parts).join("; ") {
        none if none.is_empty() => "it was made from a partial result".to_owned(),
        parts => parts,
    }
}

/// What has become of a result, by the reason for its release.
pub fn gone(reason: &str) -> &'static str {
    match reason {
        "corrupted" => "lost",
        "expired" => "expired",
        _ => "released",
    }
}

/// `10 for the end of the pause, 2 for an input`.
#[cfg(feature = "latest")]
pub fn waiting(all: &[crate::WaitingTasks]) -> String {
    use crate::WaitReason::*;
    let parts = all.iter().map(|crate::WaitingTasks { reason, tasks }| {
        let what = match reason {
            Slot => "a slot",
            RetryDelay => "a retry's delay",
            MaxRunning => "their job's max_running",
            Paused => "the end of the pause",
            Input => "an input",
            Disk => "room on a disk",
            Cancelling => "their job's cancellation",
            Items => "more items",
            Store => "the store",
            Resources => "resources",
            Readers => "a later stage to catch up",
            OwnerCap => "their owner's cap",
            Unknown(word) => word.as_str(),
        };
        format!("{} for {what}", number(tasks))
    });
    Vec::from_iter(parts).join(", ")
}

/// `850 ms`, `12 s` or `4 min 10 s`: the largest unit that fits, and the next.
pub fn span(duration: Duration) -> String {
    let seconds = duration.as_millis() / 1000;
    let Some(position) = UNITS.iter().position(|(_, length)| seconds >= *length) else {
        return format!("{} ms", duration.as_millis());
    };
    let (unit, length) = UNITS[position];
    match UNITS.get(position + 1).map(|(unit, smaller)| (unit, seconds % length / smaller)) {
        Some((smaller, rest @ 1..)) => format!("{} {unit} {rest} {smaller}", seconds / length),
        _ => format!("{} {unit}", seconds / length),
    }
}

/// An error without its pointer into the API, for a place that offers the log itself.
pub fn without_log_path(text: &str) -> &str {
    text.rsplit_once("; see /attempts/")
        .filter(|(_, rest)| rest.ends_with("/log"))
        .map_or(text, |(error, _)| error)
}

/// Shows the characters that would otherwise turn the rest of a sentence around.
pub fn without_direction_overrides(text: &str) -> String {
    text.replace(|c| matches!(c, '\u{202a}'..='\u{202e}' | '\u{2066}'..='\u{2069}'), "\u{fffd}")
}

/// As one would type it in a shell.
pub fn command_line(arguments: &[String]) -> String {
    let is_plain = |word: &str| {
        !word.is_empty() && word.chars().all(|c| c.is_alphanumeric() || "{}_-+=./:,@%".contains(c))
    };
    let quote = |word: &String| {
        if is_plain(word) { word.clone() } else { format!("'{}'", word.replace('\'', r"'\''")) }
    };
    arguments.iter().map(quote).collect::<Vec<_>>().join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn amounts_read_as_people_write_them() {
        assert_eq!(
            [0, 999, 1000, 123_456, 1_234_567].map(number),
            ["0", "999", "1,000", "123,456", "1,234,567"]
        );
        let spans = [850, 12_900, 60_000, 250_000, 90_061_000].map(|ms| span(Duration::from_millis(ms)));
        assert_eq!(spans, ["850 ms", "12 s", "1 min", "4 min 10 s", "1 d 1 h"]);
    }

    #[test]
    fn a_deadline_is_not_cut_short() {
        let after = |seconds| relative(Time::EPOCH + Duration::from_secs(seconds), Time::EPOCH);
        assert_eq!(
            [172_799, 133_200, 3599, 59].map(after),
            ["in 2 d", "in 1 d 13 h", "in 59 min 59 s", "in 59 s"]
        );
    }
}
