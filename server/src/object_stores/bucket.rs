//! One object store: the keys of this installation's objects, reading them and deleting them.

use std::{
    io::{Seek, SeekFrom},
    ops::Range,
    path::PathBuf,
    sync::Arc,
    time::Duration,
};

use anyhow::Context;
use bytes::Bytes;
use futures_util::{StreamExt, TryStreamExt, stream};
use object_store::{
    GetOptions, GetResultPayload, ObjectStore, ObjectStoreExt, local::LocalFileSystem, path::Path,
};
use serde::Deserialize;
use slackwater_client::fetch::Chunks;
use slackwater_model::StoreName;
use slackwater_planner::WriteFault;
use slackwater_records::{ObjectId, ObjectKey};
use tokio::{io::AsyncReadExt, time::timeout};
use tokio_util::io::ReaderStream;

use super::presigned::Presigner;

/// For an answer to begin. A reader tries several times.
pub(super) const ANSWER_TIMEOUT: Duration = Duration::from_secs(6);
pub(super) const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const FILE_CHUNK_BYTES: usize = 256 << 10;

pub struct Bucket {
    pub(super) name: StoreName,
    pub(super) client: Arc<dyn ObjectStore>,
    /// Nothing outside it is ever touched.
    pub(super) prefix: Path,
    pub(super) folder: Option<PathBuf>,
    pub(super) presigner: Option<Presigner>,
}

impl Bucket {
    pub(super) fn in_folder(name: StoreName, folder: &std::path::Path, prefix: &str) -> anyhow::Result<Self> {
        let client =
            LocalFileSystem::new_with_prefix(folder).with_context(|| folder.display().to_string())?;
        let client = Arc::new(client.with_fsync(true));
        Ok(Self { name, client, prefix: prefix.into(), folder: Some(folder.to_owned()), presigner: None })
    }

    pub(super) fn path(&self, key: &ObjectKey) -> Path {
        self.prefix.clone().join(format!("{}.{}", key.dataset, key.id.0))
    }

    /// The object that a key is of, if it is of the form that [`Bucket::path`] gives.
    pub(super) fn object_of(key: &str) -> Option<ObjectId> {
        key.rsplit_once('.')?.1.parse().ok().map(ObjectId)
    }

    /// Gives any call a limit, and its error a form that may be shown and saved.
    pub(super) async fn call<T>(
        &self,
        limit: Duration,
        call: impl Future<Output = object_store::Result<T>>,
    ) -> Result<T, String> {
        let answer = timeout(limit, call).await;
        let answer =
            answer.map_err(|_| format!("store {} did not answer in {} s", self.name, limit.as_secs()))?;
        answer.map_err(|error| describe(self.name, &error))
    }

    /// Uses each permission once. The object has no row, so a sweep removes it if this is cut short.
    pub async fn try_out(&self) -> Result<(), String> {
        let path = self.prefix.clone().join(format!("check.{}", uuid::Uuid::now_v7()));
        if let Err(WriteFault::Store(fault)) = self.check_room(0) {
            return Err(fault);
        }
        self.call(ANSWER_TIMEOUT, self.client.put(&path, "check".into())).await?;
        self.call(ANSWER_TIMEOUT, async { self.client.get(&path).await?.bytes().await }).await?;
        self.call(ANSWER_TIMEOUT, self.client.list(Some(&self.prefix)).try_next()).await?;
        self.call(ANSWER_TIMEOUT, self.client.delete(&path)).await
    }

    pub async fn read(&self, key: &ObjectKey, range: Range<u64>) -> Result<Chunks, String> {
        let (name, options) = (self.name, GetOptions::default().with_range(Some(range.clone())));
        let found = self.call(ANSWER_TIMEOUT, self.client.get_opts(&self.path(key), options)).await?;
        if found.range != range {
            return Err(format!("its object in store {name} is too short"));
        }
        let chunks = match found.payload {
            // The library reads a file in chunks so small that handing each over costs more than reading it.
            GetResultPayload::File(mut file, _) => {
                file.seek(SeekFrom::Start(range.start)).map_err(|error| describe(name, &error))?;
                let file = tokio::fs::File::from_std(file).take(range.end - range.start);
                ReaderStream::with_capacity(file, FILE_CHUNK_BYTES)
                    .map_err(move |it| describe(name, &it))
                    .boxed()
            }
            GetResultPayload::Stream(chunks) => chunks.map_err(move |error| describe(name, &error)).boxed(),
        };
        let within_time = stream::try_unfold(chunks, move |mut chunks| async move {
            let next = timeout(SILENCE_TIMEOUT, chunks.try_next()).await;
            Ok(next.map_err(|_| format!("store {name} has fallen silent"))??.map(|chunk| (chunk, chunks)))
        });
        Ok(within_time.boxed())
    }

