//! Sending a stage's files to its group's store, as one tar archive.
//!
//! Its dataset is named by its content. So the same files go up once, and submitting them again gives the same job.

use std::{
    collections::BTreeMap,
    fs::File,
    io::{self, BufWriter, Write},
    path::{Component, Path, PathBuf},
};

use sha2::{Digest, Sha256};
use slackwater_client::{Client, Error};
use slackwater_model::{Checksum, DatasetPatch, DatasetSpec, Duration, Lifetime, StageFiles, limits};
use tempfile::NamedTempFile;

use crate::{failure::Exit, table::bytes, upload::upload};

/// From their last use. A job that still runs keeps them for longer.
const KEPT_FOR: Lifetime = Lifetime::For(Duration::from_mins(7 * 24 * 60));
/// An id is used only once, so files that were released need another. Beyond so many it is a random one.
const IDS_TRIED: u32 = 100;

/// `paths` are relative to `base`.
pub async fn send(
    client: &Client,
    group: &str,
    base: &Path,
    paths: &[PathBuf],
) -> anyhow::Result<StageFiles> {
    let (archive, digest) = pack(group, &list(base, paths)?)?;
    let (mut spec, file) = (DatasetSpec::new(group, 1), [archive.path().to_owned()]);
    spec.ttl = Some(KEPT_FOR);
    for suffix in (0..IDS_TRIED).map(|number| number.to_string()) {
        let id =
            format!("files-{}-{suffix}", &digest.to_string()[..32]).parse().map_err(anyhow::Error::msg)?;
        let kept = client.api().patch_dataset(&id, &DatasetPatch::new(KEPT_FOR)).await;
        match kept.as_ref().map_err(Error::code) {
            Ok(dataset) if dataset.is_complete => return Ok(StageFiles::new(id)),
            Err(Some("dataset_released" | "release_pending" | "forbidden")) => {}
            _ => {
                spec.id = Some(id);
                break;
            }
        }
    }
    spec.id = Some(spec.id.map_or_else(|| crate::upload::new_id("files-"), Ok)?);
    upload(client, &spec, &file).await.map(StageFiles::new)
}

/// Where a task finds what is sent from `path`: at the same path, unless that leads out of its directory.
pub fn place_of(path: &Path) -> PathBuf {
    match path.components().all(|part| matches!(part, Component::Normal(_) | Component::CurDir)) {
        true => path.components().filter(|part| *part != Component::CurDir).collect(),
        false => path.file_name().unwrap_or_default().into(),
    }
}

/// By its place in the archive, each file and folder. Links are followed, since their targets are not sent.
fn list(base: &Path, paths: &[PathBuf]) -> anyhow::Result<BTreeMap<PathBuf, PathBuf>> {
    let (mut entries, mut size) = (BTreeMap::new(), 0);
    for path in paths {
        let refusal = |why: &dyn std::fmt::Display| {
            Exit::Invalid.with(format!("cannot send {}: {why}", path.display()))
        };
        let (root, mut walk) = (base.join(path), ignore::WalkBuilder::new(base.join(path)));
        root.metadata().map_err(|error| refusal(&error))?;
        walk.standard_filters(false).follow_links(true).filter_entry(|entry| entry.file_name() != ".git");
        for entry in walk.build() {
            let source = entry.map_err(|error| refusal(&error))?.into_path();
            let metadata = source.metadata().map_err(|error| refusal(&error))?;
            if !(metadata.is_file() || metadata.is_dir()) {
                return Err(refusal(&format!("{} is neither a plain file nor a folder", source.display())));
            }
            let place = PathBuf::from_iter(place_of(path).iter().chain(source.strip_prefix(&root)?));
            match entries.insert(place.clone(), source.clone()) {
                Some(other) if other != source && metadata.is_file() => {
                    return Err(refusal(&format!("{} would be at {} too", other.display(), place.display())));
                }
                None if metadata.is_file() => size += metadata.len(),
                _ => {}
            }
            if entries.len() > limits::FILES || size > limits::FILES_BYTES {
                let limit = format!("{} files and {}", limits::FILES, bytes(limits::FILES_BYTES));
                return Err(refusal(&format!("a stage may have at most {limit}")));
            }
        }
    }
    entries.remove(Path::new(""));
    Ok(entries)
}

/// Without owners and times, which would make the same files another archive.
fn pack(group: &str, entries: &BTreeMap<PathBuf, PathBuf>) -> anyhow::Result<(NamedTempFile, Checksum)> {
    let file = NamedTempFile::new()?;
    let mut archive =
        tar::Builder::new(Hashing(BufWriter::new(file.reopen()?), Sha256::new_with_prefix(group)));
    archive.mode(tar::HeaderMode::Deterministic);
    archive.sparse(false);
    for (place, source) in entries {
        let added = archive.append_path_with_name(source, place);
        added.map_err(|error| Exit::Invalid.with(format!("cannot send {}: {error}", source.display())))?;
    }
    let Hashing(mut writer, hasher) = archive.into_inner()?;
    writer.flush()?;
    Ok((file, Checksum(hasher.finalize().into())))
}

struct Hashing(BufWriter<File>, Sha256);

impl Write for Hashing {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes).inspect(|written| self.1.update(&bytes[..*written]))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}
