//! Downloading a result or a partition: resuming after a break, and checking what arrives.

use std::{collections::VecDeque, time::Duration};

use backon::{Backoff, Retryable};
use bytes::Bytes;
use futures_util::{
    StreamExt,
    stream::{self, BoxStream},
};
use reqwest::{Response, StatusCode};
use sha2::{Digest, Sha256};
use slackwater_model::{DatasetId, JobId, Partition, Problem};
use tokio::time::{Instant, sleep};

use crate::{Client, Error, Result, call::etag_of, range::is_range};

/// Long enough for a restart of the server, or for it to find that a holder is dead.
const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_PAUSE: Duration = Duration::from_secs(2);

pub(super) struct Download {
    client: Client,
    subject: Subject,
    dataset: DatasetId,
    response: Option<Response>,
    /// The length and `ETag` of the first answer.
    whole: Option<(u64, String)>,
    received_bytes: u64,
    /// The partitions that are expected next; the first one's `bytes` counts down as they arrive.
    expected: VecDeque<Partition>,
    /// Where the list of partitions goes on, unless it has ended.
    more_expected: Option<Option<String>>,
    hasher: Sha256,
}

pub(super) enum Subject {
    Result(JobId),
    Partition(Partition),
}

impl Download {
    pub fn new(client: Client, dataset: DatasetId, subject: Subject) -> Self {
        let (expected, more_expected) = match &subject {
            Subject::Result(_) => (VecDeque::new(), Some(None)),
            Subject::Partition(partition) => ([partition.clone()].into(), None),
        };
        let (response, whole, hasher) = (None, None, Sha256::new());
        Self { client, subject, dataset, response, whole, received_bytes: 0, expected, more_expected, hasher }
    }

    pub fn into_stream(self) -> BoxStream<'static, Result<Bytes>> {
        let chunks = stream::try_unfold(self, |mut download| async {
            Ok(download.next().await?.map(|bytes| (bytes, download)))
        });
        chunks.fuse().boxed()
    }

    async fn next(&mut self) -> Result<Option<Bytes>> {
        let mut pauses = pauses();
        while self.whole.as_ref().is_none_or(|(length, _)| self.received_bytes < *length) {
            match self.receive().await {
                Ok(Some(bytes)) => return self.check(&bytes).await.map(|()| Some(bytes)),
                Ok(None) => {}
                Err(error) if error.is_transient() => sleep(pauses.next().ok_or(error)?).await,
                Err(error) => return Err(error),
            }
        }
        Ok(None)
    }

    /// `None` if it has only connected.
    async fn receive(&mut self) -> Result<Option<Bytes>> {
        let Some(mut response) = self.response.take() else {
            self.response = Some(self.connect().await?);
            return Ok(None);
        };
        let bytes =
            response.chunk().await?.ok_or_else(|| Error::Transport("the result broke off".to_owned()))?;
        self.received_bytes += bytes.len() as u64;
        self.response = Some(response);
        Ok(Some(bytes))
    }

    async fn ask(&self, range: Option<&str>, etag: Option<&str>) -> Result<Response> {
        let api = self.client.api();
        match &self.subject {
            Subject::Result(job) => api.read_job_result(*job).range(range).if_range(etag).send().await,
            Subject::Partition(Partition { index, .. }) => {
                api.read_partition(&self.dataset, *index).range(range).if_range(etag).send().await
            }
        }
    }

    async fn connect(&mut self) -> Result<Response> {
        if let Some((length, etag)) = &self.whole {
            let response = self.ask(Some(&format!("bytes={}-", self.received_bytes)), Some(etag)).await?;
            let changed = || {
                Problem::conflict("result_changed", "The job was run again while its result was being read.")
            };
            let misplaced = || {
                let detail = "Another range of the result came than was asked for; is a proxy changing it?";
                Problem::new(400, "unexpected_answer", detail)
            };
            return match response.status() {
                StatusCode::PARTIAL_CONTENT
                    if is_range(&response, &(self.received_bytes..*length), Some(*length)) =>
                {
                    Ok(response)
                }
                StatusCode::PARTIAL_CONTENT => Err(Error::Refused(misplaced())),
                _ => Err(Error::Refused(changed())),
            };
        }
        let response = self.ask(None, None).await?;
        self.whole = response.content_length().zip(etag_of(&response));
        let stripped = || {
            Problem::new(
                400,
                "unexpected_answer",
                "The result came without Content-Length or ETag; is a proxy changing it?",
            )
        };
        match (&self.whole, &self.subject) {
            (None, _) => Err(Error::Refused(stripped())),
            (Some((length, _)), Subject::Partition(listed)) if *length != listed.bytes => {
                Err(Error::Damaged { index: listed.index })
            }
            _ => Ok(response),
        }
    }

    /// The server checks what it sends too, but cannot know what was pieced together across a break.
    async fn check(&mut self, mut bytes: &[u8]) -> Result<()> {
        while !bytes.is_empty() {
            let Some(partition) = self.expected.front_mut() else {
                self.list_more().await?;
                continue;
            };
            let (own, rest) =
                bytes.split_at(bytes.len().min(usize::try_from(partition.bytes).unwrap_or(usize::MAX)));
            self.hasher.update(own);
            (partition.bytes, bytes) = (partition.bytes - own.len() as u64, rest);
            if partition.bytes == 0 {
                let actual = self.hasher.finalize_reset();
                if partition.sha256.is_some_and(|expected| expected.0[..] != actual[..]) {
                    return Err(Error::Damaged { index: partition.index });
                }
                self.expected.pop_front();
            }
        }
        Ok(())
    }

    async fn list_more(&mut self) -> Result<()> {
        let released =
            || Problem::new(410, "dataset_released", "The result was released while it was being read.");
        let cursor = self.more_expected.take().ok_or_else(|| Error::Refused(released()))?;
        let (client, dataset) = (&self.client, &self.dataset);
        let list = || client.partitions(dataset, cursor.as_deref());
        let page = list.retry(pauses()).when(Error::is_transient).await?;
        (self.expected, self.more_expected) = (page.items.into(), page.next_cursor.map(Some));
        Ok(())
    }
}

/// For one spell of failures without progress. Each is as long as the spell so far, so the first retry is at once.
fn pauses() -> impl Backoff {
    let mut since = None;
    let spells = std::iter::repeat_with(move || since.get_or_insert_with(Instant::now).elapsed());
    spells.take_while(|spell| *spell <= PATIENCE).map(|spell| spell.min(LONGEST_PAUSE))
}
