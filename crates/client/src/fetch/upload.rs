//! Having an executor send its copies straight to a store.

use std::time::Duration;

use bytes::Bytes;
use reqwest::{Method, header};
use serde::{Deserialize, Serialize};
use slackwater_model::PartitionCopy;

use super::{Fetcher, Holder, optional::small_answer};
use crate::error::describe;

/// A store that takes a part more slowly than this counts as frozen.
const SLOWEST_BYTES_PER_SECOND: u64 = 128 << 10;
const LONGEST_LATENCY: Duration = Duration::from_secs(10);

/// The bytes of `copies`, one after the other, are cut into parts, and each is put to its URL.
#[derive(Debug, Deserialize, Serialize)]
#[non_exhaustive]
pub struct Upload {
    pub copies: Vec<PartitionCopy>,
    pub part_bytes: u64,
    pub urls: Vec<String>,
    pub headers: Vec<(String, String)>,
}

impl Upload {
    pub fn new(
        copies: Vec<PartitionCopy>,
        part_bytes: u64,
        urls: Vec<String>,
        headers: Vec<(String, String)>,
    ) -> Self {
        Self { copies, part_bytes, urls, headers }
    }
}

#[derive(Debug, Deserialize, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum UploadOutcome {
    /// Of each part. Every copy has matched its checksum.
    Etags(Vec<String>),
    Error(String),
}

/// How long a store may take to accept so many bytes in one request.
pub fn time_to_send(bytes: u64) -> Duration {
    LONGEST_LATENCY + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND)
}

impl Fetcher {
    /// Returns the `ETag` of each part. The executor sends spaces while it works, so silence still means a fault.
    pub async fn order_upload(&self, holder: Holder<'_>, upload: &Upload) -> Result<Vec<String>, String> {
        let request = self.call(Method::POST, holder, "/uploads")?.json(upload);
        match small_answer(request).await.and_then(|answer| serde_json::from_slice(&answer).ok()) {
            Some(UploadOutcome::Etags(etags)) if etags.len() == upload.urls.len() => Ok(etags),
            Some(UploadOutcome::Error(error)) => Err(error),
            _ => Err("it gave no whole answer".to_owned()),
        }
    }

    /// Returns its `ETag`.
    pub async fn put_part(
        &self,
        url: &str,
        headers: &[(String, String)],
        part: Bytes,
    ) -> Result<String, String> {
        let request = self.http_for_uploads(url)?.put(url).timeout(time_to_send(part.len() as u64));
        let request = headers.iter().fold(request, |request, (name, value)| request.header(name, value));
        let request = request.header(header::CONTENT_LENGTH, part.len()).body(part);
        let response = request.send().await.and_then(reqwest::Response::error_for_status);
        let response = response.map_err(|error| describe(&error.without_url()))?;
        Ok(response
            .headers()
            .get(header::ETAG)
            .and_then(|etag| etag.to_str().ok())
            .unwrap_or_default()
            .to_owned())
    }
}
