//! Parsing JSON into a tree of bounded size. Eight bytes of text can make an object of 700.

use std::{collections::BTreeMap, fmt};

use serde::de::{self, DeserializeSeed, MapAccess, SeqAccess, Visitor};
use serde_json::{Map, Value, value::RawValue};

use crate::limits;

const VALUE_BYTES: usize = 150;
const OBJECT_BYTES: usize = 700;

/// How much a tree may have, and how much it has so far.
#[derive(Clone, Copy, Debug)]
pub struct TreeSize {
    values: usize,
    objects: usize,
    most_values: usize,
    most_objects: usize,
}

impl TreeSize {
    pub fn of_body() -> Self {
        Self { values: 0, objects: 0, most_values: limits::BODY_VALUES, most_objects: limits::BODY_OBJECTS }
    }

    /// What `bytes` of JSON can hold at most: a value takes two of them, and an object with a field five.
    pub(crate) fn fitting(bytes: usize) -> Self {
        Self { values: 0, objects: 0, most_values: bytes / 2, most_objects: bytes / 5 }
    }

    /// Roughly what the tree takes, besides its text.
    pub fn memory_bytes(&self) -> usize {
        self.values * VALUE_BYTES + self.objects * OBJECT_BYTES
    }

    pub fn parse(&mut self, text: &str) -> serde_json::Result<Value> {
        self.parse_at(Place::Elsewhere, text).map(|(tree, _)| tree)
    }

    /// The tree has null for each stage's `items` and `payload`, which are returned unparsed.
    pub(crate) fn parse_job<'a>(&mut self, text: &'a str) -> serde_json::Result<(Value, Unparsed<'a>)> {
        self.parse_at(Place::Job, text)
    }

    fn parse_at<'a>(&mut self, place: Place, text: &'a str) -> serde_json::Result<(Value, Unparsed<'a>)> {
        let (mut json, mut unparsed) = (serde_json::Deserializer::from_str(text), Unparsed::new());
        let tree = Tree { size: self, unparsed: &mut unparsed, place }.deserialize(&mut json)?;
        json.end().map(|()| (tree, unparsed))
    }
}

/// By the stage's position and the field's name.
pub(crate) type Unparsed<'a> = BTreeMap<(usize, &'static str), &'a RawValue>;

#[derive(Clone, Copy)]
enum Place {
    Job,
    Stages,
    Stage(usize),
    Elsewhere,
}

struct Tree<'a, 'de> {
    size: &'a mut TreeSize,
    unparsed: &'a mut Unparsed<'de>,
    place: Place,
}

impl<'de> Tree<'_, 'de> {
    fn child(&mut self, place: Place) -> Tree<'_, 'de> {
        Tree { size: self.size, unparsed: self.unparsed, place }
    }
}

impl<'de> DeserializeSeed<'de> for Tree<'_, 'de> {
    type Value = Value;

    fn deserialize<D: de::Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        self.size.values += 1;
        let TreeSize { values, objects, most_values, most_objects } = *self.size;
        if values > most_values || objects > most_objects {
            let rule =
                format!("must have at most {most_values} values, and {most_objects} objects among them");
            return Err(de::Error::custom(rule));
        }
        deserializer.deserialize_any(self)
    }
}

macro_rules! scalars {
    ($($method:ident: $kind:ty),+) => {
        $(fn $method<E>(self, value: $kind) -> Result<Value, E> {
            Ok(value.into())
        })+
    };
}

impl<'de> Visitor<'de> for Tree<'_, 'de> {
    type Value = Value;

    fn expecting(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.write_str("JSON")
    }

    scalars!(visit_bool: bool, visit_i64: i64, visit_u64: u64, visit_f64: f64, visit_str: &str);

    fn visit_unit<E>(self) -> Result<Value, E> {
        Ok(Value::Null)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut list: A) -> Result<Value, A::Error> {
        let mut items = Vec::new();
        loop {
            let place = if matches!(self.place, Place::Stages) {
                Place::Stage(items.len())
            } else {
                Place::Elsewhere
            };
            match list.next_element_seed(self.child(place))? {
                Some(item) => items.push(item),
                None => return Ok(items.into()),
            }
        }
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Value, A::Error> {
        let mut fields = Map::new();
        while let Some(name) = object.next_key::<String>()? {
            self.size.objects += usize::from(fields.is_empty());
            let value = match (self.place, ["items", "payload"].into_iter().find(|large| *large == name)) {
                (Place::Stage(position), Some(large)) => {
                    self.unparsed.insert((position, large), object.next_value()?);
                    Value::Null
                }
                (Place::Job, _) if name == "stages" => {
                    // Of a field that is given twice, the last counts.
                    self.unparsed.clear();
                    object.next_value_seed(self.child(Place::Stages))?
                }
                _ => object.next_value_seed(self.child(Place::Elsewhere))?,
            };
            fields.insert(name, value);
        }
        Ok(fields.into())
    }
}
