//! Fetching a task's inputs into files, before it starts.

mod parts;

use std::{
    fs::File,
    io::{self, BufWriter, Write},
    path::{Path, PathBuf},
    time::Duration,
};

use backon::{ConstantBuilder, Retryable};
use parts::Gathering;
use serde_json::{Value, json};
use slackwater_client::fetch::{FetchError, Locate, PartitionRead, Unmoved};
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
    let mut note = |line: Value| writeln!(lines, "{line}").map_err(unwritable);
    let mut listing = Listing { context, attempt, cursor: None };
    let (mut files, mut missing, mut gathering) = (Vec::new(), Vec::new(), None::<Gathering>);
    loop {
        let page = listing.page().await?;
        for sources in page.items.chunk_by(parts::share_a_file) {
            let source @ Source { dataset, index, stage, item, part, .. } = &sources[0];
            if let Some(whole) = gathering.take_if(|it| !it.goes_on_with(source)) {
                whole.finish().await?;
            }
            if gathering.is_none() {
                let path = dir.join(format!("{:08}", files.len()));
                let mut line = json!({ "file": path.to_string_lossy(), "stage": stage, "dataset": dataset, "index": index, "item": item });
                if part.is_some() {
                    (line["part"], line["index"], line["item"]) = (json!(part), Value::Null, Value::Null);
                    gathering = Some(Gathering::new(context, path.clone()));
                } else {
                    download_from_any_holder(context, source.clone(), &listing, path.clone()).await?.keep();
                    if let Some(folder) = parts::unpack(context, source, &path).await? {
                        line["parts"] = json!(folder.to_string_lossy());
                    }
                }
                note(line)?;
                files.push(path);
            }
            if let Some(gathering) = &mut gathering {
                gathering.add(sources, &listing).await?;
            }
        }
        missing.extend(page.missing);
        listing.cursor = page.next_cursor;
        if listing.cursor.is_none() {
            break;
        }
    }
    if let Some(whole) = gathering {
        whole.finish().await?;
    }
    let missing_count = missing.len();
    for MissingInput { dataset, index, stage, item } in missing {
        note(json!({ "file": null, "stage": stage, "dataset": dataset, "index": index, "item": item }))?;
    }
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
    let mut writer = PartitionWriter::new(context, path);
    copy(context.fetcher.read(source), locator, &mut writer).await?;
    Ok(writer.finish(false).await.map_err(unstorable)?.0)
}

async fn copy(
    mut read: PartitionRead,
    locator: &impl Locate,
    writer: &mut PartitionWriter<'_>,
) -> Result<(), Failure> {
    while let Some(chunk) = read.next(locator).await.map_err(lost)? {
        writer.write(&chunk).await.map_err(unstorable)?;
    }
    Ok(())
}

fn unstorable(error: io::Error) -> Failure {
    Failure::here("cannot store a fetched partition", &error)
}

fn lost(error: FetchError) -> Failure {
    Failure::InputLost { copy: Some(error.from.copy().into()), error: error.to_string() }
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
