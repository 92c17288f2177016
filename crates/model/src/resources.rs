//! What a task needs, and what an executor has.

use std::{collections::BTreeMap, fmt};

use bytesize::ByteSize;
use serde::{Deserialize, Serialize, Serializer};
use serde_json::{Value, json};
use utoipa::openapi::{ObjectBuilder, RefOr, Schema, SchemaFormat, Type, schema::SchemaType};

use crate::{limits, text};

const UNITS: [(&str, u32); 5] = [("TiB", 40), ("GiB", 30), ("MiB", 20), ("KiB", 10), ("B", 0)];

/// Amounts by name: `slots`, `memory` in bytes, and anything else that is counted, such as `gpu`.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub struct Resources(BTreeMap<String, u64>);

impl Resources {
    pub const SLOTS: &str = "slots";
    pub const MEMORY: &str = "memory";
    pub const GPU: &str = "gpu";
    pub(crate) const FORMAT: &str = "resources";

    pub const fn new() -> Self {
        Self(BTreeMap::new())
    }

    pub fn with(mut self, name: &str, amount: u64) -> Self {
        self.set(name, amount);
        self
    }

    /// An amount of 0 takes the name out.
    pub fn set(&mut self, name: &str, amount: u64) {
        match amount {
            0 => self.0.remove(name),
            _ => self.0.insert(name.to_owned(), amount),
        };
    }

    /// 0 for one that it does not name.
    pub fn get(&self, name: &str) -> u64 {
        self.0.get(name).copied().unwrap_or(0)
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Those that a task takes, which is at least one.
    pub fn slots(&self) -> u32 {
        self.get(Self::SLOTS).clamp(1, u32::MAX.into()) as u32
    }

    pub fn memory(&self) -> u64 {
        self.get(Self::MEMORY)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&str, u64)> {
        self.0.iter().map(|(name, amount)| (name.as_str(), *amount))
    }

    /// All but `slots` and `memory`.
    pub fn counted(&self) -> impl Iterator<Item = (&str, u64)> {
        self.iter().filter(|(name, _)| ![Self::SLOTS, Self::MEMORY].contains(name))
    }

    /// An amount as people write it: a size such as `8GiB` for `memory`, and otherwise a whole number.
    pub fn parse_amount(name: &str, text: &str) -> Result<u64, String> {
        let is_name = name.starts_with(|first: char| first.is_ascii_lowercase())
            && name.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'_'));
        if !is_name || name.len() > limits::NAME_BYTES {
            let most = limits::NAME_BYTES;
            return Err(format!(
                "must be named by 1 to {most} small letters, digits or `_`, with a letter first"
            ));
        }
        if name == Self::MEMORY {
            let bytes = text.trim().parse::<ByteSize>().ok().map(|size| size.0);
            let bytes = bytes.filter(|bytes| limits::MEMORY_BYTES.contains(bytes));
            return bytes
                .ok_or_else(|| "must be a size with a unit, such as 8GiB, from 1MiB to 1024TiB".to_owned());
        }
        let range = if name == Self::SLOTS { 1..=limits::SLOTS } else { 0..=limits::RESOURCE_COUNT };
        let count = text.trim().parse().ok().filter(|count| range.contains(count));
        count
            .map(u64::from)
            .ok_or_else(|| format!("must be a whole number from {} to {}", range.start(), range.end()))
    }

    pub(crate) fn read_amount(name: &str, value: &Value) -> Result<u64, String> {
        match value {
            Value::Null => Ok(0),
            Value::String(text) => Self::parse_amount(name, text),
            other => Self::parse_amount(name, &other.as_f64().unwrap_or(-1.0).to_string()),
        }
    }

    /// As [`Resources::parse_amount`] takes it.
    pub fn spell(name: &str, amount: u64) -> String {
        let unit =
            UNITS.into_iter().find(|(_, bits)| name == Self::MEMORY && amount.trailing_zeros() >= *bits);
        unit.map_or(amount.to_string(), |(unit, bits)| format!("{}{unit}", amount >> bits))
    }

    /// `4 slots`, `8.0 GiB of memory` or `1 gpu`.
    pub fn describe(name: &str, amount: u64) -> String {
        match name {
            _ if amount == 0 => format!("no {name}"),
            Self::SLOTS => text::count(amount, "slot"),
            Self::MEMORY => format!("{} of memory", ByteSize(amount)),
            _ => format!("{amount} {name}"),
        }
    }
}

