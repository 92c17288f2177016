//! A job's result as a stream, and the guard that frees it.

mod download;

use std::{
    fmt,
    pin::Pin,
    task::{Context, Poll},
};

use bytes::Bytes;
use download::{Download, Subject};
use futures_util::{Stream, StreamExt, stream::BoxStream};
use slackwater_model::{DatasetId, Duration, HoldId, JobId, JobState, Partition};
use tokio_util::task::AbortOnDropHandle;

use crate::{Client, Error, Result, pieces::take_checked};

/// How long the data stays held after this program has been killed.
const HOLD_TTL: Duration = Duration::from_secs(60);

/// The bytes of a job's last stage, partition after partition.
///
/// A read that breaks resumes where it was, and every partition is checked against its checksum:
/// the stream ends with all the right bytes, or with an error. While it exists, the result is not
/// released, even if another reader is done with it.
///
/// Dropping it, whether it was read to the end, abandoned or failed, closes the connection and then
/// releases all of the job's data. That happens in the background, and a failure is logged as a
/// warning. [`ResultStream::close`] waits for it, and [`Client::client_side_cleanup`] turns it off.
#[must_use = "dropping it releases the job's data"]
pub struct ResultStream {
    // Fields are dropped in this order, so the fetch is closed before the release is asked for.
    bytes: BoxStream<'static, Result<Bytes>>,
    _renewal: Option<AbortOnDropHandle<()>>,
    guard: Guard,
}

impl Client {
    /// Opens a job's result. Unless the job has succeeded and its result is still there, this fails
    /// and releases nothing, so that a [retry](Client::retry) can use what the job left. A job that
    /// tolerates failures may have succeeded in part. With a reader's token it neither holds nor releases.
    pub async fn result(&self, job: JobId) -> Result<ResultStream> {
        let stored = self.job(job).await?;
        let dataset = stored.stages.last().and_then(|stage| stage.dataset.clone());
        let held = match dataset.clone().filter(|_| stored.state == JobState::Succeeded) {
            Some(dataset) => self.hold(&dataset, HOLD_TTL).await.map(|hold| Some((dataset, hold.id))),
            None => Ok(None),
        };
        let (dataset, hold) = match held {
            Ok(Some(held)) => held,
            Err(error) if error.code() != Some("dataset_released") => {
                let dataset = dataset.filter(|_| error.code() == Some("forbidden")).ok_or(error)?;
                // A reader's token can neither hold nor release. A viewer's is refused here.
                drop(self.api().read_job_result(job).range("bytes=0-0").send().await?);
                let bytes = Download::new(self.clone(), dataset, Subject::Result(job)).into_stream();
                return Ok(ResultStream { bytes, _renewal: None, guard: Guard(None) });
            }
            _ => return Err(self.why_no_result(job).await),
        };

        let (client, held) = (self.clone(), dataset.clone());
        let renewal = tokio::spawn(async move {
            loop {
                tokio::time::sleep((HOLD_TTL / 3).to_std()).await;
                // An outage counts toward no hold, and if the data is gone the read says so.
                drop(client.renew_hold(&held, hold, HOLD_TTL).await);
            }
        });
        Ok(ResultStream {
            bytes: Download::new(self.clone(), dataset.clone(), Subject::Result(job)).into_stream(),
            _renewal: Some(AbortOnDropHandle::new(renewal)),
            guard: Guard(Some(CleanUp { client: self.clone(), job, dataset, hold })),
        })
    }

    /// The bytes of a partition that [`Client::partitions`] has listed. Like a result, it resumes where it
    /// breaks and is checked against its checksum. It releases nothing.
    pub fn read_partition(
        &self,
        dataset: &DatasetId,
        partition: Partition,
    ) -> BoxStream<'static, Result<Bytes>> {
        Download::new(self.clone(), dataset.clone(), Subject::Partition(partition)).into_stream()
    }

    /// The bytes of each of up to 1,000 listed partitions, in rising order, in one request. They are all held in
    /// memory, so this is for small ones. Each is checked against its checksum, and a read that breaks is an error.
    pub async fn read_partitions(&self, dataset: &DatasetId, partitions: &[Partition]) -> Result<Vec<Bytes>> {
        let indexes =
            slackwater_model::Indexes::from_iter(partitions.iter().map(|partition| partition.index));
        let mut all = self.api().read_partitions(dataset).indexes(&indexes).send().await?.bytes().await?;
        let take = |Partition { index, bytes, sha256, .. }: &Partition| {
            take_checked(&mut all, *bytes, *sha256).ok_or(Error::Damaged { index: *index })
        };
        partitions.iter().map(take).collect()
    }

    /// The server words it best.
    async fn why_no_result(&self, job: JobId) -> Error {
        let refusal = self.api().read_job_result(job).stream().await.err();
        refusal.unwrap_or_else(|| {
            Error::Transport(format!("job {job} ended just now; ask for its result again"))
        })
    }
}

impl ResultStream {
    /// Does what dropping does, and waits until the server has accepted it. Use it in a program
    /// that is about to exit.
    pub async fn close(self) -> Result<()> {
        let Self { bytes, mut guard, .. } = self;
        drop(bytes);
        match guard.0.take() {
            Some(clean_up) => clean_up.run().await,
            None => Ok(()),
        }
    }
}

impl Stream for ResultStream {
    type Item = Result<Bytes>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        self.bytes.poll_next_unpin(context)
    }
}

impl fmt::Debug for ResultStream {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("ResultStream").finish_non_exhaustive()
    }
}

struct Guard(Option<CleanUp>);

struct CleanUp {
    client: Client,
    job: JobId,
    dataset: DatasetId,
    hold: HoldId,
}

impl CleanUp {
    async fn run(&self) -> Result<()> {
        let release = async {
            match self.client.client_side_cleanup {
                true => self.client.release_job_data(self.job).await.map(drop),
                false => Ok(()),
            }
        };
        let (released, unheld) = tokio::join!(release, self.client.end_hold(&self.dataset, self.hold));
        released.and(unheld)
    }

    fn warn(&self, error: &dyn fmt::Display) {
        tracing::warn!(job = %self.job, %error, "could not release a job's data; it goes after its result_ttl");
    }
}

impl Drop for Guard {
    /// On a thread and a runtime of its own, since the caller's may be gone or about to be.
    fn drop(&mut self) {
        let Some(mut clean_up) = self.0.take() else { return };
        let work = move || {
            let mut run = || -> std::result::Result<(), Box<dyn std::error::Error>> {
                clean_up.client = clean_up.client.reconnected()?;
                Ok(tokio::runtime::Builder::new_current_thread()
                    .enable_all()
                    .build()?
                    .block_on(clean_up.run())?)
            };
            run().unwrap_or_else(|error| clean_up.warn(&error));
        };
        if let Err(error) = std::thread::Builder::new().name("slackwater-release".to_owned()).spawn(work) {
            tracing::warn!(%error, "could not start to release a job's data");
        }
    }
}
