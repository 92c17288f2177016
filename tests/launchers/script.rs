//! The script launcher, with scripts that start processes here.

use std::{fs, path::Path};

use super::{contract, count_in, group_of, says, write_program};
use crate::harness::*;

/// A launcher whose executors have their homes under `root`.
pub fn of_processes(root: &Path) -> Value {
    fs::create_dir_all(root.with_extension("hooks")).unwrap();
    let run = |action| json!([repository().join("tests/launchers/processes.sh"), action]);
    json!({ "kind": "script", "start": run("start"), "stop": run("stop"), "list": run("list"), "env": { "ROOT": root, "PROGRAM": BINARY } })
}

/// A server whose scripts' executors are ended with it.
struct Site(TestApp);

impl Site {
    async fn start(allocation: Value) -> Self {
        let app = TestApp::start(&contract::FLAGS).await;
        app.put("/groups/g", group_of(of_processes(&app.path("site")), allocation)).await.expect(201);
        Self(app)
    }

    /// Has the script of `action` run this first.
    fn hook(&self, action: &str, script: &str) {
        let (draft, hook) = (self.0.path("draft"), self.0.path("site.hooks").join(action));
        fs::write(&draft, script).and_then(|()| fs::rename(draft, hook)).unwrap();
    }

    fn calls(&self, action: &str) -> usize {
        fs::read_to_string(self.0.path("site.calls"))
            .unwrap_or_default()
            .lines()
            .filter(|it| it.starts_with(action))
            .count()
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.0.server.kill();
        end_executors(&self.0.path("site"));
    }
}

#[tokio::test]
async fn scripts_keep_the_contract() {
    let mut site = Site(TestApp::start(&contract::FLAGS).await);
    let (root, program) = (site.0.path("site"), site.0.path("broken"));
    write_program(&program, contract::BREAKS);
    let mut broken = of_processes(&root);
    broken["env"]["PROGRAM"] = json!(program);
    contract::check(&mut site.0, of_processes(&root), broken, || count_in(&root)).await;
}

#[tokio::test]
async fn a_start_that_fails_or_hangs_shows_its_output_without_the_token_and_is_cleared_away() {
    let site @ Site(app) = &Site::start(json!({ "enabled": false })).await;
    site.hook(
        "start",
        r#"mkdir -p "$home"; echo "$order" | grep -o 'TOKEN[^,]*' >&2; echo over quota >&2; exit 7"#,
    );
    app.launch(1).await;
    assert_eq!(
        launch_error(app, "").await,
        r#"the script `start` exited with code 7: TOKEN":"…" / over quota"#
    );
    app.settles_at(0).await;

    let gate = Gate::new(app, "gate");
    site.hook(
        "start",
        &format!("echo logging in >&2; sh -c \"{}\"", gate.script("true").replace('$', "\\$")),
    );
    app.patch("/groups/g", json!({ "launcher": { "timeout": "3s" } })).await.expect(200);
    app.launch(1).await;
    assert_eq!(launch_error(app, "").await, "the script `start` did not finish within 3s: logging in");
    app.settles_at(0).await;
    let child = gate.arrivals(1).await[0];
    until("what it had started has ended", async || !is_alive(child)).await;
    assert_eq!(count_in(&app.path("site")), 0);
}

#[tokio::test]
async fn a_list_that_fails_proves_nothing_and_one_that_works_is_the_truth() {
    let site @ Site(app) = &Site::start(json!({ "min_parallelism": 2 })).await;
    let executors = app.settles_at(2).await;
    for broken in ["", "echo '[]'; exit 1", "echo 'Welcome!'", "exit 0"] {
        site.hook("list", broken);
        let calls = site.calls("list");
        until("it has been asked a few times", async || site.calls("list") > calls + 4).await;
        assert_eq!(app.settles_at(2).await, executors);
    }
    assert!(
        app.read("/checks").await.to_string().contains("cannot launch: the script `list` must print JSON")
    );

    // A launcher that is changed to another kind still clears away its own.
    site.hook("list", "echo '[]'; exit");
    site.hook("stop", "echo locked >&2; exit 1");
    app.patch("/groups/g", json!({ "launcher": { "kind": "external" }, "dynamic_allocation": null }))
        .await
        .expect(200);
    let explanation = says(app, &executors[0], "the script `stop` exited with code 1: locked").await;
    assert!(
        explanation.starts_with("Removed because it is no longer listed by the script `list`."),
        "{explanation}"
    );
    site.hook("stop", "");
    app.settles_at(0).await;
    assert_eq!(count_in(&app.path("site")), 0);
}

