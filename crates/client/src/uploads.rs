//! Uploading files as the partitions of a dataset.

use std::{path::Path, time::Duration};

use reqwest::{Body, Method, header};
use slackwater_model::{Dataset, DatasetId, DatasetSpec, Partition, limits};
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
        let unreadable =
            |error| Error::InvalidBody(format!("cannot read {}: {error}", path.as_ref().display()));
        let file = File::open(&path).await.map_err(unreadable)?;
        let length = file.metadata().await.map_err(unreadable)?.len();
        let route = ["datasets", id.as_str(), "partitions", &index.to_string()].map(String::from);
        let request = (self.request(Method::PUT, &route))
            .header(header::CONTENT_TYPE, "application/octet-stream")
            .header(header::CONTENT_LENGTH, length)
            .timeout(SILENCE_TIMEOUT + Duration::from_secs(length / limits::BODY_BYTES_PER_SECOND as u64))
            .body(Body::wrap_stream(ReaderStream::with_capacity(file.take(length), CHUNK_BYTES)));
        let connect = || async { builder_for(&self.servers.urls).build() };
        let http = self.http_for_uploads.get_or_try_init(connect).await?;
        Ok(self.servers.send_once(http, request.build()?).await?.json().await?)
    }
}
