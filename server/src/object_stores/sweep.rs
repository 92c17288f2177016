//! Removing what no row accounts for: objects that came after their deletion, and uploads that were cut off.
//!
//! A store is listed before the rows are read. A row is committed before its first byte, so a new one is never missed.

use std::{collections::BTreeSet, io, time::Duration};

use anyhow::anyhow;
use futures_util::{StreamExt, TryStreamExt};
use object_store::{
    path::Path,
    signer::{Method, SignedUrlOptions},
};
use serde::Deserialize;
use slackwater_records::{ObjectId, ObjectState};
use slackwater_store::Store;

use super::{
    Bucket, ObjectStores,
    bucket::{ANSWER_TIMEOUT, SILENCE_TIMEOUT, describe},
};
use crate::chores::Chore;

const OBJECTS_PER_STEP: usize = 1000;

pub struct SweepStores {
    pub database: Store,
    pub stores: ObjectStores,
    pub every: Duration,
}

impl Chore for SweepStores {
    const NAME: &str = "sweeping stores";

    /// A store that fails is left for the next time. The groups that use it say so, and the server is still ready.
    async fn step(&mut self) -> anyhow::Result<Duration> {
        for bucket in self.stores.0.buckets.values() {
            if let Err(error) = self.sweep(bucket).await {
                tracing::warn!(%error, "cannot sweep a store");
            }
        }
        Ok(self.every)
    }
}

impl SweepStores {
    async fn sweep(&self, bucket: &Bucket) -> anyhow::Result<()> {
        let mut pages =
            bucket.client.list(Some(&bucket.prefix)).map_ok(|it| it.location).chunks(OBJECTS_PER_STEP);
        loop {
            let page = async { pages.next().await.map(Result::from_iter).transpose() };
            let Some(paths) = bucket.call(SILENCE_TIMEOUT, page).await.map_err(|it| anyhow!(it))? else {
                break;
            };
            let strays = self.strays(paths, Path::as_ref, |_| true).await?;
            if !strays.is_empty() {
                tracing::info!(store = %bucket.name, count = strays.len(), "deleting objects that nothing accounts for");
                bucket.delete_paths(strays).await.map_err(|error| anyhow!(error))?;
            }
        }
        let is_under_way = |state| state == ObjectState::Writing;
        for upload in self.strays(bucket.unfinished_uploads().await?, |it| &it.key, is_under_way).await? {
            bucket.abort(upload).await?;
        }
        Ok(())
    }

    /// Those with a key of Slackwater's own form, and with no row that `accounts` for them.
    async fn strays<T>(
        &self,
        mut found: Vec<T>,
        key: impl Fn(&T) -> &str,
        accounts: impl Fn(ObjectState) -> bool,
    ) -> anyhow::Result<Vec<T>> {
        let ids = Vec::from_iter(found.iter().filter_map(|it| Bucket::object_of(key(it))));
        let rows = if ids.is_empty() { Vec::new() } else { self.database.known_objects(&ids).await? };
        let known: BTreeSet<ObjectId> =
            rows.into_iter().filter(|row| accounts(row.2)).map(|row| row.0).collect();
        found.retain(|it| Bucket::object_of(key(it)).is_some_and(|id| !known.contains(&id)));
        Ok(found)
    }
}

#[derive(Deserialize)]
struct Listing {
    #[serde(default, rename = "Upload")]
    uploads: Vec<Unfinished>,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Unfinished {
    key: String,
    upload_id: String,
}

impl Bucket {
    /// The first thousand; later sweeps find the rest. Azure drops unfinished uploads by itself.
    async fn unfinished_uploads(&self) -> anyhow::Result<Vec<Unfinished>> {
        if let Some(folder) = &self.folder {
            return Ok(staged_files(&folder.join(self.prefix.as_ref())).await?);
        }
        let Some(presigner) = self.presigner.as_ref().filter(|it| it.multipart.is_some()) else {
            return Ok(Vec::new());
        };
        // The library has no call for this, but signs any.
        let (root, prefix) = (Path::default(), format!("{}/", self.prefix));
        let options = SignedUrlOptions::new().with_query([("uploads", ""), ("prefix", &prefix)]);
        let url = presigner.signer.signed_url_opts(Method::GET, &root, Duration::from_mins(5), &options);
        let url = self.call(ANSWER_TIMEOUT, url).await.map_err(|error| anyhow!(error))?;
        let http =
            slackwater_client::http_builder(url.scheme() == "https").timeout(SILENCE_TIMEOUT).build()?;
        let text = async { http.get(url).send().await?.error_for_status()?.text().await };
        let text = text.await.map_err(|error| anyhow!(describe(self.name, &error.without_url())))?;
        let uploads = quick_xml::de::from_str::<Listing>(&text)?.uploads.into_iter();
        Ok(uploads.filter(|upload| upload.key.starts_with(&prefix)).collect())
    }

    async fn abort(&self, Unfinished { key, upload_id }: Unfinished) -> anyhow::Result<()> {
        let Some(multipart) = self.presigner.as_ref().and_then(|presigner| presigner.multipart.as_ref())
        else {
            return Ok(tokio::fs::remove_file(format!("{key}#{upload_id}")).await?);
        };
        let aborted =
            self.call(ANSWER_TIMEOUT, multipart.abort_multipart(&Path::parse(key)?, &upload_id)).await;
        aborted.map_err(|error| anyhow!(error))
    }
}

/// In a folder, an object is called `KEY#NUMBER` until it is whole.
async fn staged_files(folder: &std::path::Path) -> io::Result<Vec<Unfinished>> {
    let (mut staged, mut entries) = match tokio::fs::read_dir(folder).await {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => (Vec::new(), entries?),
    };
    while let Some(entry) = entries.next_entry().await? {
        if let Some((key, number)) = entry.file_name().to_str().and_then(|name| name.rsplit_once('#')) {
            staged.push(Unfinished {
                key: folder.join(key).display().to_string(),
                upload_id: number.to_owned(),
            });
        }
    }
    Ok(staged)
}
