//! The object stores that this server was started with. Their credentials stay in its environment.

mod bucket;
mod flag;
mod presigned;
mod sweep;
mod writing;

use std::{
    collections::BTreeMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
};

use anyhow::{Context, ensure};
pub use bucket::Bucket;
pub use flag::StoreFlag;
use slackwater_model::StoreName;
use slackwater_records::HostId;
pub use sweep::SweepStores;
use uuid::Uuid;

use crate::data_dir::DataDir;

#[derive(Clone)]
pub struct ObjectStores(Arc<Shared>);

struct Shared {
    buckets: BTreeMap<StoreName, Bucket>,
    host: HostId,
    local_id: Uuid,
    /// Another replica is at work whose `local` is not this one's.
    is_local_unshared: AtomicBool,
}

impl ObjectStores {
    /// It asks nothing of a remote store, so that a server starts while its store is down.
    pub fn open(flags: &[StoreFlag], data_dir: &DataDir, installation: &str) -> anyhow::Result<Self> {
        // Their clients take whichever TLS provider has been chosen, as this does.
        drop(slackwater_client::http_builder(false));
        let (prefix, (local, local_id)) = (format!("slackwater-{installation}"), data_dir.local_store()?);
        let mut buckets =
            BTreeMap::from([(StoreName::LOCAL, Bucket::in_folder(StoreName::LOCAL, &local, &prefix)?)]);
        for flag in flags {
            let bucket = flag.open(&prefix).with_context(|| format!("cannot use --store {}", flag.name))?;
            ensure!(buckets.insert(flag.name, bucket).is_none(), "--store {} is given twice", flag.name);
        }
        Ok(Self(Arc::new(Shared { buckets, host: data_dir.host, local_id, is_local_unshared: false.into() })))
    }

    pub fn names(&self) -> Vec<String> {
        self.0.buckets.keys().map(StoreName::to_string).collect()
    }

    pub fn all(&self) -> impl Iterator<Item = (&StoreName, &Bucket)> {
        self.0.buckets.iter()
    }

    pub fn get(&self, name: StoreName) -> Result<&Bucket, String> {
        self.0.buckets.get(&name).ok_or_else(|| {
            format!(
                "the server has no store {name}, only {}; start it with --store {name}=URL",
                self.names().join(", ")
            )
        })
    }

    /// The same, unless what is written there could not be read through every replica.
    pub fn for_writing(&self, name: StoreName) -> Result<&Bucket, String> {
        if name == StoreName::LOCAL && self.0.is_local_unshared.load(Ordering::Relaxed) {
            let cure =
                "name one with --store, or make the folder `store` of their data directories one folder";
            return Err(format!("the replicas do not share the store `local`; {cure}"));
        }
        self.get(name)
    }

    /// Whether an object that this server cannot find is nowhere. It may be in the `local` of another.
    pub fn can_tell_loss(&self, name: StoreName, written_by: HostId) -> bool {
        name != StoreName::LOCAL || written_by == self.0.host
    }

    pub fn local_id(&self) -> Uuid {
        self.0.local_id
    }

    pub fn note_peers(&self, mut local_ids: impl Iterator<Item = Option<Uuid>>) {
        self.0.is_local_unshared.store(local_ids.any(|id| id != Some(self.0.local_id)), Ordering::Relaxed);
    }
}
