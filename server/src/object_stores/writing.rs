//! Writing an object through this server.

use bytes::{Bytes, BytesMut};
use bytesize::ByteSize;
use futures_util::{Stream, StreamExt};
use nix::sys::statvfs::statvfs;
use object_store::{ObjectStoreExt, WriteMultipart};
use slackwater_client::fetch::time_to_send;
use slackwater_model::limits;
use slackwater_planner::WriteFault;
use slackwater_records::ObjectKey;

use super::{Bucket, bucket::SILENCE_TIMEOUT};

/// Parts of the usual size that are on their way at once. Larger ones go one at a time.
const PARTS_AT_ONCE: u64 = 3;
/// Left free in a folder, whose disk may be that of Postgres and of local executors.
const RESERVE_BYTES: u64 = 128 << 20;

pub(super) fn part_bytes(object_bytes: u64) -> u64 {
    object_bytes.div_ceil(limits::PARTS).max(limits::PART_BYTES)
}

impl Bucket {
    /// There is no object unless `chunks` comes to its end without an error. Their `length` may be unknown.
    pub async fn write(
        &self,
        key: &ObjectKey,
        length: Option<u64>,
        chunks: impl Stream<Item = Result<Bytes, String>>,
    ) -> Result<(), WriteFault> {
        let (path, part_bytes) = (self.path(key), part_bytes(length.unwrap_or(0)));
        self.check_room(length.unwrap_or(0))?;
        let (mut chunks, mut first) = (std::pin::pin!(chunks), BytesMut::new());
        while first.len() as u64 <= part_bytes {
            let Some(chunk) = chunks.next().await else {
                let bytes = first.len() as u64;
                let put = self.call(time_to_send(bytes), self.client.put(&path, first.freeze().into())).await;
                put.map_err(WriteFault::Store)?;
                return self.confirm(key, bytes).await.map_err(WriteFault::Store);
            };
            first.extend_from_slice(&chunk.map_err(WriteFault::Source)?);
        }

        let upload =
            self.call(SILENCE_TIMEOUT, self.client.put_multipart(&path)).await.map_err(WriteFault::Store)?;
        let mut upload = WriteMultipart::new_with_chunk_size(upload, part_bytes as usize);
        let at_once = (PARTS_AT_ONCE * limits::PART_BYTES / part_bytes).max(1) as usize;
        let (mut bytes, mut next) = (0, Some(first.freeze()));
        let sent = async {
            while let Some(chunk) = next {
                bytes += chunk.len() as u64;
                self.check_room(part_bytes)?;
                upload.write(&chunk);
                self.call(time_to_send(part_bytes), upload.wait_for_capacity(at_once))
                    .await
                    .map_err(WriteFault::Store)?;
                next = chunks.next().await.transpose().map_err(WriteFault::Source)?;
            }
            Ok(())
        };
        if let Err(fault) = sent.await {
            // The sweep aborts it if this fails.
            drop(self.call(SILENCE_TIMEOUT, upload.abort()).await);
            return Err(fault);
        }
        // A store may put the parts together, or on its disk, only now.
        self.call(time_to_send(part_bytes + bytes / 100), upload.finish())
            .await
            .map_err(WriteFault::Store)?;
        self.confirm(key, bytes).await.map_err(WriteFault::Store)
    }

    pub(super) fn check_room(&self, bytes: u64) -> Result<(), WriteFault> {
        // A folder that cannot be asked fails its write, with a better cause.
        let Some(disk) = self.folder.as_ref().and_then(|folder| statvfs(folder).ok()) else { return Ok(()) };
        if u128::from(disk.blocks_available()) * u128::from(disk.fragment_size())
            >= u128::from(bytes + RESERVE_BYTES)
        {
            return Ok(());
        }
        let (name, size, reserve) = (self.name, ByteSize(bytes), ByteSize(RESERVE_BYTES));
        Err(WriteFault::Store(format!(
            "store {name} is full: {size} would not leave {reserve} of its disk free"
        )))
    }

    pub(super) async fn confirm(&self, key: &ObjectKey, bytes: u64) -> Result<(), String> {
        match self.size(key).await? {
            Some(size) if size == bytes => Ok(()),
            size => Err(format!(
                "store {} has {} of the {bytes} bytes that it took",
                self.name,
                size.unwrap_or(0)
            )),
        }
    }
}
