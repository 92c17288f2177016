//! URLs with which executors reach a store by themselves, each for one object and for a while.

use std::{sync::Arc, time::Duration};

use object_store::{
    multipart::{MultipartStore, PartId},
    path::Path,
    signer::{Method, SignedUrlOptions, Signer},
};
use slackwater_client::fetch::{Upload, time_to_send};
use slackwater_model::PartitionCopy;
use slackwater_records::ObjectKey;

use super::{
    Bucket,
    bucket::{ANSWER_TIMEOUT, SILENCE_TIMEOUT},
    writing::part_bytes,
};

/// An executor asks again if one has expired.
const READ_VALIDITY: Duration = Duration::from_hours(1);
/// Added to the time that an upload may take, for clocks that differ.
const WRITE_MARGIN: Duration = Duration::from_mins(5);
const LONGEST_VALIDITY: Duration = Duration::from_hours(7 * 24);

pub(super) struct Presigner {
    pub signer: Arc<dyn Signer>,
    /// Where an upload in parts goes as in S3.
    pub multipart: Option<Arc<dyn MultipartStore>>,
    headers: Vec<(String, String)>,
    is_for_executors: bool,
}

impl Presigner {
    pub fn like_s3(client: Arc<impl Signer + MultipartStore>, is_for_executors: bool) -> Self {
        Self { signer: client.clone(), multipart: Some(client), headers: Vec::new(), is_for_executors }
    }

    pub fn for_azure(signer: Arc<dyn Signer>, is_for_executors: bool) -> Self {
        let headers = vec![("x-ms-blob-type".to_owned(), "BlockBlob".to_owned())];
        Self { signer, multipart: None, headers, is_for_executors }
    }
}

impl Bucket {
    fn presigner(&self) -> Option<&Presigner> {
        self.presigner.as_ref().filter(|presigner| presigner.is_for_executors)
    }

    pub async fn presign_read(&self, key: &ObjectKey) -> Option<String> {
        let (signer, path) = (&self.presigner()?.signer, self.path(key));
        self.call(ANSWER_TIMEOUT, signer.signed_url(Method::GET, &path, READ_VALIDITY))
            .await
            .ok()
            .map(String::from)
    }

    pub fn can_presign_write(&self, bytes: u64) -> bool {
        self.presigner().is_some_and(|presigner| presigner.multipart.is_some() || bytes <= part_bytes(bytes))
    }

    /// `send` has an executor carry out the upload, and returns the `ETag` of each part.
    pub async fn write_presigned<Sent: Future<Output = Result<Vec<String>, String>>>(
        &self,
        key: &ObjectKey,
        copies: Vec<PartitionCopy>,
        send: impl FnOnce(Upload) -> Sent,
    ) -> Result<(), String> {
        let presigner = self.presigner().ok_or("the store has no presigned URLs")?;
        let (path, bytes) = (self.path(key), copies.iter().filter_map(|copy| copy.bytes).sum());
        let (part_bytes, validity) =
            (part_bytes(bytes), (time_to_send(bytes) + WRITE_MARGIN).min(LONGEST_VALIDITY));
        let upload = |urls| Upload::new(copies, part_bytes, urls, presigner.headers.clone());
        let Some(multipart) = presigner.multipart.as_ref().filter(|_| bytes > part_bytes) else {
            send(upload(vec![self.presign_put(presigner, &path, validity, Vec::new()).await?])).await?;
            return self.confirm(key, bytes).await;
        };

        let id = self.call(SILENCE_TIMEOUT, multipart.create_multipart(&path)).await?;
        let complete = async {
            let mut urls = Vec::new();
            for number in 1..=bytes.div_ceil(part_bytes) {
                let query = vec![("partNumber", number.to_string()), ("uploadId", id.clone())];
                urls.push(self.presign_put(presigner, &path, validity, query).await?);
            }
            let parts =
                send(upload(urls)).await?.into_iter().map(|content_id| PartId { content_id }).collect();
            self.call(time_to_send(part_bytes + bytes / 100), multipart.complete_multipart(&path, &id, parts))
                .await
        };
        if let Err(error) = complete.await {
            // The sweep aborts it if this fails.
            drop(self.call(ANSWER_TIMEOUT, multipart.abort_multipart(&path, &id)).await);
            return Err(error);
        }
        self.confirm(key, bytes).await
    }

    async fn presign_put(
        &self,
        presigner: &Presigner,
        path: &Path,
        validity: Duration,
        query: Vec<(&str, String)>,
    ) -> Result<String, String> {
        let options = SignedUrlOptions::new().with_query(query);
        let url = presigner.signer.signed_url_opts(Method::PUT, path, validity, &options);
        self.call(ANSWER_TIMEOUT, url).await.map(String::from)
    }
}
