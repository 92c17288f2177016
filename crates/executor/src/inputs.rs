//! Fetching a task's inputs into files, before it starts.

use std::{
    fs::File,
    io::{BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use serde_json::json;
use slackwater_client::fetch::{FetchError, Locate, Unmoved};
use slackwater_model::{AttemptId, DatasetId, InputPage, MissingInput, Source};

use crate::{Context, failure::Failure, partition_writer::PartitionWriter, partitions::Written};

const FOR_EVER: ConstantBuilder =
    ConstantBuilder::new().with_delay(Duration::from_millis(500)).without_max_times();

#[derive(Default)]
pub(crate) struct Inputs {
    /// In order. Their names sort in that order too.
    pub files: Vec<PathBuf>,
    pub missing_count: usize,
    pub manifest: Option<PathBuf>,
}

/// `manifest` gets a line of JSON for each input, and then for each that is missing.
pub(crate) async fn fetch(
    context: &Context,
    attempt: AttemptId,
    dir: &Path,
    manifest: &Path,
) -> Result<Inputs, Failure> {
    let unwritable = |error| Failure::here("cannot write the list of inputs", &error);
    let mut lines = BufWriter::new(File::create(manifest).map_err(unwritable)?);
    let mut note = |file: Option<&Path>, MissingInput { dataset, index, stage, item }| {
        let file = file.map(Path::to_string_lossy);
        let line = json!({ "file": file, "stage": stage, "dataset": dataset, "index": index, "item": item });
        writeln!(lines, "{line}").map_err(unwritable)
    };
    let mut listing = Listing { context, attempt, cursor: None };
    let (mut files, mut missing) = (Vec::new(), Vec::new());
    loop {
        let page = listing.page().await?;
        for source in page.items {
            let path = dir.join(format!("{:08}", files.len()));
            let Source { dataset, index, stage, item, .. } = source.clone();
            note(Some(&path), MissingInput { dataset, index, stage, item })?;
            download_from_any_holder(context, source, &listing, path.clone()).await?.keep();
            files.push(path);
        }
        missing.extend(page.missing);
        listing.cursor = page.next_cursor;
        if listing.cursor.is_none() {
            break;
        }
    }
    let missing_count = missing.len();
    missing.into_iter().try_for_each(|input| note(None, input))?;
    lines.flush().map_err(unwritable)?;
    Ok(Inputs { files, missing_count, manifest: Some(manifest.to_owned()) })
}

/// The first partition of a dataset of the group, or why there is none. Its holders are waited for too.
pub(crate) async fn fetch_dataset(
    context: &Context,
    id: &DatasetId,
    path: &Path,
) -> Result<Written, Failure> {
    loop {
        let source = patiently(|| async { context.link.client().files_source(id).await }).await?;
        match download_from_any_holder(context, source, &Unmoved, path.to_owned()).await {
            Err(Failure::InputLost { .. }) => tokio::time::sleep(Duration::from_secs(1)).await,
            outcome => return outcome,
        }
    }
}

/// Waits out an outage of the server, which must cost no attempt. So must another installation at its address.
pub(crate) async fn patiently<T, Answer: Future<Output = slackwater_client::Result<T>>>(
    ask: impl FnMut() -> Answer,
) -> Result<T, Failure> {
    let answer =
        ask.retry(FOR_EVER).when(|error| error.is_transient() || error.code() == Some("unauthorized")).await;
    answer.map_err(|error| Failure::InputLost { copy: None, error: error.to_string() })
}

/// A read that breaks goes on from another holder by itself. One that ends with the wrong bytes must begin again.
pub(crate) async fn download_from_any_holder(
    context: &Context,
    source: Source,
    listing: &impl Locate,
    path: PathBuf,
) -> Result<Written, Failure> {
    let mut others = source.clone().at_each_holder().into_iter().skip(1);
    let mut outcome = download(context, source, listing, path.clone()).await;
    while let (Err(Failure::InputLost { .. }), Some(other)) = (&outcome, others.next()) {
        outcome = download(context, other, &Unmoved, path.clone()).await;
    }
    outcome
}

/// Fetches and verifies one partition.
pub(crate) async fn download(
    context: &Context,
    source: Source,
    locator: &impl Locate,
    path: PathBuf,
) -> Result<Written, Failure> {
    let unwritable = |error| Failure::Executor(format!("cannot store a fetched partition: {error}"));
    let lost = |error: FetchError| Failure::InputLost {
        copy: Some(error.from.copy().into()),
        error: error.to_string(),
    };
    let mut writer = PartitionWriter::new(context, path);
    let mut read = context.fetcher.read(source);
    while let Some(chunk) = read.next(locator).await.map_err(lost)? {
        writer.write(&chunk).await.map_err(unwritable)?;
    }
    Ok(writer.finish(false).await.map_err(unwritable)?.0)
}

/// One page of an attempt's inputs, which can be asked for again to see where they have moved.
struct Listing<'a> {
    context: &'a Context,
    attempt: AttemptId,
    cursor: Option<String>,
}

impl Listing<'_> {
    async fn page(&self) -> Result<InputPage, Failure> {
        patiently(|| async {
            self.context.link.client().input_page(self.attempt, self.cursor.as_deref()).await
        })
        .await
    }
}

impl Locate for Listing<'_> {
    async fn locate(&self, wanted: &Source) -> Vec<Source> {
        let mut sources = self.page().await.map(|page| page.items).unwrap_or_default();
        sources.retain(|source| (&source.dataset, source.index) == (&wanted.dataset, wanted.index));
        sources.into_iter().flat_map(Source::at_each_holder).collect()
    }
}
