//! Downloading a pinned build of Postgres into the user's cache.

use std::{
    env::{self, consts},
    fs::{self, File},
    io::{self, Seek, Write},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    time::Duration,
};

use anyhow::{Context, anyhow, ensure};
use flate2::read::GzDecoder;
use sha2::{Digest, Sha256};
use slackwater_model::Checksum;

use super::{account::Account, remove_drafts};
use crate::data_dir::sync;

pub(super) const RELEASES_URL: &str = "https://github.com/theseus-rs/postgresql-binaries/releases/download";
pub(super) const MAJOR: u32 = 18;
const VERSION: &str = "18.7.0";
const SILENCE_TIMEOUT: Duration = Duration::from_secs(30);
const DRAFT_PREFIX: &str = ".tmp";

/// The name of the archive for this machine without `.tar.gz`, which is also its one top folder.
pub fn archive_name() -> String {
    let system = match consts::OS {
        "macos" => "apple-darwin",
        _ if cfg!(target_env = "musl") => "unknown-linux-musl",
        _ => "unknown-linux-gnu",
    };
    format!("postgresql-{VERSION}-{}-{system}", consts::ARCH)
}

pub(super) fn cache_dir(account: &Account) -> PathBuf {
    let chosen = env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|dir| dir.is_absolute());
    // The account that runs Postgres for root cannot read root's home.
    let usual = || dirs::cache_dir().filter(|_| !account.is_another_user());
    chosen.or_else(usual).unwrap_or("/var/cache".into()).join("slackwater")
}

/// Removes what a killed download left, unless another process is unpacking one.
pub(super) fn clean_up(cache: &Path) {
    if let Ok(lock) = File::open(cache)
        && lock.try_lock().is_ok()
    {
        remove_drafts(cache, DRAFT_PREFIX);
    }
}

/// Returns the folder with the programs. Nothing is left in `cache` unless all went well.
pub(super) async fn download(mirror: &str, cache: &Path) -> anyhow::Result<PathBuf> {
    let name = archive_name();
    let url = format!("{}/{VERSION}/{name}.tar.gz", mirror.trim_end_matches('/'));
    let http = slackwater_client::http_builder(url.starts_with("https:"));
    let http = http.redirect(reqwest::redirect::Policy::default()).read_timeout(SILENCE_TIMEOUT).build()?;
    let get = async |url: &str| {
        let response = http.get(url).send().await.and_then(reqwest::Response::error_for_status);
        response.map_err(|error| match error.status() {
            Some(status) => anyhow!("{url} answered {status}"),
            None => slackwater_client::Error::from(error).into(),
        })
    };

    let published = get(&format!("{url}.sha256")).await?.text().await?;
    let expected: Checksum =
        published.split_whitespace().find_map(|word| word.parse().ok()).context("it has no checksum")?;
    eprintln!("Postgres is not installed, so Slackwater is downloading {VERSION} into {}.", cache.display());
    fs::create_dir_all(cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let (mut response, mut archive, mut hasher) =
        (get(&url).await?, tempfile::tempfile_in(cache)?, Sha256::new());
    while let Some(chunk) = response.chunk().await.map_err(slackwater_client::Error::from)? {
        hasher.update(&chunk);
        archive.write_all(&chunk)?;
    }
    ensure!(Checksum(hasher.finalize().into()) == expected, "{url} does not match its checksum");

    archive.rewind()?;
    let lock = File::open(cache)?;
    // Where a folder cannot be locked, `clean_up` removes nothing either.
    let _ = lock.lock_shared();
    let (unpacked, home) =
        (tempfile::Builder::new().prefix(DRAFT_PREFIX).tempdir_in(cache)?, cache.join(&name));
    tar::Archive::new(GzDecoder::new(archive)).unpack(unpacked.path()).context("cannot unpack it")?;
    // Otherwise a power cut could leave empty programs under the final name, which nothing replaces.
    sync_tree(unpacked.path())?;
    fs::set_permissions(cache, fs::Permissions::from_mode(0o755))?;
    match fs::rename(unpacked.path().join(&name), &home) {
        // If it is there by now, another process got there first.
        Err(error) if !home.is_dir() => Err(error).context(format!("it has no folder {name}")),
        _ => Ok(sync(cache).map(|()| home.join("bin"))?),
    }
}

fn sync_tree(dir: &Path) -> io::Result<()> {
    for entry in fs::read_dir(dir)? {
        let entry = entry?;
        match entry.file_type()? {
            kind if kind.is_dir() => sync_tree(&entry.path())?,
            kind if kind.is_file() => sync(&entry.path())?,
            _ => {}
        }
    }
    sync(dir)
}
