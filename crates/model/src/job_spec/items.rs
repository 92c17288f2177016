//! A stage's items in one string. Ten million strings of their own would take half a gigabyte.

use std::{borrow::Cow, fmt};

use serde::{
    Deserialize, Deserializer,
    de::{SeqAccess, Visitor},
};
use serde_json::value::RawValue;

use crate::{Faults, document::NO_NUL, limits};

#[derive(Clone, Debug, Default)]
pub struct Items {
    text: String,
    ends: Vec<u32>,
}

impl Items {
    /// Reads a JSON list. What is wrong with it is added to `faults` under `field`.
    pub(super) fn read(
        list: &RawValue,
        fewest: usize,
        field: &str,
        faults: &mut Faults,
    ) -> serde_json::Result<Self> {
        list.deserialize_seq(Reader { fewest, field, faults })
    }

    pub fn count(&self) -> u32 {
        self.ends.len() as u32
    }

    pub fn iter(&self) -> impl Iterator<Item = &str> {
        let starts = [0].into_iter().chain(self.ends.iter().copied());
        starts.zip(&self.ends).map(|(start, end)| &self.text[start as usize..*end as usize])
    }

    pub(super) fn longest(&self) -> Option<&str> {
        self.iter().max_by_key(|item| item.len())
    }
}

impl serde::Serialize for Items {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.collect_seq(self.iter())
    }
}

#[derive(Deserialize)]
struct Item<'a>(#[serde(borrow)] Cow<'a, str>);

struct Reader<'a> {
    fewest: usize,
    field: &'a str,
    faults: &'a mut Faults,
}

impl<'de> Visitor<'de> for Reader<'_> {
    type Value = Items;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("a list")
    }

    fn visit_seq<A: SeqAccess<'de>>(self, mut list: A) -> Result<Items, A::Error> {
        let (mut items, mut count, mut faulty) = (Items::default(), 0_usize, 0);
        while let Some(item) = list.next_element::<&RawValue>()? {
            count += 1;
            if faulty >= limits::FAULTS || count > limits::TASKS as usize {
                continue;
            }
            let rule = match Item::deserialize(item) {
                Ok(Item(item)) if item.contains('\0') => NO_NUL.to_owned(),
                Ok(Item(item)) if item.len() > limits::ITEM_BYTES => {
                    format!("must be at most {} bytes", limits::ITEM_BYTES)
                }
                Ok(Item(item)) => {
                    items.text.push_str(&item);
                    items.ends.push(items.text.len() as u32);
                    continue;
                }
                Err(_) => "must be a string".to_owned(),
            };
            self.faults.add(format!("{}[{}]", self.field, count - 1), rule);
            faulty += 1;
        }
        if !(self.fewest..=limits::TASKS as usize).contains(&count) {
            self.faults.add(self.field, format!("must list 1 to {} items", limits::TASKS));
        }
        Ok(items)
    }
}
