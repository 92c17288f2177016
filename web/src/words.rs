//! Numbers and times as a page shows them.

use std::borrow::Borrow;

use slackwater_model::Time;

pub fn bytes(bytes: impl Borrow<u64>) -> String {
    bytesize::ByteSize(*bytes.borrow()).to_string()
}

/// `3 min ago` or `in 2 h`, in the largest unit that fits.
pub fn relative(time: &Time, now: &Time) -> String {
    let seconds = now.since(*time).max(time.since(*now)).as_millis() / 1000;
    let mut units = [("d", 86_400), ("h", 3600), ("min", 60), ("s", 1)].into_iter();
    match units.find(|(_, length)| seconds >= *length) {
        None => "now".to_owned(),
        Some((unit, length)) if time < now => format!("{} {unit} ago", seconds / length),
        Some((unit, length)) => format!("in {} {unit}", seconds / length),
    }
}

#[cfg(test)]
mod tests {
    use slackwater_model::Duration;

    use super::*;

    #[test]
    fn relative_times_use_the_largest_unit() {
        let at = |seconds| Time::EPOCH + Duration::from_secs(seconds);
        let words = [0, 7141, 7200, 7259, 200_000].map(|seconds| relative(&at(seconds), &at(7200)));
        assert_eq!(words, ["2 h ago", "59 s ago", "now", "in 59 s", "in 2 d"]);
    }
}
