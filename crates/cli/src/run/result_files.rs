//! `--output`: the file that each item's result goes to.

use std::{
    collections::HashMap,
    fs::{self, Permissions},
    hash::{BuildHasher, RandomState},
    os::unix::fs::PermissionsExt,
    path::{Component, Path, PathBuf},
};

use anyhow::Context;
use slackwater_model::ItemForm;
use tempfile::NamedTempFile;

use super::Options;
use crate::{failure::Exit, files::items::Items, table::printable};

#[derive(Clone)]
pub(super) struct ResultFiles {
    template: String,
    form: ItemForm,
}

impl ResultFiles {
    pub fn of(options: &Options) -> anyhow::Result<Option<Self>> {
        let Some(template) = options.output.clone() else { return Ok(None) };
        // A row names its own columns.
        let form = if options.csv || options.tsv { ItemForm::Row(Vec::new()) } else { ItemForm::Plain };
        let is_placeholder =
            |name: &str| form != ItemForm::Plain || matches!(name, "item" | "stem" | "index");
        if !ItemForm::names_in(&template).any(is_placeholder) {
            return Err(
                Exit::Invalid.with("--output must name a file for each item, as 'out/{stem}.txt' does")
            );
        }
        Ok(Some(Self { template, form }))
    }

    pub fn path_of(&self, item: Option<&str>, index: u32) -> PathBuf {
        self.form.fill(std::slice::from_ref(&self.template), item, index).concat().into()
    }

    /// Refuses an item whose result would replace another's, or leave the template's folder.
    pub fn admit(self, items: Items, skips_existing: bool) -> Items {
        let (hasher, mut owners, mut index) = (RandomState::new(), HashMap::new(), 0);
        let ups = |path: &Path| path.components().filter(|part| *part == Component::ParentDir).count();
        let has_folder = self.template.split('{').next().is_some_and(|start| start.contains('/'));
        let mut admit = move |item: String| {
            let path = self.path_of(Some(&item), index);
            let own = hasher.hash_one(&item);
            let fault = if *owners.entry(hasher.hash_one(&path)).or_insert(own) != own {
                "as an earlier item's would; use {item} or {index} in --output"
            } else if has_folder && ups(&path) > ups(Path::new(&self.template)) {
                "outside the folder of --output; use {stem} there"
            } else if skips_existing && path.exists() {
                return Ok(None);
            } else {
                index += 1;
                return Ok(Some(item));
            };
            let (item, path) = (printable(&item), printable(&path.to_string_lossy()));
            Err(Exit::Invalid.with(format!("the result of {item} would be written to {path}, {fault}")))
        };
        Box::new(items.filter_map(move |item| item.and_then(&mut admit).transpose()))
    }
}

/// A hidden file beside `path`, to be given that name once it is whole.
pub(super) fn draft_of(path: &Path) -> anyhow::Result<NamedTempFile> {
    let dir = path.parent().filter(|dir| !dir.as_os_str().is_empty()).unwrap_or(Path::new("."));
    let mut builder = tempfile::Builder::new();
    let create =
        |()| builder.prefix(".slackwater-").permissions(Permissions::from_mode(0o666)).tempfile_in(dir);
    fs::create_dir_all(dir).and_then(create).with_context(|| format!("cannot write {}", path.display()))
}
