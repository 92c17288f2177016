//! A backup's file: a gzipped tar archive of `manifest.json`, `tables/`, `store/` and `admin-token`.

use std::{
    fs::{self, File},
    io::{self, BufWriter},
    path::{Path, PathBuf},
};

use anyhow::{Context, ensure};
use flate2::{Compression, read::GzDecoder, write::GzEncoder};
use serde::{Deserialize, Serialize};
use slackwater_cli::connection::ADMIN_TOKEN_FILE;
use slackwater_model::Time;
use slackwater_store::backup::Contents;
use tempfile::NamedTempFile;

use crate::data_dir::{STORE_FOLDER, sync};

pub const TABLES: &str = "tables";
pub const STORE: &str = "store";
const MANIFEST: &str = "manifest.json";
const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    format: u32,
    pub taken_at: Time,
    pub database: Contents,
}

impl Manifest {
    pub fn new(taken_at: Time, database: Contents) -> Self {
        Self { format: FORMAT, taken_at, database }
    }
}

/// It appears once it is whole, with mode 0600. Returns the number of objects.
pub fn write(file: &Path, manifest: &Manifest, tables: &Path, data_dir: &Path) -> anyhow::Result<usize> {
    let beside = file.parent().unwrap_or(file);
    let draft = NamedTempFile::with_prefix_in(".slackwater-", beside)?;
    let mut archive = tar::Builder::new(GzEncoder::new(BufWriter::new(draft.as_file()), Compression::fast()));
    archive.sparse(false);
    let (text, mut header) = (serde_json::to_vec(manifest)?, tar::Header::new_gnu());
    header.set_size(text.len() as u64);
    header.set_mode(0o600);
    archive.append_data(&mut header, MANIFEST, &text[..])?;
    archive.append_dir_all(TABLES, tables)?;
    // What is not there, such as an object that has just been released, is left out.
    let mut add = |source: PathBuf, name: PathBuf| match File::open(&source) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(false),
        opened => opened
            .and_then(|mut it| archive.append_file(name, &mut it))
            .map(|()| true)
            .context(source.display().to_string()),
    };
    add(data_dir.join(ADMIN_TOKEN_FILE), ADMIN_TOKEN_FILE.into())?;
    let (store, mut count) = (data_dir.join(STORE_FOLDER), 0);
    for object in objects(&store)? {
        count += usize::from(add(store.join(&object), Path::new(STORE).join(object))?);
    }
    archive.into_inner()?.finish()?.into_inner().map_err(io::IntoInnerError::into_error)?.sync_all()?;
    draft.persist(file)?;
    sync(beside)?;
    Ok(count)
}

/// Only an earlier backup may be, or an empty file such as `mktemp` leaves.
pub fn may_replace(path: &Path) -> bool {
    let begins_with_manifest = || {
        let mut archive = tar::Archive::new(GzDecoder::new(File::open(path).ok()?));
        let first = archive.entries().ok()?.next()?.ok()?;
        Some(*first.path_bytes() == *MANIFEST.as_bytes())
    };
    fs::metadata(path)
        .map_or(true, |file| file.is_file() && (file.len() == 0 || begins_with_manifest() == Some(true)))
}

pub fn read(file: File, into: &Path) -> anyhow::Result<Manifest> {
    const NO_BACKUP: &str = "it is damaged, cut short, or not a file that `slackwater backup` wrote";
    let mut archive = tar::Archive::new(GzDecoder::new(file));
    // The checksum comes after the archive's end.
    let unpacked = archive.unpack(into).and_then(|()| io::copy(&mut archive.into_inner(), &mut io::sink()));
    if let Err(error) = unpacked {
        let cause = if error.kind() == io::ErrorKind::StorageFull { "the disk is full" } else { NO_BACKUP };
        return Err(error).context(cause);
    }
    let manifest: serde_json::Value =
        serde_json::from_slice(&fs::read(into.join(MANIFEST)).context(NO_BACKUP)?)?;
    ensure!(manifest["format"] == FORMAT, "a newer Slackwater made it; restore it with that one");
    serde_json::from_value(manifest).context(NO_BACKUP)
}

pub fn move_objects(from: &Path, to: &Path) -> io::Result<()> {
    for object in objects(from)? {
        let (source, target) = (from.join(&object), to.join(&object));
        let folder = target.parent().unwrap_or(to);
        fs::create_dir_all(folder)?;
        // A copy, if the store is on a disk of its own.
        fs::rename(&source, &target).or_else(|_| fs::copy(&source, &target).map(drop))?;
        [&target, folder].into_iter().try_for_each(sync)?;
    }
    sync(to)
}

/// A store has a folder for each installation. An object that is still being written has a `#` in its name.
fn objects(store: &Path) -> io::Result<Vec<PathBuf>> {
    let mut objects = Vec::new();
    for folder in store.is_dir().then(|| fs::read_dir(store)).transpose()?.into_iter().flatten() {
        let folder = folder?.file_name();
        if folder.to_string_lossy().starts_with("slackwater-") {
            for object in fs::read_dir(store.join(&folder))? {
                objects.push(Path::new(&folder).join(object?.file_name()));
            }
        }
    }
    objects.retain(|object| !object.to_string_lossy().contains('#'));
    Ok(objects)
}
