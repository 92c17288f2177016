//! Instants and durations. Arithmetic saturates, so no input can overflow a deadline.

use std::{fmt, ops, str::FromStr};

use jiff::{SignedDuration, Timestamp};
use serde::{Deserialize, Serialize};
use serde_with::{DeserializeFromStr, SerializeDisplay};
use utoipa::ToSchema;

/// An instant, written in RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, ToSchema)]
#[schema(value_type = String, format = DateTime)]
pub struct Time(pub Timestamp);

impl Time {
    /// Deadlines go by the database's clock instead.
    #[doc(hidden)]
    pub fn by_own_clock() -> Self {
        Self(jiff::Timestamp::now())
    }

    pub const EPOCH: Self = Self(Timestamp::UNIX_EPOCH);

    /// The latest multiple of `step` since the epoch that is not after this.
    pub fn floor(self, step: Duration) -> Self {
        let millis = self.since(Self::EPOCH).0;
        Self::EPOCH + Duration(millis - millis.checked_rem(step.0).unwrap_or(0))
    }

    /// How long after `earlier` this is, in whole milliseconds; zero if it is not later.
    pub fn since(self, earlier: Self) -> Duration {
        Duration(u64::try_from(self.0.duration_since(earlier.0).as_millis()).unwrap_or(0))
    }
}

impl ops::Add<Duration> for Time {
    type Output = Self;

    fn add(self, duration: Duration) -> Self {
        let span = SignedDuration::from_millis(i64::try_from(duration.0).unwrap_or(i64::MAX));
        Self(self.0.checked_add(span).unwrap_or(Timestamp::MAX))
    }
}

impl ops::Sub<Duration> for Time {
    type Output = Self;

    /// Stops at the epoch.
    fn sub(self, duration: Duration) -> Self {
        Self::EPOCH + self.since(Self::EPOCH + duration)
    }
}

impl fmt::Display for Time {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(formatter, "{:.0}", self.0)
    }
}

#[cfg(feature = "sqlx")]
const _: () = {
    use sqlx::{encode::IsNull, error::BoxDynError, postgres::*, *};

    impl Type<Postgres> for Time {
        fn type_info() -> PgTypeInfo {
            <jiff_sqlx::Timestamp as Type<Postgres>>::type_info()
        }
    }
    impl PgHasArrayType for Time {
        fn array_type_info() -> PgTypeInfo {
            jiff_sqlx::Timestamp::array_type_info()
        }
    }
    impl Encode<'_, Postgres> for Time {
        fn encode_by_ref(&self, buffer: &mut PgArgumentBuffer) -> Result<IsNull, BoxDynError> {
            jiff_sqlx::Timestamp::from(self.0).encode(buffer)
        }
    }
    impl<'r> Decode<'r, Postgres> for Time {
        fn decode(value: PgValueRef<'r>) -> Result<Self, BoxDynError> {
            Ok(Self(jiff_sqlx::Timestamp::decode(value)?.to_jiff()))
        }
    }
};

/// A length of time in whole milliseconds, written like `1h 30min`.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, SerializeDisplay, DeserializeFromStr,
)]
pub struct Duration(u64);

impl Duration {
    pub const ZERO: Self = Self(0);
    /// The longest that can be written: far beyond any use, and far within what Postgres stores.
    pub const MAX: Self = Self::from_mins(3650 * 24 * 60);

    pub const fn from_millis(millis: u64) -> Self {
        Self(millis)
    }

    pub const fn from_secs(seconds: u64) -> Self {
        Self(seconds.saturating_mul(1000))
    }

    pub const fn from_mins(minutes: u64) -> Self {
        Self(minutes.saturating_mul(60_000))
    }

    pub const fn as_millis(self) -> u64 {
        self.0
    }

    pub const fn to_std(self) -> std::time::Duration {
        std::time::Duration::from_millis(self.0)
    }

    /// The back-off after `failures` failures: this long after the first, then doubling up to `cap`.
    pub fn back_off(self, failures: u32, cap: Self) -> Self {
        Self(self.0.saturating_mul(2_u64.saturating_pow(failures.saturating_sub(1)))).min(cap)
    }
}

impl ops::Div<u64> for Duration {
    type Output = Self;

