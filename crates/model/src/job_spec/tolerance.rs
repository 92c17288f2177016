//! How many of a stage's tasks may fail.

use std::{fmt, str::FromStr};

use serde::{Deserialize, Serialize, Serializer};
use serde_json::Value;
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, SchemaFormat, Type};

use crate::limits;

const MILLION: u32 = 1_000_000;

/// A count such as `5`, or a percentage such as `"2.5%"`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize)]
#[serde(try_from = "Value")]
#[non_exhaustive]
pub enum Tolerance {
    Tasks(u32),
    Millionths(u32),
}

impl Tolerance {
    pub(crate) const FORMAT: &str = "count-or-percentage";

    /// A share is rounded down.
    pub fn of(self, total: u32) -> u32 {
        match self {
            Self::Tasks(tasks) => tasks,
            Self::Millionths(share) => (u64::from(total) * u64::from(share) / u64::from(MILLION)) as u32,
        }
    }
}

impl FromStr for Tolerance {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let tolerance = match text.trim().strip_suffix('%') {
            Some(percent) => (percent.trim().parse::<f64>().ok())
                .filter(|percent| (0.0..=100.0).contains(percent))
                .map(|percent| Self::Millionths((percent * f64::from(MILLION / 100)).round() as u32)),
            None => text.trim().parse().ok().filter(|tasks| *tasks <= limits::TASKS).map(Self::Tasks),
        };
        tolerance
            .ok_or_else(|| format!("must be a count up to {}, or a percentage such as 5%", limits::TASKS))
    }
}

impl TryFrom<Value> for Tolerance {
    type Error = String;

    fn try_from(value: Value) -> Result<Self, String> {
        match value {
            Value::String(text) => text.parse(),
            other => other.as_f64().unwrap_or(-1.0).to_string().parse(),
        }
    }
}

impl fmt::Display for Tolerance {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Tasks(tasks) => write!(formatter, "{tasks}"),
            Self::Millionths(share) => write!(formatter, "{}%", f64::from(share) / f64::from(MILLION / 100)),
        }
    }
}

impl Serialize for Tolerance {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Tasks(tasks) => tasks.serialize(serializer),
            Self::Millionths(_) => serializer.collect_str(self),
        }
    }
}

impl utoipa::PartialSchema for Tolerance {
    fn schema() -> RefOr<Schema> {
        ObjectBuilder::new()
            .schema_type(utoipa::openapi::schema::SchemaType::Array(vec![Type::Integer, Type::String]))
            .format(Some(SchemaFormat::Custom(Self::FORMAT.into())))
            .description(Some(
                "A number of tasks, or a percentage of a stage's tasks, which is rounded down.",
            ))
            .examples(["5%"])
            .into()
    }
}

impl utoipa::ToSchema for Tolerance {}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_share_is_exact_and_rounded_down() {
        for (given, total, tasks) in [
            (json!(5), 3, 5),
            (json!("5"), 200, 5),
            (json!("2.5%"), 200, 5),
            (json!("29%"), 100, 29),
            (json!(" 5 % "), 39, 1),
            (json!("100%"), limits::TASKS, limits::TASKS),
        ] {
            let tolerance: Tolerance = serde_json::from_value(given).unwrap();
            assert_eq!(tolerance.of(total), tasks);
            assert_eq!(serde_json::from_value::<Tolerance>(json!(tolerance)).unwrap(), tolerance);
        }
        for wrong in [json!(0.05), json!(-1), json!("101%"), json!("NaN%"), json!("%"), json!(true)] {
            assert!(Tolerance::try_from(wrong).is_err());
        }
    }
}