/// `4 slots, 8.0 GiB of memory, 1 gpu`.
impl fmt::Display for Resources {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        let all =
            [Self::SLOTS, Self::MEMORY].map(|name| (name, self.get(name))).into_iter().chain(self.counted());
        let words = all.filter(|(_, amount)| *amount > 0).map(|(name, amount)| Self::describe(name, amount));
        formatter.pad(&Vec::from_iter(words).join(", "))
    }
}

impl TryFrom<BTreeMap<String, Value>> for Resources {
    type Error = String;

    fn try_from(given: BTreeMap<String, Value>) -> Result<Self, String> {
        Ok(ResourceChanges::try_from(given)?.applied_to(Self::new()))
    }
}

/// New amounts by name. One of 0, or null, takes its name out.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(try_from = "BTreeMap<String, Value>")]
pub struct ResourceChanges(BTreeMap<String, u64>);

impl ResourceChanges {
    pub fn with(mut self, name: &str, amount: u64) -> Self {
        self.0.insert(name.to_owned(), amount);
        self
    }

    pub fn applied_to(&self, old: Resources) -> Resources {
        self.0.iter().fold(old, |all, (name, amount)| all.with(name, *amount))
    }
}

impl TryFrom<BTreeMap<String, Value>> for ResourceChanges {
    type Error = String;

    fn try_from(given: BTreeMap<String, Value>) -> Result<Self, String> {
        given.iter().try_fold(Self::default(), |all, (name, value)| {
            let fault = |rule| format!("{} {rule}", text::clean_head(name, limits::NAME_BYTES));
            Ok(all.with(name, Resources::read_amount(name, value).map_err(fault)?))
        })
    }
}

impl Serialize for ResourceChanges {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.0.iter().map(|(name, amount)| (name, written(name, *amount))))
    }
}

fn written(name: &str, amount: u64) -> Value {
    match name {
        _ if amount == 0 => Value::Null,
        Resources::MEMORY => json!(Resources::spell(name, amount)),
        _ => json!(amount),
    }
}

impl Serialize for Resources {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_map(self.iter().map(|(name, amount)| (name, written(name, amount))))
    }
}

impl utoipa::PartialSchema for Resources {
    fn schema() -> RefOr<Schema> {
        let amount = ObjectBuilder::new().schema_type(SchemaType::Array(vec![Type::Integer, Type::String]));
        ObjectBuilder::new()
            .schema_type(Type::Object)
            .format(Some(SchemaFormat::Custom(Self::FORMAT.into())))
            .additional_properties(Some(amount))
            .description(Some("`slots`, `memory` as a size, and a count for any other name."))
            .examples([json!({ "slots": 4, "memory": "8GiB", "gpu": 1 })])
            .into()
    }
}

impl utoipa::ToSchema for Resources {}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn memory_is_read_as_people_write_it_and_comes_back_exactly() {
        for (given, bytes) in [
            (json!("8GiB"), 8 << 30),
            (json!(" 8 gib "), 8 << 30),
            (json!("512Mi"), 512 << 20),
            (json!("1.5GiB"), 1536 << 20),
            (json!("20G"), 20_000_000_000),
            (json!(3_000_001), 3_000_001),
        ] {
            let resources: Resources = serde_json::from_value(json!({ "memory": given })).unwrap();
            assert_eq!(resources.memory(), bytes);
            assert_eq!(serde_json::from_value::<Resources>(json!(resources)).unwrap(), resources);
        }
        for wrong in [json!(8000), json!("8"), json!("-1GiB"), json!("lots"), json!(true), json!("2PiB")] {
            assert!(Resources::read_amount("memory", &wrong).is_err(), "{wrong}");
        }
    }

    #[test]
    fn it_reads_as_a_list_and_leaves_out_what_is_none() {
        let resources =
            Resources::deserialize(json!({ "gpu": "2", "memory": "8GiB", "slots": 4.0, "tpu": 0 }));
        assert_eq!(resources.unwrap().to_string(), "4 slots, 8.0 GiB of memory, 2 gpu");
    }
}
