//! Making a dataset of files, one partition for each.

use std::{
    fs::File,
    io::{self, IsTerminal},
    path::{Path, PathBuf},
};

use futures_util::{StreamExt, TryStreamExt, stream};
use indicatif::{ProgressBar, ProgressStyle};
use slackwater_client::Client;
use slackwater_model::{DatasetId, DatasetSpec, limits};

use crate::{
    failure::{Exit, note},
    session::through_outage,
    table::printable,
};

/// Enough to hide the latency of small files.
const FILES_AT_ONCE: usize = 8;

/// An id that nobody has used.
pub fn new_id(prefix: &str) -> anyhow::Result<DatasetId> {
    format!("{prefix}{}", uuid::Uuid::now_v7()).parse().map_err(anyhow::Error::msg)
}

/// Nothing is created unless every file can be read. `spec` must have an id, so that each step can be repeated.
pub async fn upload(client: &Client, spec: &DatasetSpec, files: &[PathBuf]) -> anyhow::Result<DatasetId> {
    let sizes = files.iter().map(|file| size_of(file)).collect::<anyhow::Result<Vec<_>>>()?;
    let id = through_outage(async || Ok(client.create_dataset(spec).await?), note).await?.id;
    let bar =
        if io::stderr().is_terminal() { ProgressBar::new(sizes.iter().sum()) } else { ProgressBar::hidden() };
    bar.set_style(ProgressStyle::with_template("uploading {wide_bar} {bytes} of {total_bytes}")?);
    let send = async |(index, file): (u32, &PathBuf)| {
        let say = |message: String| bar.suspend(|| note(message));
        let partition = through_outage(async || Ok(client.upload_file(&id, index, file).await?), say).await?;
        bar.inc(partition.bytes);
        anyhow::Ok(())
    };
    let sent =
        stream::iter((0..).zip(files)).map(send).buffer_unordered(FILES_AT_ONCE).try_collect::<()>().await;
    bar.finish_and_clear();
    sent.map(|()| id)
}

fn size_of(file: &Path) -> anyhow::Result<u64> {
    let refusal = |why: &dyn std::fmt::Display| {
        Exit::Invalid.with(format!("cannot upload {}: {why}", printable(&file.to_string_lossy())))
    };
    // Before it is opened, which for a pipe would wait.
    let metadata = file.metadata().map_err(|error| refusal(&error))?;
    if metadata.is_dir() {
        return Err(refusal(&"it is a folder; name the files in it"));
    } else if !metadata.is_file() {
        return Err(refusal(&"it is not a plain file, and so could not be sent again; save it to one first"));
    } else if metadata.len() > limits::PARTITION_BYTES {
        return Err(refusal(&format!("it is larger than {}", bytesize::ByteSize(limits::PARTITION_BYTES))));
    }
    File::open(file).map(|_| metadata.len()).map_err(|error| refusal(&error))
}
