//! Bringing data in: a dataset and then the bytes of each of its partitions, or the output that an executor pushes.

use std::sync::{Mutex, PoisonError};

use bytes::Bytes;
use futures_util::{Stream, StreamExt, stream};
use serde_json::Value;
use sha2::{Digest, Sha256};
use slackwater_model::{
    AttemptId, Checksum, Dataset, DatasetId, DatasetSpec, Document, Partition, Problem, PushedOutput, limits,
};
use slackwater_planner::{Ledger, WriteFault, dataset_taken};
use slackwater_records::{Content, GroupId, ObjectId, ObjectKey};
use slackwater_store::InGroup;
use tokio_util::sync::CancellationToken;
use uuid::Uuid;

use super::{datasets::check_index, stored::unreachable_store};
use crate::{
    app::App,
    auth::{Caller, Permission, User, forbidden},
    error::{Error, Result},
    secrets::{ExecutorClaim, Purpose},
};

/// A body that does not say its length must fit the most parts of the usual size.
const UNSIZED_BYTES: u64 = limits::PART_BYTES * limits::PARTS;

impl App {
    /// Also says whether it is new.
    pub async fn create_dataset(&self, user: &User, body: Value) -> Result<(Dataset, bool)> {
        user.require(Permission::Use)?;
        let spec = DatasetSpec::read(body)?;
        let group = self.find_group(user, Permission::Use, &spec.group).await?.id;
        let made_up = || format!("upload-{}", Uuid::now_v7()).parse().map_err(Error::bug);
        let id: DatasetId = spec.id.clone().map_or_else(made_up, Ok)?;
        let earlier = self.store.dataset(&id).await?;
        if earlier.as_ref().is_some_and(|found| found.group_id != group || !found.item.state.is_live()) {
            return Err(dataset_taken(&id).into());
        }
        let (dataset, actor) = (id.clone(), user.name.clone());
        self.dispatch.write(group, move |ledger| ledger.create_dataset(&dataset, &spec, &actor)).await?;
        Ok((self.dataset(user, &id).await?, earlier.is_none()))
    }

    pub async fn upload_partition(
        &self,
        user: &User,
        (id, index): (DatasetId, u32),
        length: Option<u64>,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<Partition> {
        let InGroup { group_id: group, item } = self.find_dataset(user, Permission::Use, &id).await?;
        check_index(&item, index)?;
        let begin = move |ledger: &mut Ledger| ledger.begin_upload(&id, index);
        let (_, Content { bytes, sha256, .. }) =
            self.receive(group, length, body, begin, Ledger::finish_upload).await?;
        Ok(Partition {
            index,
            bytes,
            sha256,
            executors: Vec::new(),
            release_pending: false,
            stored: true,
            parts: 0,
        })
    }

    pub async fn push_output(
        &self,
        caller: &Caller,
        attempt: AttemptId,
        length: Option<u64>,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
    ) -> Result<PushedOutput> {
        let &Caller::Executor(ExecutorClaim { purpose: Purpose::Sync, group, executor }) = caller else {
            return Err(forbidden(
                "Only the token that an attempt's executor got by registering may do this.",
            )
            .into());
        };
        let begin = move |ledger: &mut Ledger| ledger.begin_push(executor, attempt);
        let finish = |ledger: &mut Ledger, id, content: Content| {
            ledger.finish_push(id, content.bytes);
            Ok(())
        };
        let (object, content) = self.receive(group, length, body, begin, finish).await?;
        Ok(PushedOutput {
            object: object.0,
            sha256: content.sha256.ok_or_else(|| Error::bug("an upload has no checksum"))?,
        })
    }

    /// Writes the object that `begin` notes.
    async fn receive(
        &self,
        group: GroupId,
        length: Option<u64>,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
        begin: impl Fn(&mut Ledger) -> std::result::Result<ObjectKey, Problem> + Send + Sync + 'static,
        finish: fn(&mut Ledger, ObjectId, Content) -> std::result::Result<(), Problem>,
    ) -> Result<(ObjectId, Content)> {
        if length > Some(limits::PARTITION_BYTES) {
            return Err(too_large().into());
        }
        let app = self.clone();
        // In a task of its own, so that what a caller has broken off is still cleared away.
        let upload = async move {
            let key = app.dispatch.write(group, begin).await?;
            let given_up = CancellationToken::new();
            let write = app.write_upload(group, &key, length, body, &given_up);
            let content = app.dispatch.under_lease(group, key.id, &given_up, write).await?;
            let finished = app.dispatch.write(group, move |ledger| finish(ledger, key.id, content)).await;
            if let Err(refusal) = &finished {
                app.give_up(group, &key, WriteFault::Source(refusal.to_string())).await;
            }
            finished.map(|()| (key.id, content))
        };
        tokio::spawn(upload).await.map_err(Error::bug)?
    }

    async fn write_upload(
        &self,
        group: GroupId,
        key: &ObjectKey,
        length: Option<u64>,
        body: impl Stream<Item = Result<Bytes>> + Send + 'static,
        given_up: &CancellationToken,
    ) -> Result<Content> {
        let (mut hasher, mut bytes, refusal) = (Sha256::new(), 0, Mutex::new(None));
        let is_cut_off = stream::iter([()]).filter_map(|()| async {
            // If its dataset was released, the next try says so.
            given_up.is_cancelled().then(|| Err(Error::unavailable("The upload was given up.")))
        });
        let chunks = body.take_until(given_up.cancelled()).chain(is_cut_off).map(|chunk| {
            let counted = chunk.and_then(|chunk| {
                bytes += chunk.len() as u64;
                hasher.update(&chunk);
                if bytes > length.unwrap_or(UNSIZED_BYTES) { Err(too_large().into()) } else { Ok(chunk) }
            });
            counted.map_err(|error| {
                refusal.lock().unwrap_or_else(PoisonError::into_inner).insert(error).to_string()
            })
        });
        let write = async {
            let bucket = self.dispatch.object_stores().for_writing(key.store).map_err(WriteFault::Store)?;
            bucket.write(key, length, chunks).await
        };
        let Err(fault) = write.await else {
            return Ok(Content {
                version: None,
                bytes,
                sha256: Some(Checksum(hasher.finalize().into())),
                parts: None,
            });
        };
        self.give_up(group, key, fault.clone()).await;
        let (WriteFault::Store(cause) | WriteFault::Source(cause)) = fault;
        Err(refusal
            .into_inner()
            .unwrap_or_else(PoisonError::into_inner)
            .unwrap_or_else(|| unreachable_store(cause)))
    }

    async fn give_up(&self, group: GroupId, &ObjectKey { id, .. }: &ObjectKey, fault: WriteFault) {
        self.dispatch.record(group, move |ledger: &mut Ledger| ledger.object_failed(id, &fault)).await;
    }
}

fn too_large() -> Problem {
    let most = limits::PARTITION_BYTES;
    let detail =
        format!("A partition must be at most {most} bytes, or {UNSIZED_BYTES} without a Content-Length.");
    Problem::new(413, "body_too_large", detail)
}