    fn div(self, divisor: u64) -> Self {
        Self(self.0 / divisor)
    }
}

impl FromStr for Duration {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim().to_lowercase();
        if text.starts_with('-') {
            return Err("must be positive".into());
        }
        if text.parse::<f64>().is_ok_and(f64::is_finite) {
            return Err(format!("needs a unit, such as \"{text}s\" or \"{text}ms\""));
        }
        let too_long = || format!("must be at most {}", Self::MAX);
        let parsed = humantime::parse_duration(&text).map_err(|error| match error {
            humantime::DurationError::NumberOverflow => too_long(),
            _ if text.contains(':') => {
                "must have units in place of colons, such as \"1h 30min\" for 01:30:00".to_owned()
            }
            _ => "must be a duration such as \"30s\", \"15min\" or \"1h 30m\"".to_owned(),
        })?;
        // Rounding up keeps a positive duration positive.
        let millis = u64::try_from(parsed.as_nanos().div_ceil(1_000_000)).ok();
        millis.map(Self).filter(|duration| *duration <= Self::MAX).ok_or_else(too_long)
    }
}

impl fmt::Display for Duration {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut rest = self.0;
        let mut parts = Vec::new();
        for (unit, millis) in [("d", 86_400_000), ("h", 3_600_000), ("min", 60_000), ("s", 1000), ("ms", 1)] {
            if rest >= millis {
                parts.push(format!("{}{unit}", rest / millis));
                rest %= millis;
            }
        }
        formatter.pad(&if parts.is_empty() { "0s".to_owned() } else { parts.join(" ") })
    }
}

text_schema!(
    Duration,
    format = "time-span",
    example = "30s",
    "A duration with units: `30s`, `15min`, `1h 30m`."
);

/// A duration, or `never`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, SerializeDisplay, DeserializeFromStr)]
pub enum Lifetime {
    For(Duration),
    Never,
}

impl Lifetime {
    pub fn duration(self) -> Option<Duration> {
        match self {
            Self::For(duration) => Some(duration),
            Self::Never => None,
        }
    }

    /// When something that begins at `start` ends.
    pub fn end(self, start: Time) -> Option<Time> {
        self.duration().map(|duration| start + duration)
    }
}

impl FromStr for Lifetime {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        if text.trim().eq_ignore_ascii_case("never") { Ok(Self::Never) } else { text.parse().map(Self::For) }
    }
}

impl fmt::Display for Lifetime {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::For(duration) => duration.fmt(formatter),
            Self::Never => formatter.pad("never"),
        }
    }
}

text_column!(Lifetime);
text_schema!(Lifetime, format = "time-span-or-never", example = "5min", "A duration with units, or `never`.");

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_is_written_back_in_one() {
        for (written, canonical) in [
            ("30s", "30s"),
            ("15m", "15min"),
            ("15 MIN", "15min"),
            ("15M", "15min"),
            ("2 hours", "2h"),
            (" 1h 30m ", "1h 30min"),
            ("1.5s", "1s 500ms"),
            ("60s", "1min"),
            ("1us", "1ms"),
            ("7d", "7d"),
        ] {
            let duration: Duration = written.parse().unwrap();
            assert_eq!(duration.to_string(), canonical);
            assert_eq!(canonical.parse(), Ok(duration));
        }
    }

    #[test]
    fn refusals_say_what_to_write() {
        for (written, hint) in [
            ("30", "\"30s\""),
            ("0", "needs a unit"),
            ("-5s", "positive"),
            ("soon", "such as"),
            ("", "such as"),
            ("never", "such as"),
            ("11 years", "at most 3650d"),
            ("99999999999999999999999s", "at most 3650d"),
        ] {
            let error = written.parse::<Duration>().unwrap_err();
            assert!(error.contains(hint), "{written}: {error}");
        }
    }

    #[test]
    fn back_off_doubles_up_to_its_cap() {
        let delays =
            [1, 2, 3, 4, u32::MAX].map(|n| Duration::from_secs(1).back_off(n, Duration::from_secs(5)));
        assert_eq!(delays.map(Duration::as_millis), [1000, 2000, 4000, 5000, 5000]);
    }
}
