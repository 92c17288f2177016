//! Backup, restore and the doctor.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use nix::sys::signal::Signal;

use crate::harness::*;

/// A machine with a private Postgres, on which the manual's commands are run.
struct Machine {
    home: tempfile::TempDir,
    address: String,
}

impl Machine {
    fn command(&self, line: &str) -> Command {
        let mut shell = Command::new("bash");
        let path = format!(
            "{}:{}",
            PathBuf::from(BINARY).parent().unwrap().display(),
            std::env::var("PATH").unwrap()
        );
        shell
            .args(["-c", line])
            .current_dir(&self.home)
            .env_clear()
            .env("PATH", path)
            .env("HOME", self.home.path());
        shell
            .env("SLACKWATER_LISTEN", &self.address)
            .env("SLACKWATER_URL", format!("http://{}", self.address));
        shell.env("SLACKWATER_POSTGRES_PATH", postgres_binaries()).stdin(std::process::Stdio::null());
        shell
    }

    async fn sh(&self, line: &str) -> Outcome {
        Outcome::of(Process::spawn(&mut self.command(line))).await
    }

    async fn serve(&self, line: &str) -> Process {
        let mut server = Process::spawn(&mut self.command(&format!("exec {line}")));
        server.says("listening on ").await;
        server
    }

    fn files_named(&self, part: &str) -> Vec<PathBuf> {
        files_under(self.home.path())
            .into_iter()
            .filter(|file| file.to_string_lossy().contains(part))
            .collect()
    }
}

impl Drop for Machine {
    fn drop(&mut self) {
        end_executors(self.home.path());
    }
}

async fn stop(mut server: Process) {
    server.signal(Signal::SIGTERM);
    assert!(server.exit().await.success());
}

fn from_the_manual(start: &str) -> String {
    let manual = fs::read_to_string(repository().join("docs/operations.md")).unwrap();
    manual.lines().find(|line| line.starts_with(start)).unwrap().to_owned()
}

#[tokio::test]
async fn a_backup_in_mid_job_is_restored_after_another_installation_has_had_the_address() {
    let machine = Machine { home: tempfile::tempdir().unwrap(), address: free_address() };
    let (home, server) = (machine.home.path().display(), machine.serve("slackwater serve").await);
    let script = format!(
        "echo $1 >> {home}/began; for step in 4 7; do while [ $1 -gt $step ] && [ ! -e {home}/go$step ]; do sleep 0.05; done; done; echo $(($1 * $1))"
    );
    fs::write(machine.home.path().join("square.sh"), script).unwrap();
    let job = r#"{name: squares, stages: [{name: a, files: [square.sh], command: [sh, square.sh, "{n}"], items: {product: {n: {from: 1, to: 12}}}},
        {name: b, files: [square.sh], command: [paste, -s], inputs: [{stage: a}]}]}"#;
    fs::write(machine.home.path().join("job.yaml"), job).unwrap();
    machine.sh("slackwater group set default max_parallelism=2 executor_parallelism=1 && slackwater job submit job.yaml").await.ok();
    let has_begun = async |count| {
        until("tasks begin", async || machine.sh("wc -l < began").await.stdout.trim() == count).await
    };
    has_begun("6").await;
    machine.sh(&from_the_manual("slackwater backup")).await.ok();
    assert_eq!(
        fs::metadata(machine.home.path().join("slackwater.backup")).unwrap().permissions().mode() & 0o777,
        0o600
    );
    // Work goes on that the backup does not know of.
    machine.sh("touch go4").await.ok();
    has_begun("9").await;
    stop(server).await;

    // First in a directory of its own, and then in the very one that the executors live in.
    let (results, logs) = (machine.files_named("/partitions/"), machine.files_named("executor.log"));
    assert_eq!((results.len(), logs.len()), (7, 2));
    let wrong = machine.serve("slackwater serve --data-dir wrong").await;
    let have_met_it =
        async || logs.iter().all(|log| fs::read_to_string(log).unwrap().contains("another installation"));
    until("the executors have met it", have_met_it).await;
    stop(wrong).await;
    machine.sh("cd .local/share/slackwater; rm -r postgres store").await.ok();
    let wrong = machine.serve("slackwater serve").await;
    machine.sh("echo 1 | slackwater run -- true").await.ok();
    stop(wrong).await;
    assert!(results.iter().all(|file| file.exists()));

    machine.sh("slackwater restore slackwater.backup").await.fails(5, "there is an installation here");
    machine.sh(&from_the_manual("slackwater restore")).await.ok();
    let server = machine.serve(&from_the_manual("slackwater serve --data-dir")).await;
    let result = machine.sh("touch go7; slackwater job result squares --wait --data-dir restored").await.ok();
    assert_eq!(result, Vec::from_iter((1..=12).map(|n| (n * n).to_string())).join("\t"));
    // What had finished before the backup did not run again.
    assert_eq!(machine.sh("grep -cx '[1-4]' began").await.ok(), "4");
    assert!(machine.sh("slackwater doctor --data-dir restored").await.ok().contains("store local"));
    stop(server).await;

    let stopped = machine
        .sh("slackwater backup again --data-dir restored && slackwater restore again --data-dir third")
        .await;
    assert!(stopped.ok().contains("object"));
    assert_eq!(
        machine.files_named("third/store/slackwater-").len(),
        machine.files_named("restored/store/slackwater-").len()
    );
}

