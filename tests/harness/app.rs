//! A server process with a database and a data directory of its own.

use std::{
    ops::Deref,
    path::{Path, PathBuf},
    process::Command,
    sync::atomic::{AtomicU32, Ordering},
};

use nix::{
    sys::signal::{self, Signal, killpg},
    unistd::Pid,
};
use tempfile::TempDir;

use super::{
    Api, Database, Process, Value, block_on, eventually, files_under, json, processes_mentioning, slackwater,
    text, until,
};

pub const ADMIN_TOKEN: &str = "admin-token-of-the-tests";

/// A sequence is not transactional, so a statement that was waiting for a lock sees the move too.
pub const MOVABLE_CLOCK: &str = "
    CREATE SEQUENCE clock_offset_ms MINVALUE -1000000000 START 0;
    CREATE OR REPLACE FUNCTION slackwater_now() RETURNS timestamptz LANGUAGE sql VOLATILE
        AS $$SELECT clock_timestamp() + last_value * interval '1 ms' FROM clock_offset_ms$$";

pub struct TestApp {
    api: Api,
    pub server: Process,
    flags: Vec<String>,
    variables: Vec<(&'static str, String)>,
    pub database: Database,
    dir: TempDir,
}

/// A local group that scales. Idle executors go quickly, unless `allocation` says otherwise.
pub fn local_group(allocation: Value) -> Value {
    let mut spec = json!({ "launcher": { "kind": "local" }, "dynamic_allocation": {
        "enabled": true, "max_parallelism": 4, "scheduler_backlog_timeout": "1ms", "sustained_backlog_timeout": "1ms",
        "spare_executors": 0, "surplus_idle_timeout": "100ms", "scale_down_cooldown": "1ms",
    } });
    json_patch::merge(&mut spec["dynamic_allocation"], &allocation);
    spec
}

/// On Linux an address of its own, so that no other test can take its port during a restart.
fn loopback_address() -> String {
    static NUMBER: AtomicU32 = AtomicU32::new(0);
    let (process, number) = (std::process::id(), NUMBER.fetch_add(1, Ordering::Relaxed));
    match cfg!(target_os = "linux") {
        true => format!("127.{}.{}.{}:0", 1 + process / 256 % 250, process % 256, 1 + number % 250),
        false => "127.0.0.1:0".to_owned(),
    }
}

/// For a server whose address must be known before it starts.
pub fn free_address() -> String {
    std::net::TcpListener::bind(loopback_address()).unwrap().local_addr().unwrap().to_string()
}

fn server_command(dir: &Path, database_url: &str, address: &str, flags: &[String]) -> Command {
    let mut command = slackwater(&["serve", "--listen", address, "--database-url", database_url]);
    command.args(flags).arg("--data-dir").arg(dir);
    command.env("SLACKWATER_ADMIN_TOKEN", ADMIN_TOKEN).env("CLOUD_SECRET", "of the server");
    command
}

async fn serve(mut command: Command) -> (Process, String) {
    let mut server = Process::spawn(&mut command);
    let url = server.says("listening on ").await;
    (server, url)
}

impl TestApp {
    pub async fn start(flags: &[&str]) -> Self {
        Self::start_with(flags, Vec::new()).await
    }

