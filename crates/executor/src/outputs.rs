//! The parts of a task's partition: the files that it has written to its folder, or its lines by their key.

mod lines;
mod packer;

use std::{
    fs::{self, File},
    os::unix::fs::{OpenOptionsExt, PermissionsExt},
    path::{Path, PathBuf},
    sync::{
        Mutex, PoisonError,
        atomic::{AtomicU64, Ordering},
    },
};

use packer::pack;
use slackwater_model::{PartLayout, Split, check_part_name, limits};
use tokio::task::spawn_blocking;
use walkdir::WalkDir;

use crate::{
    Context, failure::Failure, partition_writer::PartitionWriter, partitions::Written, tree::remove_tree,
};

pub(crate) const VARIABLE: &str = "SLACKWATER_OUTPUTS";

/// Most tasks write no file, so a folder that stays empty serves the next.
pub(crate) struct Folders {
    root: PathBuf,
    unused: Mutex<Vec<PathBuf>>,
    made: AtomicU64,
}

impl Folders {
    pub fn new(root: PathBuf) -> Self {
        Self { root, unused: Mutex::default(), made: AtomicU64::new(0) }
    }
}

pub(crate) struct Folder {
    pub path: PathBuf,
    is_unused: bool,
}

impl Folder {
    pub fn take(context: &Context) -> Result<Self, Failure> {
        let Folders { root, unused, made } = &context.folders;
        let path = unused.lock().unwrap_or_else(PoisonError::into_inner).pop();
        let path = path.unwrap_or_else(|| root.join(made.fetch_add(1, Ordering::Relaxed).to_string()));
        // Whoever cleans the temporary directory may have been there.
        if !path.is_dir() {
            crate::task::create_dir(context, &path)?;
        }
        Ok(Self { path, is_unused: false })
    }

    pub async fn put_back(self, context: &Context) {
        if self.is_unused {
            context.folders.unused.lock().unwrap_or_else(PoisonError::into_inner).push(self.path);
        } else {
            // What cannot be removed now goes with the work directory.
            let _ = spawn_blocking(move || remove_tree(&self.path)).await;
        }
    }

    fn has_files(&mut self) -> bool {
        self.is_unused = fs::read_dir(&self.path).is_ok_and(|mut entries| entries.next().is_none());
        !self.is_unused && self.path.exists()
    }

    /// Adds its files to the standard output that `writer` has.
    pub async fn pack_files(
        &mut self,
        split: Option<&Split>,
        writer: &mut PartitionWriter<'_>,
    ) -> Result<Option<PartLayout>, Failure> {
        let (count, root) = (split.map(|split| split.parts), self.path.clone());
        let names = match self.has_files() {
            true => spawn_blocking(move || list(&root))
                .await
                .map_err(|error| Failure::Executor(error.to_string()))??,
            false => Vec::new(),
        };
        let (files, names) = match count {
            None if names.is_empty() => return Ok(None),
            None => (names.iter().cloned().map(Some).collect(), names),
            // No reader of parts would see that output, so the job would succeed without it.
            Some(_) if names.is_empty() && writer.so_far().1 > 0 => {
                return Err(Failure::Command(format!(
                    "it printed output, but wrote no part to ${VARIABLE}; `partition_by` divides what is printed"
                )));
            }
            Some(count) => (by_number(names, count)?, Vec::new()),
        };
        let (output, root) = (writer.digest_so_far(), self.path.clone());
        let entries = pack(writer, move |packer| {
            files.into_iter().try_for_each(|name| {
                let Some(name) = name else { return packer.add([&[][..]], false) };
                let unreadable = |error| refusal(&name, &format!("cannot be read: {error}"));
                // Something that the task has left running may have put a link or a pipe in its place.
                let flags = nix::libc::O_NOFOLLOW | nix::libc::O_NONBLOCK;
                let file = File::options()
                    .read(true)
                    .custom_flags(flags)
                    .open(root.join(&name))
                    .map_err(unreadable)?;
                let is_executable = file.metadata().map_err(unreadable)?.permissions().mode() & 0o100 != 0;
                packer.add([file], is_executable)
            })
        });
        let entries = entries.await?;
        packer::write_index(writer, output, &entries, &names).await.map(Some)
    }

    /// Writes the lines of `raw` to the empty `writer`, part by part.
    pub async fn pack_lines(
        &mut self,
        split: &Split,
        raw: Written,
        writer: &mut PartitionWriter<'_>,
    ) -> Result<PartLayout, Failure> {
        if self.has_files() {
            return Err(Failure::Command(format!(
                "it wrote to ${VARIABLE}, but its stage's parts come from `partition_by`"
            )));
        }
        let split = split.clone();
        let entries = pack(writer, move |packer| lines::split(raw, &split, packer)).await?;
        let output = writer.digest_so_far();
        packer::write_index(writer, output, &entries, &[]).await
    }
}

fn refusal(name: &str, fault: &str) -> Failure {
    Failure::Command(format!("{name:?} in ${VARIABLE} {fault}"))
}

/// The names of the files below `root`, in order.
fn list(root: &Path) -> Result<Vec<String>, Failure> {
    let mut names = Vec::new();
    for entry in WalkDir::new(root).follow_root_links(false).max_open(2) {
        let entry = entry.map_err(|error| Failure::Command(format!("cannot read ${VARIABLE}: {error}")))?;
        let name = entry.path().strip_prefix(root).unwrap_or(entry.path());
        let shown = name.to_string_lossy();
        if entry.file_type().is_dir() {
            continue;
        } else if !entry.file_type().is_file() {
            return Err(refusal(&shown, "is a link or a special file; copy or move the file there instead"));
        } else if name.to_str().is_none() {
            return Err(refusal(&shown, "has a name that is not UTF-8"));
        } else if names.len() == limits::PARTS_PER_PARTITION as usize {
            let most = limits::PARTS_PER_PARTITION;
            return Err(Failure::Command(format!(
                "it wrote more than {most} files to ${VARIABLE}; put them in an archive"
            )));
        }
        check_part_name(&shown).map_err(|fault| refusal(&shown, &fault))?;
        names.push(shown.into_owned());
    }
    names.sort();
    Ok(names)
}

/// A part that has no file is empty.
fn by_number(names: Vec<String>, count: u32) -> Result<Vec<Option<String>>, Failure> {
    let mut files = vec![None; count as usize];
    for name in names {
        match name.parse::<usize>().ok().and_then(|number| files.get_mut(number)) {
            Some(file @ None) => *file = Some(name),
            Some(Some(other)) => return Err(refusal(&name, &format!("has the same number as {other:?}"))),
            None => {
                return Err(refusal(
                    &name,
                    &format!("is not named by the number of a part, from 0 to {}", count - 1),
                ));
            }
        }
    }
    Ok(files)
}
