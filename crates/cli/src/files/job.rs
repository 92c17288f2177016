//! A job file. It may say what the API cannot know: paths beside it, parameters, and where its items come from.

mod items;
mod params;

use std::path::{Path, PathBuf};

use serde_json::{Value, json};
use slackwater_model::Faults;

use super::Document;
use crate::{failure::note, stage_files::place_of};

pub struct JobFile {
    /// As the API takes it, once each of `files` has been sent.
    pub document: Document,
    pub folder: PathBuf,
    /// By the position of their stage.
    pub files: Vec<(usize, Vec<PathBuf>)>,
}

/// The files that a stage can see.
struct Place<'a> {
    folder: &'a Path,
    is_in_folder: bool,
    files: &'a [PathBuf],
}

impl JobFile {
    /// Each of `settings` is `name=value`. Standard input counts as a file in the current directory.
    pub fn read(path: &Path, settings: &[String]) -> anyhow::Result<Self> {
        let (mut document, mut faults, mut files) = (Document::read(path)?, Faults::default(), Vec::new());
        // A pipe from `<(…)` has no folder either.
        let file = path.canonicalize().ok().filter(|file| file.is_file() && path != "-");
        let folder =
            file.as_deref().and_then(Path::parent).map_or_else(std::env::current_dir, |it| Ok(it.into()))?;
        params::apply(&mut document.value, settings, &mut faults)?;
        let stages = document.value.get_mut("stages").and_then(Value::as_array_mut);
        for (position, stage) in stages.into_iter().flatten().enumerate().filter(|(_, it)| it.is_object()) {
            let field = |name: &str| format!("stages[{position}].{name}");
            let own =
                take_files(stage).inspect_err(|fault| faults.add(field("files"), *fault)).unwrap_or_default();
            let is_in_folder = resolve_cwd(stage, &folder, !own.is_empty());
            if !faults.has(&field("items")) {
                let place = Place { folder: &folder, is_in_folder, files: &own };
                items::expand(stage, &place).unwrap_or_else(|fault| faults.add(field("items"), fault));
            }
            files.extend((!own.is_empty()).then_some((position, own)));
        }
        faults.into_result().map_err(|problem| document.faults(&problem))?;
        Ok(Self { document, folder, files })
    }
}

/// Unless they are the API's, which name a dataset.
fn take_files(stage: &mut Value) -> Result<Vec<PathBuf>, &'static str> {
    let paths = match &stage.get("files") {
        None | Some(Value::Null | Value::Object(_)) => return Ok(Vec::new()),
        Some(Value::String(path)) => Some(vec![path.into()]),
        Some(list) => serde_json::from_value((*list).clone()).ok(),
    };
    stage.as_object_mut().map(|fields| fields.remove("files"));
    paths.ok_or("must list paths, each a string")
}

/// Returns whether the stage runs in the file's folder.
fn resolve_cwd(stage: &mut Value, folder: &Path, has_files: bool) -> bool {
    let words = stage["command"].as_array().into_iter().flatten().filter_map(Value::as_str);
    let is_beside = |word: &&str| Path::new(word).is_relative() && folder.join(word).is_file();
    let has_own_program = words.clone().next().filter(is_beside).is_some_and(|program| program.contains('/'));
    let cwd = match stage["cwd"].as_str() {
        Some(cwd) if Path::new(cwd).is_absolute() || cwd.is_empty() => return Path::new(cwd) == folder,
        Some(cwd) => PathBuf::from_iter(folder.join(cwd).components()),
        None if has_files || !stage["files"].is_null() || !stage["cwd"].is_null() => return false,
        None if has_own_program || !stage["items"]["glob"].is_null() => folder.to_owned(),
        None => {
            if let Some(word) = words.skip(1).find(is_beside) {
                let name = stage["name"].as_str().unwrap_or_default();
                note(format!(
                    "stage {name} runs in an empty directory, without {word}; `cwd: .` or `files` changes that"
                ));
            }
            return false;
        }
    };
    stage["cwd"] = json!(cwd.to_string_lossy());
    cwd == folder
}

impl Place<'_> {
    /// The path by which a task finds a file of the folder.
    fn path_to(&self, file: &Path) -> PathBuf {
        let in_sent = |sent: &PathBuf| {
            let rest = file.strip_prefix(self.folder.join(sent)).ok()?;
            Some(place_of(sent).iter().chain(rest).collect())
        };
        let beside = file.strip_prefix(self.folder).ok().filter(|_| self.is_in_folder).map(Path::to_owned);
        beside.or_else(|| self.files.iter().find_map(in_sent)).unwrap_or_else(|| file.to_owned())
    }
}
