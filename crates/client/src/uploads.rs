//! Uploading files as partitions.

use std::{path::Path, time::Duration};

use reqwest::{Body, Method, header};
use serde::de::DeserializeOwned;
use slackwater_model::{AttemptId, Dataset, DatasetId, DatasetSpec, Partition, PushedOutput, limits};
use tokio::{fs::File, io::AsyncReadExt};
use tokio_util::io::ReaderStream;

use crate::{Client, Error, Result, SILENCE_TIMEOUT, builder_for};

const CHUNK_BYTES: usize = 256 << 10;

impl Client {
    /// Creates a dataset in a group that has a store. Asking for the same again changes nothing, if `spec` has an id.
    pub async fn create_dataset(&self, spec: &DatasetSpec) -> Result<Dataset> {
        self.api().create_dataset(spec).await
    }

    /// Streams a file to the store as a partition. It is safe to repeat after an error.
    pub async fn upload_file(&self, id: &DatasetId, index: u32, path: impl AsRef<Path>) -> Result<Partition> {
        self.put_file(&["datasets", id.as_str(), "partitions", &index.to_string()], path.as_ref()).await
    }

    /// Streams a file to the store as an open attempt's output, for an executor that nobody can reach.
    pub async fn push_output(&self, attempt: AttemptId, path: impl AsRef<Path>) -> Result<PushedOutput> {
        self.put_file(&["attempts", &attempt.to_string(), "output"], path.as_ref()).await
    }

    async fn put_file<T: DeserializeOwned>(&self, route: &[&str], path: &Path) -> Result<T> {
        let unreadable = |error| Error::InvalidBody(format!("cannot read {}: {error}", path.display()));
        let file = File::open(path).await.map_err(unreadable)?;
        let length = file.metadata().await.map_err(unreadable)?.len();
        let request = (self.request(Method::PUT, &Vec::from_iter(route.iter().map(ToString::to_string))))
            .header(header::CONTENT_TYPE, "application/octet-stream")
            .header(header::CONTENT_LENGTH, length)
            .timeout(SILENCE_TIMEOUT + Duration::from_secs(length / limits::BODY_BYTES_PER_SECOND as u64))
            .body(Body::wrap_stream(ReaderStream::with_capacity(file.take(length), CHUNK_BYTES)));
        let connect = || async { builder_for(&self.servers).build() };
        let http = self.http_for_uploads.get_or_try_init(connect).await?;
        Ok(self.servers.send_once(http, request.build()?).await?.json().await?)
    }
}
