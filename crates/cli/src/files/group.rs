//! A file that describes a group.

use std::path::Path;

use serde_json::{Value, json};
use slackwater_model::{Document as _, GroupSpec};

use super::{Document, Input, amoro, document::Format};
use crate::failure::Exit;

#[derive(Debug)]
pub struct GroupFile {
    /// The one in the file, or else the file's own.
    pub name: Option<String>,
    pub document: Document,
    /// Whether it only says how to scale, and its launcher is made up.
    pub is_allocation_only: bool,
    /// What the user should know about how it was read.
    pub notes: Vec<String>,
}

impl GroupFile {
    pub fn read(path: &Path) -> anyhow::Result<Self> {
        let mut file = Self::parse(&Input::read(path)?)?;
        let stem = path.file_stem().and_then(|stem| stem.to_str()).filter(|stem| *stem != "-");
        file.name = file.name.or(stem.map(str::to_owned));
        Ok(file)
    }

    pub fn spec(&self) -> anyhow::Result<GroupSpec> {
        GroupSpec::read(self.document.value.clone()).map_err(|problem| self.document.faults(&problem))
    }

    pub(super) fn parse(input: &Input) -> anyhow::Result<Self> {
        let text = input.text()?;
        let is_json = Format::of(&input.label, &text) == Format::Json;
        if input.label.ends_with(".properties") || (!is_json && text.lines().any(amoro::is_property)) {
            return amoro::from_lines(input, &text);
        }
        let mut document = Document::parse(input)?;
        if let Some(file) = amoro::from_json(input, &document.value) {
            return file;
        }
        let name = match document.value.as_object_mut().and_then(|fields| fields.remove("name")) {
            Some(Value::String(name)) => Some(name),
            Some(_) => {
                return Err(
                    Exit::Invalid.with(format!("{}: name must be a string; put it in quotes", input.label))
                );
            }
            None => None,
        };
        // As `group get --json` prints it, perhaps without `effective`. A newer server's has further fields.
        if document.value.as_object().is_some_and(|fields| {
            ["spec", "effective"].iter().all(|key| fields.contains_key(*key))
                || fields.keys().all(|key| key == "spec" || key == "effective")
        }) {
            document.value = document.value.get("spec").cloned().unwrap_or(json!({}));
        }
        Ok(Self { name, document, is_allocation_only: false, notes: Vec::new() })
    }
}
