//! An answer together with the JSON that it came as, so that `--json` loses nothing that a newer server adds.

use std::ops::Deref;

use serde::{
    Deserialize, Deserializer, Serialize, Serializer,
    de::{DeserializeOwned, Error},
};
use serde_json::value::RawValue;

use crate::table::Row;

/// It is read as a `T`, and written as it came.
pub struct Answer<T> {
    known: T,
    json: Box<RawValue>,
}

impl<T> Deref for Answer<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.known
    }
}

impl<'de, T: DeserializeOwned> Deserialize<'de> for Answer<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let json = Box::<RawValue>::deserialize(deserializer)?;
        Ok(Self { known: serde_json::from_str(json.get()).map_err(D::Error::custom)?, json })
    }
}

impl<T> Serialize for Answer<T> {
    /// Unlike the text itself this can be indented, and unlike a `Value` it keeps the order of fields.
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serde_transcode::transcode(&mut serde_json::Deserializer::from_str(self.json.get()), serializer)
    }
}

impl<T: Row> Row for Answer<T> {
    const COLUMNS: &[&str] = T::COLUMNS;

    fn cells(&self) -> Vec<String> {
        self.known.cells()
    }
}