    /// Ranges that lie close together take one request.
    pub async fn read_ranges(&self, key: &ObjectKey, ranges: &[Range<u64>]) -> Result<Vec<Bytes>, String> {
        self.call(ANSWER_TIMEOUT, self.client.get_ranges(&self.path(key), ranges)).await
    }

    /// `None` if the store is there and the object is not.
    pub async fn size(&self, key: &ObjectKey) -> Result<Option<u64>, String> {
        let size = async {
            match self.client.head(&self.path(key)).await {
                Err(object_store::Error::NotFound { .. }) => Ok(None),
                found => found.map(|object| Some(object.size)),
            }
        };
        let size = self.call(ANSWER_TIMEOUT, size).await?;
        if size.is_none() {
            self.check_presence().await?;
        }
        Ok(size)
    }

    /// A bucket or a disk that is away gives the same answers as an object that is gone.
    async fn check_presence(&self) -> Result<(), String> {
        match &self.folder {
            Some(folder) => {
                tokio::fs::metadata(folder).await.map(drop).map_err(|it| describe(self.name, &it))
            }
            None => {
                self.call(ANSWER_TIMEOUT, self.client.list(Some(&self.prefix)).try_next()).await.map(drop)
            }
        }
    }

    /// One that is not there counts as deleted.
    pub async fn delete(&self, keys: &[ObjectKey]) -> Result<(), String> {
        self.delete_paths(keys.iter().map(|key| self.path(key)).collect()).await
    }

    pub(super) async fn delete_paths(&self, paths: Vec<Path>) -> Result<(), String> {
        let (mut outcomes, mut has_missed) =
            (self.client.delete_stream(stream::iter(paths).map(Ok).boxed()), false);
        while let Some(outcome) = self.call(SILENCE_TIMEOUT, async { Ok(outcomes.next().await) }).await? {
            match outcome {
                Ok(_) => {}
                Err(object_store::Error::NotFound { .. }) => has_missed = true,
                Err(error) => return Err(describe(self.name, &error)),
            }
        }
        if has_missed { self.check_presence().await } else { Ok(()) }
    }
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Refusal {
    code: String,
    #[serde(default)]
    message: String,
}

/// Without the query of any URL, and without the details of a refusal, since either may repeat a credential.
pub(super) fn describe(store: StoreName, error: &dyn std::error::Error) -> String {
    let (mut text, mut cause) = (error.to_string(), error);
    while let Some(next) = cause.source() {
        cause = next;
    }
    if !text.contains(&cause.to_string()) {
        text = format!("{text}: {cause}");
    }
    let (before, document) = text.split_at(text.find('<').unwrap_or(text.len()));
    let refusal = quick_xml::de::from_str::<Refusal>(document).ok();
    let refusal = refusal.map(|Refusal { code, message }| format!(" {code}: {message}")).unwrap_or_default();
    let words = Vec::from_iter(before.split_whitespace().filter_map(|word| word.split('?').next()));
    format!("store {store}: {}{refusal}", words.join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_error_repeats_no_credential() {
        let error = std::io::Error::other(
            "PUT https://host/key?sig=secret failed: <?xml version=\"1.0\"?><Error><Code>ExpiredToken</Code>\
             <Message>It has expired.</Message><Token-0>secret</Token-0></Error>",
        );
        let expected = "store local: PUT https://host/key failed: ExpiredToken: It has expired.";
        assert_eq!(describe(StoreName::LOCAL, &error), expected);
    }
}
