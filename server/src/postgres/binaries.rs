//! Finding Postgres on this machine, or else getting it.

use std::{
    env,
    path::{Path, PathBuf},
};

use anyhow::{anyhow, bail};
use slackwater_store::MIN_POSTGRES_VERSION;

use super::{Options, account::Account, download};

/// Packages that keep Postgres off PATH put it in `<parent>/<prefix><version>/bin`.
const USUAL_PLACES: [(&str, &str); 6] = [
    ("/usr/lib/postgresql", ""),
    ("/usr", "pgsql-"),
    ("/usr/local", "pgsql"),
    ("/opt/homebrew/opt", "postgresql"),
    ("/usr/local/opt", "postgresql"),
    ("/Applications/Postgres.app/Contents/Versions", ""),
];

/// The folder with `postgres` and `initdb`: the newest, or that of `required_major` if there is data already.
pub(super) async fn find_or_download(
    options: &Options,
    account: &Account,
    required_major: Option<u32>,
) -> anyhow::Result<PathBuf> {
    let cache = download::cache_dir(account);
    download::clean_up(&cache);
    let mut usable = Vec::new();
    for dir in candidates(options).into_iter().chain(versioned(&cache, "postgresql-")) {
        let major = major_version(&dir, account).await.ok();
        let fits = |major: &u32| {
            required_major.map_or(*major >= MIN_POSTGRES_VERSION, |required| required == *major)
        };
        usable.extend(major.filter(fits).map(|major| (major, dir)));
    }
    // Reversed, so that of equal versions the first found wins.
    if let Some((_, dir)) = usable.into_iter().rev().max_by_key(|(major, _)| *major) {
        return Ok(dir);
    }
    if let Some(major) = required_major.filter(|major| *major != download::MAJOR) {
        bail!(
            "the data directory was made by Postgres {major}, which is no longer installed; install it again, or point --postgres-path at it"
        );
    }

    let downloaded = async {
        let dir = download::download(&options.postgres_mirror, &cache).await?;
        major_version(&dir, account).await.map(|_| dir)
    };
    downloaded.await.map_err(|cause| {
        anyhow!(
            "Postgres {MIN_POSTGRES_VERSION} or later is not installed, and downloading it failed ({cause:#}); install it with `{}`, or use --database-url",
            install_command()
        )
    })
}

fn candidates(options: &Options) -> Vec<PathBuf> {
    if let Some(dirs) = &options.postgres_path {
        return env::split_paths(dirs).filter_map(|dir| std::path::absolute(dir).ok()).collect();
    }
    let on_path =
        env::var_os("PATH").map(|dirs| env::split_paths(&dirs).collect::<Vec<_>>()).unwrap_or_default();
    let elsewhere = USUAL_PLACES.iter().flat_map(|(parent, prefix)| versioned(Path::new(parent), prefix));
    on_path.into_iter().filter(|dir| dir.is_absolute()).chain(elsewhere).collect()
}

fn versioned(parent: &Path, prefix: &str) -> Vec<PathBuf> {
    let entries = std::fs::read_dir(parent).into_iter().flatten().flatten();
    entries
        .filter(|entry| entry.file_name().to_string_lossy().starts_with(prefix))
        .map(|entry| entry.path().join("bin"))
        .collect()
}

/// Runs it as the account, which also shows that it can be run at all.
async fn major_version(dir: &Path, account: &Account) -> anyhow::Result<u32> {
    let postgres = dir.join("postgres");
    if !(postgres.is_file() && dir.join("initdb").is_file()) {
        bail!("{} has no postgres and initdb", dir.display());
    }
    let cannot_run = |why: &dyn std::fmt::Display| anyhow!("cannot run {}: {why}", postgres.display());
    let output =
        account.command(&postgres).arg("--version").output().await.map_err(|error| cannot_run(&error))?;
    // It prints "postgres (PostgreSQL) 15.4 …".
    let version = String::from_utf8_lossy(&output.stdout);
    let major = version.split(|c: char| !c.is_ascii_digit()).find_map(|digits| digits.parse().ok());
    major.ok_or_else(|| cannot_run(&String::from_utf8_lossy(&output.stderr).trim()))
}

fn install_command() -> &'static str {
    let has = |program: &str| ["/usr/bin", "/sbin"].iter().any(|dir| Path::new(dir).join(program).exists());
    match () {
        () if cfg!(target_os = "macos") => "brew install postgresql@18",
        () if has("dnf") => "sudo dnf install postgresql-server",
        () if has("pacman") => "sudo pacman -S postgresql",
        () if has("apk") => "apk add postgresql",
        () => "sudo apt install postgresql",
    }
}
