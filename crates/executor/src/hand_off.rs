//! Taking over a copy from a peer that is draining.

use slackwater_client::fetch::Unmoved;
use slackwater_model::Source;
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use crate::{Context, failure::Failure, inputs::download, news::News};

/// The copy is only published, and reported as stored, once it is whole and matches its checksum.
pub(crate) async fn receive(
    context: &Context,
    source: Source,
    downloads: &Semaphore,
    cancel: CancellationToken,
) -> News {
    let copy = source.copy();
    let fetch = async {
        let _turn = downloads.acquire().await;
        let unwritable = |error| Failure::Executor(format!("cannot store it: {error}"));
        let scratch = tempfile::tempdir_in(&context.scratch).map_err(unwritable)?;
        // If the holder changes, the server orders the copy again from the new one.
        let file = download(context, source, &Unmoved, scratch.path().join("copy")).await?;
        context.partitions.publish(&file, copy.clone()).map_err(unwritable)
    };
    match cancel.run_until_cancelled(fetch).await.unwrap_or(Err(Failure::Interrupted)) {
        Ok(()) => return News::Stored(copy),
        Err(Failure::Interrupted) => {}
        Err(Failure::Command(error) | Failure::Executor(error) | Failure::InputLost { error, .. }) => {
            tracing::warn!(dataset = copy.dataset, index = copy.index, error, "a hand-off failed");
        }
    }
    News::CopyFailed(copy)
}
