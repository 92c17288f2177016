//! `run --transfer`: each item's file goes up as a partition, and is put at its own path in its task's directory.

use std::path::{Component, PathBuf};

use slackwater_client::Client;
use slackwater_model::{DatasetId, DatasetSpec, InputMode, InputSpec, JobId, Lifetime, StageSpec};

use crate::{
    failure::Exit,
    table::printable,
    upload::{new_id, upload},
};

/// Marks the datasets that a run has made for itself, and so may release.
const ID_PREFIX: &str = "transfer-";
const PLACE_FILE: &str = r#"file=./$SLACKWATER_ITEM; mkdir -p "${file%/*}" && ln "$SLACKWATER_INPUTS"/* "$file" && exec "$@" </dev/null"#;

/// The files stay for `ttl`, so that a run that fails can be resumed.
pub(super) async fn send_files(
    client: &Client,
    group: &str,
    items: &[String],
    ttl: Lifetime,
    stage: &mut StageSpec,
) -> anyhow::Result<()> {
    let files = Vec::from_iter(items.iter().map(PathBuf::from));
    let leads_out =
        |file: &&PathBuf| !file.components().all(|it| matches!(it, Component::Normal(_) | Component::CurDir));
    if let Some(file) = files.iter().find(leads_out) {
        return Err(Exit::Invalid.with(format!(
            "--transfer cannot put {} in a task's directory; go to a folder above the files, and name them from there",
            printable(&file.to_string_lossy())
        )));
    }
    let mut spec = DatasetSpec::new(group, files.len() as u32);
    (spec.id, spec.ttl) = (Some(new_id(ID_PREFIX)?), Some(ttl));
    stage.inputs = Some(vec![InputSpec::dataset(upload(client, &spec, &files).await?, InputMode::Each)]);
    stage.command = stage.command.take().map(wrapped);
    Ok(())
}

pub(super) fn wrapped(command: Vec<String>) -> Vec<String> {
    ["sh", "-c", PLACE_FILE, "sh"].map(String::from).into_iter().chain(command).collect()
}

pub(super) fn has_sent_files(stage: &StageSpec) -> bool {
    sent_files(stage).next().is_some()
}

fn sent_files(stage: &StageSpec) -> impl Iterator<Item = &DatasetId> {
    let inputs = stage.inputs.iter().flatten().filter_map(|input| input.dataset.as_ref());
    inputs.filter(|id| id.as_str().starts_with(ID_PREFIX))
}

/// What cannot be released now goes when its time is up.
pub(super) async fn release_files(client: &Client, job: JobId) {
    let Ok(spec) = client.api().get_job_spec(job).max_items(0).await else { return };
    for id in spec.stages.iter().flat_map(sent_files) {
        drop(client.release_dataset(id).await);
    }
}
