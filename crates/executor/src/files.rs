//! Stages' `files`: each archive is fetched and unpacked once, and each task gets a tree of its own from that.

use std::{
    collections::{HashMap, HashSet},
    fs, io,
    os::unix::fs::{PermissionsExt, symlink},
    path::{Path, PathBuf},
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use slackwater_client::fetch::Unmoved;
use slackwater_model::{Assignment, DatasetId, JobId, PartitionCopy};
use tokio::{task::spawn_blocking, time::Instant};

use crate::{Context, failure::Failure, inputs, tree::remove_tree};

const KEPT_WHILE_IDLE: Duration = Duration::from_secs(10 * 60);
/// A larger file is linked, and read-only.
const COPIED_BYTES: u64 = 1 << 20;

/// Locked while its archive is fetched, so that other tasks wait for that.
type Entry = Arc<tokio::sync::Mutex<Option<Unpacked>>>;

#[derive(Default)]
pub(crate) struct Files(Mutex<HashMap<DatasetId, (Entry, Instant)>>);

struct Unpacked {
    tree: Arc<Tree>,
    copy: PartitionCopy,
    /// A dataset can be made again between two jobs, but not under one that reads it.
    checked_for: HashSet<JobId>,
}

/// Removed when dropped.
struct Tree(PathBuf);

impl Drop for Tree {
    fn drop(&mut self) {
        // What cannot be removed now goes with the work directory.
        let _ = remove_tree(&self.0);
    }
}

impl Files {
    fn entries(&self) -> MutexGuard<'_, HashMap<DatasetId, (Entry, Instant)>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn forget_idle(&self) {
        self.entries().retain(|_, (entry, used_at)| {
            Arc::strong_count(entry) > 1 || used_at.elapsed() < KEPT_WHILE_IDLE
        });
    }

    fn entry(&self, dataset: &DatasetId) -> Entry {
        let mut entries = self.entries();
        let (entry, used_at) =
            entries.entry(dataset.clone()).or_insert_with(|| (Entry::default(), Instant::now()));
        *used_at = Instant::now();
        entry.clone()
    }
}

pub(crate) async fn place(context: &Context, assignment: &Assignment, dir: &Path) -> Result<(), Failure> {
    let Some(dataset) = &assignment.files else { return Ok(()) };
    let (tree, dir) = (unpacked(context, assignment, dataset).await?, dir.to_owned());
    let placed =
        spawn_blocking(move || duplicate(&tree.0, dir)).await.unwrap_or_else(|error| Err(error.into()));
    placed.map_err(|error| Failure::here("cannot place the stage's files", &error))
}

/// Differs between two contents of the stage's files, even under one dataset id.
pub(crate) async fn version(context: &Context, assignment: &Assignment) -> Result<Option<PathBuf>, Failure> {
    let Some(dataset) = &assignment.files else { return Ok(None) };
    Ok(Some(unpacked(context, assignment, dataset).await?.0.clone()))
}

async fn unpacked(
    context: &Context,
    assignment: &Assignment,
    dataset: &DatasetId,
) -> Result<Arc<Tree>, Failure> {
    let entry = context.files.entry(dataset);
    let mut entry = entry.lock().await;
    entry.take_if(|known| !known.tree.0.is_dir());
    if let Some(known) = entry.as_ref().filter(|known| known.checked_for.contains(&assignment.job)) {
        return Ok(known.tree.clone());
    }
    let source = inputs::patiently(|| async { context.link.client().files_source(dataset).await }).await?;
    let mut known = match entry.take().filter(|known| known.copy == source.copy()) {
        Some(known) => known,
        None => {
            let (copy, tree) =
                (source.copy(), Tree(context.scratch.join(format!("{}.files", assignment.attempt))));
            let room = context.partitions.room_for(source.bytes.saturating_mul(2));
            room.map_err(|error| Failure::here("cannot fetch the stage's files", &error))?;
            let path = tree.0.with_extension("tar");
            let archive = inputs::download_from_any_holder(context, source, &Unmoved, path.clone()).await?;
            let unpack = move || {
                let unpacked = fs::File::open(path).and_then(|file| tar::Archive::new(file).unpack(&tree.0));
                drop(archive);
                unpacked.map(|()| Arc::new(tree))
            };
            let tree = spawn_blocking(unpack).await.unwrap_or_else(|error| Err(error.into()));
            let tree = tree.map_err(|error| {
                Failure::here(&format!("cannot unpack {dataset} as a tar archive"), &error)
            })?;
            Unpacked { tree, copy, checked_for: HashSet::new() }
        }
    };
    known.checked_for.insert(assignment.job);
    Ok(entry.insert(known).tree.clone())
}

fn duplicate(from: &Path, to: PathBuf) -> io::Result<()> {
    let mut folders = vec![(from.to_owned(), to)];
    while let Some((from, to)) = folders.pop() {
        for entry in fs::read_dir(from)? {
            let entry = entry?;
            let (source, target, metadata) = (entry.path(), to.join(entry.file_name()), entry.metadata()?);
            if metadata.is_dir() {
                fs::create_dir(&target)?;
                folders.push((source, target));
            } else if metadata.is_symlink() {
                symlink(fs::read_link(source)?, target)?;
            } else if metadata.len() <= COPIED_BYTES {
                fs::copy(source, target)?;
            } else {
                fs::set_permissions(
                    &source,
                    fs::Permissions::from_mode(metadata.permissions().mode() & !0o222),
                )?;
                fs::hard_link(source, target)?;
            }
        }
    }
    Ok(())
}
