//! The account that Postgres runs as: ours, unless we are root, which it refuses.

use std::{
    fs::{self, File},
    os::unix::fs::{MetadataExt, PermissionsExt, chown},
    path::{Path, PathBuf},
    process::Stdio,
};

use anyhow::Context;
use nix::unistd::{Uid, User};
use tokio::process::Command;

pub(super) struct Account(Option<User>);

impl Account {
    /// Creates `dir` if need be, and makes it this account's alone.
    pub fn owning(dir: &Path) -> anyhow::Result<Self> {
        fs::create_dir_all(dir).with_context(|| format!("cannot create {}", dir.display()))?;
        let owner = Uid::from_raw(fs::metadata(dir)?.uid());
        let mut candidates =
            [User::from_uid(owner), User::from_name("postgres"), User::from_name("nobody")].into_iter();
        let account = Self(match Uid::effective().is_root() {
            true => Some(candidates.find_map(|user| user.ok()?.filter(|user| !user.uid.is_root())).context(
                "Postgres cannot run as root, and there is no user `postgres` or `nobody`; add one, or use --database-url",
            )?),
            false => None,
        });
        account.give(dir).map(|()| account)
    }

    pub fn is_another_user(&self) -> bool {
        self.0.is_some()
    }

    pub fn give(&self, dir: &Path) -> anyhow::Result<()> {
        let owned = self
            .0
            .as_ref()
            .map_or(Ok(()), |user| chown(dir, Some(user.uid.as_raw()), Some(user.gid.as_raw())));
        let private = owned.and_then(|()| fs::set_permissions(dir, fs::Permissions::from_mode(0o700)));
        private
            .with_context(|| format!("cannot give {} to Postgres; choose another --data-dir", dir.display()))
    }

    /// A command that runs as this account, free of any `PG…` setting of ours.
    pub fn command(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        let inherited = ["PATH", "LD_LIBRARY_PATH"].map(|name| Some((name, std::env::var_os(name)?)));
        command
            .env_clear()
            .envs(inherited.into_iter().flatten())
            .env("LC_ALL", "C")
            .current_dir("/")
            .stdin(Stdio::null());
        if let Some(user) = &self.0 {
            command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
        }
        command
    }

    /// A command that can reach `dir`, and the path by which it does.
    ///
    /// Another user cannot pass through root's home or a private temporary directory. On Linux the
    /// directory is handed over already open instead, so that no permission above it has to change.
    pub fn command_in(&self, program: &Path, dir: &Path) -> anyhow::Result<(Command, PathBuf)> {
        if !(self.is_another_user() && cfg!(target_os = "linux")) {
            return Ok((self.command(program), dir.to_owned()));
        }
        let mut command = self.command(Path::new("/bin/sh"));
        command.args(["-c", r#"exec "$0" "$@" 3<&0 </dev/null"#]).arg(program).stdin(File::open(dir)?);
        Ok((command, PathBuf::from("/proc/self/fd/3")))
    }
}