#[tokio::test]
async fn a_pending_machine_has_no_boot_timeout_and_is_stopped_once_it_is_not_needed() {
    let site @ Site(app) = &Site::start(json!({})).await;
    site.hook("start", r#"mkdir -p "$home"; exit"#);
    let pending = r#"ls "$ROOT" | sed 's/.*/{"executor": "&", "state": "pending", "detail": "no capacity"}/' | paste -s -d , - | sed 's/.*/[&]/'; exit"#;
    site.hook("list", pending);
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    says(
        app,
        "/groups/g/status",
        "waiting for 1 executor to start. An executor waits to start: no capacity.",
    )
    .await;
    app.pass("5h").await;
    let status = app.read("/groups/g/status").await;
    assert_eq!((&status["pending_slots"], &status["launch_error"]), (&json!(1), &Value::Null));

    app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
    app.settles_at(0).await;
    assert_eq!((site.calls("start"), count_in(&app.path("site"))), (1, 0));
    assert_eq!(each(app.list("/executors").await, "gone_reason"), json!(["idle"]));
}

#[tokio::test]
async fn scripts_saved_on_windows_are_named_and_leave_no_executor_stopping() {
    let app = TestApp::start(&[]).await;
    let script = app.path("fleet");
    write_program(&script, "");
    succeed(std::process::Command::new("sed").args(["-i", "s/$/\r/"]).arg(&script), "");
    let launcher = json!({ "kind": "script", "start": [script], "stop": [script], "list": [script] });
    app.put("/groups/g", json!({ "launcher": launcher })).await.expect(201);
    app.launch(1).await;
    launch_error(&app, "fleet, or its #! line is wrong or ends as lines do on Windows").await;
    app.settles_at(0).await;
}

#[tokio::test]
async fn a_wait_for_earlier_starts_is_no_part_of_a_boot() {
    let site @ Site(app) = &Site::start(json!({ "enabled": false, "max_parallelism": 9 })).await;
    let gate = Gate::new(app, "gate");
    site.hook("start", &gate.script("true"));
    app.launch(9).await;
    until("one waits for its turn", async || app.read("/groups/g/status").await["pending_slots"] == 1).await;
    assert_eq!(gate.arrivals(8).await.len(), 8);
    app.pass("3min").await;
    gate.open();
    app.settles_at(1).await;
}

#[tokio::test]
async fn the_server_says_which_launchers_it_allows_and_only_an_admin_sees_their_commands() {
    let slurm = json!({ "kind": "slurm", "time": "1h", "setup": "export KEY=secret", "options": ["--comment=secret"] });
    let script = json!({ "kind": "script", "start": ["true", "secret"], "stop": ["true", "secret"], "list": ["echo", "[]"], "env": { "A": "secret" } });
    let barring = TestApp::start(&["--launchers", "local,external"]).await;
    for launcher in [&slurm, &script] {
        assert_eq!(
            barring.put("/groups/g", json!({ "launcher": launcher })).await.invalid_fields(),
            json!(["launcher.kind"])
        );
    }

    // With a URL, so that it opens no port of its own, and with no Slurm to find.
    let app =
        TestApp::start_with(&["--executor-url", "http://127.0.0.1:9"], vec![("PATH", "/nowhere".to_owned())])
            .await;
    app.put("/groups/g", json!({ "launcher": script, "pools": { "p": { "launcher": slurm } } }))
        .await
        .expect(201);
    app.patch("/groups/g", json!({ "launcher": { "start": ["false", "secret"] } })).await.expect(200);
    let token = app.post("/tokens", json!({ "name": "v", "role": "viewer" })).await.expect(201);
    for path in ["/groups/g", "/groups", "/events"] {
        assert!(
            !app.with_token(text(&token["token"])).read(path).await.to_string().contains("secret"),
            "{path}"
        );
    }
    app.post("/groups/g/launch", json!({ "count": 17, "pool": "p" }))
        .await
        .expect_problem(409, "over_maximum");
    app.post("/groups/g/launch", json!({ "count": 1, "pool": "p" })).await.expect(202);
    launch_error(&app, "in pool p: cannot run sbatch: No such file").await;
    app.settles_at(0).await;
}
