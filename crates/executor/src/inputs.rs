//! Fetching a task's inputs into files, before it starts.

use std::{
    path::{Path, PathBuf},
    time::Duration,
};

use slackwater_client::fetch::{FetchError, Locate};
use slackwater_model::{AttemptId, Page, Source};

use crate::{Context, shelf::Draft, task::Failure};

const RETRY_PAUSE: Duration = Duration::from_millis(500);

/// Returns the files in order. Their names sort in that order too.
pub(crate) async fn fetch(
    context: &Context,
    attempt: AttemptId,
    dir: &Path,
) -> Result<Vec<PathBuf>, Failure> {
    let mut listing = Listing { context, attempt, cursor: None };
    let mut files = Vec::new();
    loop {
        let page = listing.page().await?;
        for source in page.items {
            let path = dir.join(format!("{:08}", files.len()));
            files.push(download(context, source, &listing, path).await?);
        }
        match page.next_cursor {
            Some(cursor) => listing.cursor = Some(cursor),
            None => return Ok(files),
        }
    }
}

/// Fetches and verifies one partition.
pub(crate) async fn download(
    context: &Context,
    source: Source,
    locator: &impl Locate,
    path: PathBuf,
) -> Result<PathBuf, Failure> {
    let unwritable = |error| Failure::Failed(format!("cannot store a fetched partition: {error}"));
    let lost = |error: FetchError| Failure::InputLost {
        copy: Some(error.from.copy().into()),
        error: error.to_string(),
    };
    let mut draft = Draft::create(&context.shelf, path).await.map_err(unwritable)?;
    let mut read = context.fetcher.read(source);
    while let Some(chunk) = read.next(locator).await.map_err(lost)? {
        draft.write(&chunk).await.map_err(unwritable)?;
    }
    Ok(draft.finish().await.map_err(unwritable)?.0)
}

/// One page of an attempt's inputs, which can be asked for again to see where they have moved.
struct Listing<'a> {
    context: &'a Context,
    attempt: AttemptId,
    cursor: Option<String>,
}

impl Listing<'_> {
    /// Waits out an outage of the server, which must cost no attempt.
    async fn page(&self) -> Result<Page<Source>, Failure> {
        loop {
            match self.context.link.client().inputs(self.attempt, self.cursor.as_deref()).await {
                Ok(page) => return Ok(page),
                Err(error) if error.is_transient() => tokio::time::sleep(RETRY_PAUSE).await,
                Err(error) => return Err(Failure::InputLost { copy: None, error: error.to_string() }),
            }
        }
    }
}

impl Locate for Listing<'_> {
    async fn locate(&self, wanted: &Source) -> Vec<Source> {
        let mut sources = self.page().await.map(|page| page.items).unwrap_or_default();
        sources.retain(|source| (&source.dataset, source.index) == (&wanted.dataset, wanted.index));
        sources
    }
}