    pub async fn start_with(flags: &[&str], variables: Vec<(&'static str, String)>) -> Self {
        let (dir, database) = (tempfile::tempdir().unwrap(), Database::create().await);
        let flags: Vec<_> = flags.iter().map(ToString::to_string).collect();
        let mut command =
            server_command(&dir.path().join("data"), &database.url, &loopback_address(), &flags);
        command.envs(variables.clone());
        let (server, url) = serve(command).await;
        database.execute(MOVABLE_CLOCK).await;
        Self { api: Api::new(&url, ADMIN_TOKEN), server, flags, variables, database, dir }
    }

    /// With one group, named `g`.
    pub async fn with_group(spec: Value) -> Self {
        let app = Self::start(&[]).await;
        app.put("/groups/g", spec).await.expect(201);
        app
    }

    pub async fn with_external_group() -> Self {
        Self::with_group(json!({ "launcher": { "kind": "external" } })).await
    }

    /// With `count` executors of `slots` launched by hand, in a group that does not scale.
    pub async fn with_executors(count: usize, slots: u32) -> Self {
        let app = Self::with_group(local_group(
            json!({ "enabled": false, "executor_parallelism": slots, "max_parallelism": null }),
        ))
        .await;
        app.launch(count).await;
        app.settles_at(count).await;
        app
    }

    pub async fn launch(&self, count: usize) {
        self.post("/groups/g/launch", json!({ "count": count })).await.expect(202);
    }

    /// Kills the server if it still runs, and starts it again at the same address.
    pub async fn restart(&mut self) {
        self.restart_as(self.command_at(&self.url.replace("http://", ""))).await;
    }

    pub async fn restart_elsewhere(&mut self) {
        self.restart_as(self.command_at(&loopback_address())).await;
    }

    pub async fn restart_with_env(&mut self, name: &str, value: &str) {
        let mut command = self.command_at(&loopback_address());
        command.env(name, value);
        self.restart_as(command).await;
    }

    fn command_at(&self, address: &str) -> Command {
        let mut command = server_command(&self.path("data"), &self.database.url, address, &self.flags);
        command.envs(self.variables.clone());
        command
    }

    async fn restart_as(&mut self, command: Command) {
        self.server.kill();
        (self.server, self.api.url) = serve(command).await;
    }

    /// A second server on the same database.
    pub async fn replica(&self) -> (Process, Api) {
        self.replica_through(&self.database.url).await
    }

    pub async fn replica_through(&self, database_url: &str) -> (Process, Api) {
        let (server, url) =
            serve(server_command(&self.path("replica"), database_url, &loopback_address(), &self.flags))
                .await;
        let is_listed = || std::fs::read_to_string(self.path("data/server-urls")).unwrap().contains(&url);
        until("the first server knows of it", async || is_listed()).await;
        (server, Api::new(&url, ADMIN_TOKEN))
    }

    /// A path in the test's own temporary directory.
    pub fn path(&self, name: &str) -> PathBuf {
        self.dir.path().join(name)
    }

    pub fn home_of(&self, executor: &str) -> PathBuf {
        self.path("data").join(executor.trim_start_matches('/'))
    }

    pub async fn pid_of(&self, executor: &str) -> u32 {
        let read = async || std::fs::read_to_string(self.home_of(executor).join("pid")).ok()?.parse().ok();
        eventually("the executor has a process", read).await
    }

    /// Every partition on the disk of any of the test's executors.
    pub fn partition_files(&self) -> Vec<PathBuf> {
        files_under(self.dir.path())
            .into_iter()
            .filter(|file| file.parent().unwrap().ends_with("partitions"))
            .collect()
    }

    pub fn executor_command(&self, url: &str, name: &str) -> Command {
        let mut command = slackwater(&["executor", "start", "--group", "g", "--url", url, "--name", name]);
        command
            .arg("--work-dir")
            .arg(self.path(name))
            .env("SLACKWATER_TOKEN", ADMIN_TOKEN)
            .env("SLACKWATER_SLOTS", "1");
        command
    }

    /// Starts an external executor, and returns it with its path once it has registered.
    pub async fn start_executor(&self, command: &mut Command) -> (Process, String) {
        let before = self.list("/executors").await.len();
        let process = Process::spawn(command);
        let newest = async || {
            Some(self.list("/executors").await).filter(|all| all.len() > before).map(|mut all| all.remove(0))
        };
        (process, format!("/executors/{}", text(&eventually("it registers", newest).await["id"])))
    }

    pub async fn external_executor(&self, name: &str) -> (Process, String) {
        self.start_executor(&mut self.executor_command(&self.url, name)).await
    }

    /// Lets `interval` pass with every executor syncing, then runs a round of the group `g`.
    pub async fn pass(&self, interval: &str) {
        self.pass_with_silence_from(interval, &[]).await;
    }

    pub async fn pass_with_silence_from(&self, interval: &str, silent: &[&str]) {
        let silent: Vec<_> = silent.iter().map(|path| path.trim_start_matches("/executors/")).collect();
        let served = format!(
            "UPDATE groups SET served_at = slackwater_now(), next_round_at = slackwater_now(), revision = revision + 1;
             UPDATE executors SET heartbeat_at = heartbeat_at + interval '{interval}' WHERE id <> ALL ('{{{}}}')",
            silent.join(",")
        );
        self.move_clock(interval, &served).await;
        self.patch("/groups/g", json!({})).await.expect(200);
    }

    /// Lets `interval` pass with nobody serving any group.
    pub async fn pass_in_outage(&self, interval: &str) {
        self.move_clock(interval, "").await;
    }

    /// As a correction of the database's clock would.
    pub async fn set_clock_back(&self, interval: &str) {
        self.move_clock(&format!("-{interval}"), "").await;
    }

    pub async fn round(&self) {
        self.pass("0s").await;
    }

    async fn move_clock(&self, interval: &str, then: &str) {
        self.database
            .execute(format!(
                "SELECT FROM groups ORDER BY id FOR UPDATE;
                 SELECT setval('clock_offset_ms', last_value + (extract(epoch FROM interval '{interval}') * 1000)::bigint)
                 FROM clock_offset_ms;
                 {then}"
            ))
            .await;
    }
}

impl Deref for TestApp {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for TestApp {
    fn drop(&mut self) {
        self.server.kill();
        ["data/executors", "replica/executors"].iter().for_each(|dir| end_executors(&self.path(dir)));
        let database = &self.database;
        let miscounts = block_on(async {
            database.set_reachable(true).await;
            database.miscounts().await
        });
        if !std::thread::panicking() {
            assert_eq!(miscounts, [""; 0]);
            assert!(!self.server.stderr().contains("ERROR"), "{}", self.server.stderr());
        }
    }
}

/// Local executors outlive their server. Their tasks die with them.
pub fn end_executors(root: &Path) {
    // One that was launched just as its server was killed has no pid file.
    for pid in processes_mentioning(root) {
        let _ = signal::kill(Pid::from_raw(pid.cast_signed()), Signal::SIGKILL);
    }
    for home in std::fs::read_dir(root).into_iter().flatten().flatten() {
        let is_running = std::fs::File::open(home.path().join("executor.log"))
            .is_ok_and(|log| log.try_lock_shared().is_err());
        let pid = std::fs::read_to_string(home.path().join("pid")).ok().and_then(|pid| pid.parse().ok());
        if let Some(pid) = pid.filter(|_| is_running) {
            // It may have ended just now.
            let _ = killpg(Pid::from_raw(pid), Signal::SIGKILL);
        }
    }
}
