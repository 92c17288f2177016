//! A first start that ends early, and the start after it.

use std::{
    fs::{self, File},
    path::{Path, PathBuf},
    process::{Command, Stdio},
    time::{Duration, Instant},
};

use nix::sys::signal::Signal;
use tempfile::TempDir;

use crate::harness::*;

/// A data directory whose path is too long for a socket, so that there is a folder in /tmp too.
struct Installation {
    dir: PathBuf,
    _parent: TempDir,
}

pub fn names(dir: &Path) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten().flatten();
    let mut names = Vec::from_iter(entries.map(|entry| entry.file_name().into_string().unwrap()));
    names.sort();
    names
}

/// Looks often, since the moment may be brief.
pub async fn kill_once(command: &mut Command, is_time: impl Fn() -> bool) {
    let (mut server, deadline) = (Process::spawn(command), Instant::now() + Duration::from_secs(90));
    while !is_time() {
        assert!(!server.has_ended() && Instant::now() < deadline, "the moment never came");
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
}

/// `command` as the last arguments of `wrapper`.
fn within(wrapper: &[&str], command: &Command) -> Command {
    let mut outer = Command::new(wrapper[0]);
    outer.args(&wrapper[1..]).arg(command.get_program()).args(command.get_args());
    for (name, value) in command.get_envs() {
        match value {
            Some(value) => outer.env(name, value),
            None => outer.env_remove(name),
        };
    }
    outer
}

/// It dies of its first line of output, with all else done.
fn run_until_it_prints(command: &mut Command) {
    let full = File::options().write(true).open("/dev/full").unwrap();
    assert!(!command.stdout(full).stderr(Stdio::null()).status().unwrap().success());
}

impl Installation {
    fn new() -> Self {
        let parent = tempfile::tempdir().unwrap();
        Self { dir: parent.path().join("long".repeat(25)), _parent: parent }
    }

    fn serve(&self) -> Command {
        let mut command = slackwater(&["serve", "--listen", "127.0.0.1:0", "--data-dir"]);
        command.arg(&self.dir).arg("--postgres-path").arg(postgres_binaries());
        command
    }

    /// Its folder, as the running Postgres has noted it.
    fn socket(&self) -> Option<PathBuf> {
        Some(fs::read_to_string(self.dir.join("postgres/data/postmaster.pid")).ok()?.lines().nth(4)?.into())
    }

    /// A whole run: whether it printed a link, and the groups that it had before `work`.
    async fn run(&self, work: impl AsyncFnOnce(&Api)) -> (bool, Value) {
        let mut server = Process::spawn(&mut self.serve());
        let url = server.says("listening on ").await;
        let api = Api::new(&url, fs::read_to_string(self.dir.join("admin-token")).unwrap().trim());
        let groups = each(api.list("/groups").await, "name");
        work(&api).await;
        server.signal(Signal::SIGTERM);
        assert!(server.exit().await.success());
        (server.stdout().contains("Sign in once with"), groups)
    }

    /// Returns whether the next start printed a link.
    async fn is_finished_by_the_next_start(&self) -> bool {
        let (has_link, groups) = self.run(async |_| {}).await;
        assert_eq!(groups, json!(["default"]));
        let files = [
            "admin-token",
            "executors",
            "host-id",
            "lock",
            "postgres",
            "postgres.log",
            "server-urls",
            "store",
        ];
        assert_eq!(names(&self.dir), files);
        assert_eq!(names(&self.dir.join("postgres")), ["data"]);
        assert_eq!(self.run(async |_| {}).await, (false, groups));
        has_link
    }

    /// The token cannot take its place, so the start ends just before it would appear.
    async fn fail_at_the_token(&self) {
        fs::create_dir_all(self.dir.join("admin-token")).unwrap();
        assert!(Process::refusal(&mut self.serve()).await.contains("cannot write"));
        fs::remove_dir(self.dir.join("admin-token")).unwrap();
    }
}

#[tokio::test]
async fn one_that_is_killed_during_initdb_is_finished_and_leaves_nothing() {
    let installation = Installation::new();
    let clusters = installation.dir.join("postgres");
    let has_begun = || names(&clusters).iter().any(|name| clusters.join(name).join("PG_VERSION").exists());
    kill_once(&mut installation.serve(), has_begun).await;
    // What a power cut leaves, since then initdb cannot clean up.
    fs::create_dir_all(clusters.join("new-a1B2c3/base")).unwrap();
    assert!(installation.is_finished_by_the_next_start().await);
}

#[tokio::test]
async fn one_that_is_killed_as_the_token_appears_is_finished_and_leaves_nothing() {
    let (installation, socket) = (Installation::new(), std::cell::OnceCell::new());
    kill_once(&mut installation.serve(), || {
        installation.dir.join("admin-token").exists() && socket.set(installation.socket().unwrap()).is_ok()
    })
    .await;
    // On a busy machine the kill may come after the link.
    installation.is_finished_by_the_next_start().await;
    assert!(socket.get().is_some_and(|socket| socket.starts_with("/tmp") && !socket.exists()));
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn one_that_ends_before_its_token_and_again_before_its_link_is_finished() {
    let installation = Installation::new();
    installation.fail_at_the_token().await;
    run_until_it_prints(&mut installation.serve());
    assert!(installation.is_finished_by_the_next_start().await);
}

#[tokio::test]
async fn one_of_the_first_release_is_finished_but_a_deleted_group_stays_so() {
    let installation = Installation::new();
    installation.fail_at_the_token().await;
    // That release kept no note of an unfinished start.
    let _ = fs::remove_file(installation.dir.join("first-start"));
    assert!(installation.is_finished_by_the_next_start().await);

    let delete_and_prune = async |api: &Api| {
        api.delete("/groups/default").await.expect(204);
        let url = format!(
            "postgres://slackwater@localhost/postgres?host={}",
            installation.socket().unwrap().display()
        );
        query(&url, "TRUNCATE groups CASCADE").await;
    };
    installation.run(delete_and_prune).await;
    assert_eq!(installation.run(async |_| {}).await, (false, json!([])));
}

#[test]
#[ignore = "needs strace, which .ci/run installs"]
fn each_rename_is_followed_by_a_sync_of_its_folder() {
    let (installation, trace) = (Installation::new(), tempfile::NamedTempFile::new().unwrap());
    let output = format!("--output={}", trace.path().display());
    let strace = ["strace", "-fy", "--detach-on=execve", "--trace=fsync,/^rename", &output];
    run_until_it_prints(&mut within(&strace, &installation.serve()));
    let trace = fs::read_to_string(trace).unwrap();
    for name in ["host-id", "postgres/data", "admin-token"] {
        let path = installation.dir.join(name);
        let (_, later) = trace.split_once(&format!("{path:?}")).unwrap();
        let next = later.lines().find(|line| line.contains("fsync("));
        assert!(
            next.is_some_and(|sync| sync.contains(&format!("{}>", path.parent().unwrap().display()))),
            "{trace}"
        );
    }
}

#[tokio::test]
#[ignore = "needs root, and Debian's Postgres, which .ci/run installs"]
async fn a_machine_without_time_zones_is_told_what_to_install() {
    let data_dir = tempfile::tempdir().unwrap();
    let debians = fs::read_dir("/usr/lib/postgresql").unwrap().next().unwrap().unwrap().path().join("bin");
    let mut serve = slackwater(&["serve", "--listen", "127.0.0.1:0", "--data-dir"]);
    serve.arg(data_dir.path()).arg("--postgres-path").arg(debians);
    let hidden =
        ["unshare", "--mount", "sh", "-c", r#"mount -t tmpfs none /usr/share/zoneinfo && exec "$0" "$@""#];
    let refusal = Process::refusal(&mut within(&hidden, &serve)).await;
    assert!(refusal.contains("install the package tzdata"), "{refusal}");
}