#[tokio::test]
async fn an_outside_database_is_restored_row_for_row_and_a_bad_file_changes_nothing() {
    let app = TestApp::with_executors(1, 1).await;
    let stage = json!({ "name": "s", "command": ["sh", "-c", "printf '\\377\\t\\\\N\\n' | tee /dev/stderr; false"], "items": ["\\.", "é\n"], "max_attempts": 1 });
    app.ends(&app.submit(json!({ "stages": [stage], "on_failure": "continue" })).await, "failed").await;
    let other = Database::create().await;
    let restore = |file: &str| format!("restore {file} --data-dir new --database-url '{}'", other.url);
    app.cli(&format!("backup b --database-url '{}'", other.url)).await.fails(1, "it has no installation");
    app.cli("backup b --data-dir nowhere").await.fails(3, "there is no database in");
    let backup = |file| format!("backup {file} --data-dir data --database-url '{}'", app.database.url);
    app.write("list.csv", "mine");
    app.cli(&backup("list.csv")).await.fails(5, "exists and is no backup");
    assert_eq!(app.sh("cat list.csv").await.ok(), "mine");
    app.cli(&backup("b")).await.ok();
    app.cli(&backup("b")).await.ok();

    app.sh("head -c -9 b > short; echo PGDMP > dump; : > empty; tar czf other.tgz dump").await.ok();
    for file in ["short", "dump", "empty", "other.tgz"] {
        app.cli(&restore(file)).await.fails(2, "it is damaged, cut short, or not");
    }
    app.cli(&restore("b")).await.ok();
    let rows = "SELECT row::text FROM (SELECT jobs::text FROM jobs UNION ALL SELECT attempts::text FROM attempts
        UNION ALL SELECT stages::text FROM stages UNION ALL SELECT stage_items::text FROM stage_items
        UNION ALL SELECT installation::text FROM installation UNION ALL SELECT last_value::text FROM groups_id_seq) AS found (row) ORDER BY 1";
    assert_eq!(other.column(rows).await, app.database.column(rows).await);
    assert_eq!(other.column(rows).await.len(), 7);
    app.cli(&restore("b")).await.fails(5, "there is an installation here");
}

#[tokio::test]
async fn an_executor_gives_up_on_another_installation_after_the_stated_time() {
    let mut app = TestApp::with_external_group().await;
    let (mut process, _) =
        app.start_executor(app.executor_command(&app.url, "e").args(["--keep-data-for", "1s"])).await;
    app.database.execute("UPDATE installation SET secret = 'other'").await;
    app.restart().await;
    assert_eq!(process.exit().await.code(), Some(1));
    assert!(process.stderr().contains("keeping tasks and data for 1s"));
}

#[tokio::test]
async fn the_doctor_names_each_fault() {
    let store = TestStore::in_folder();
    let app = crate::stores::app_with(&store, "idle").await;
    let _sound = app.external_executor("sound").await;
    let verdicts =
        async |code| {
            let outcome = app.cli("doctor --json").await;
            assert_eq!(outcome.code, code, "{}", outcome.stdout);
            let checks: Value = serde_json::from_str(&outcome.stdout).unwrap();
            // The tests' Postgres has fsync off.
            let found = checks["items"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| it["verdict"] != "ok" && it["subject"] != "database");
            Vec::from_iter(found.map(|it| {
                format!("{} {}: {}", text(&it["verdict"]), text(&it["subject"]), text(&it["detail"]))
            }))
        };
    assert_eq!(verdicts(0).await, [""; 0]);
    assert_eq!(store.contents().await, [""; 0]);

    app.put("/groups/bad", json!({ "launcher": { "kind": "local", "command": ["/no/such"] } }))
        .await
        .expect(201);
    app.put("/groups/pods", json!({ "launcher": { "kind": "kubernetes", "image": "i" } })).await.expect(201);
    Scripted::register_as(&app, json!({ "group": "bad", "name": "deaf", "slots": 1, "data_url": format!("http://{}", free_address()) })).await;
    store.set(Weather::Cut);
    app.set_clock_back("1min").await;
    let found = verdicts(1).await.join("\n");
    for fault in [
        "warning clock: the server's is",
        "failed group bad: it cannot launch: there is no program /no/such",
        "failed group pods: it cannot launch",
        "failed store ",
        "failed executor deaf of bad: the server cannot reach it",
    ] {
        assert!(found.contains(fault), "{fault} in {found}");
    }
    assert!(Browser::of_admin(&app).await.page("/checks").await.one("#checks").contains("/no/such"));
    app.database.set_reachable(false).await;
    app.cli("doctor").await.fails(6, "The server answers, but cannot work");
}
