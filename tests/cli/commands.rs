use crate::harness::*;

/// The cells of the row of a table that starts with `first`.
fn row(table: &str, first: &str) -> Vec<String> {
    let line = table
        .lines()
        .find(|line| line.trim_start().starts_with(first))
        .unwrap_or_else(|| panic!("no {first} in {table}"));
    line.split("  ").map(str::trim).filter(|cell| !cell.is_empty()).map(String::from).collect()
}

#[tokio::test]
async fn a_group_is_changed_looked_at_and_deleted() {
    let app = TestApp::with_group(local_group(json!({ "enabled": false }))).await;
    app.cli("group set g executor_parallelism=2 data.result_ttl=1h launcher.env.N=1").await.ok();
    app.cli("group set g data.on_idle=hold --dry-run").await.ok();
    let settings = app.cli("group get g").await.ok();
    assert_eq!(row(&settings, "data.result_ttl"), ["data.result_ttl", "1h"]);
    assert_eq!(row(&settings, "data.on_idle"), ["data.on_idle", "hand_off", "(default)"]);
    assert_eq!(app.cli("group get g --json").await.json(), app.read("/groups/g").await);

    app.cli("group pause g").await.ok();
    assert_eq!(row(&app.cli("group list").await.ok(), "g"), ["g", "local", "off", "0", "4", "2", "yes"]);
    app.cli("group resume g").await.ok();
    assert_eq!(
        each(app.cli("group launch g -n 2 --json").await.json()["items"].take(), "slots"),
        json!([2, 2])
    );
    app.settles_at(2).await;
    assert_eq!(
        row(&app.cli("group status g").await.ok(), "Slots")[1],
        "4 active, 0 booting, 0 draining; 0 busy"
    );
    assert!(app.cli("group history g --range 5min").await.ok().starts_with("AT "));

    app.cli("group delete g").await.fails(5, "Add --force");
    app.cli("group delete g --force").await.ok();
    app.cli("group status g").await.fails(3, "`slackwater group list` shows");
    assert_eq!(
        row(&app.cli("events --kind group_deleted").await.ok(), "20")[1..4],
        ["g", "group_deleted", "admin"]
    );
}

#[tokio::test]
async fn demand_is_reported_shown_and_withdrawn() {
    let app = TestApp::with_external_group().await;
    app.cli("group demand g 2 --ttl 1h").await.ok();
    assert_eq!(row(&app.cli("group status g").await.ok(), "Demand")[1], "2 slots");
    app.pass("2h").await;
    assert_eq!(row(&app.cli("group status g").await.ok(), "Demand")[1], "2 slots (stale)");
    app.cli("group demand g --withdraw").await.ok();
    assert_eq!(app.read("/groups/g/status").await["demand"], Value::Null);
}

#[tokio::test]
async fn executors_go_by_name_and_a_drain_can_be_waited_for() {
    let app = TestApp::with_external_group().await;
    let _processes = [app.external_executor("one").await, app.external_executor("two").await];
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("echo kept") })).await;
    gate.arrivals(1).await;

    assert_eq!(row(&app.cli("executor drain one --dry-run").await.ok(), "one")[..3], ["one", "g", "1"]);
    app.cli("executor drain one").await.ok();
    assert_eq!(row(&app.cli("executor undrain one").await.ok(), "State")[1], "active");
    gate.open();
    app.cli("executor drain one --wait").await.ok();
    assert_eq!(app.result(&job).await, "kept\n");

    assert_eq!(each(app.cli("executor list --json").await.json()["items"].take(), "name"), json!(["two"]));
    assert_eq!(
        each(app.cli("executor list --state gone --json").await.json()["items"].take(), "name"),
        json!(["one"])
    );
    app.cli("executor get one").await.fails(3, "No executor is named one");
    assert_eq!(app.cli("executor stop two --json").await.json()["gone_reason"], "stopped");
}

#[tokio::test]
async fn a_job_is_followed_mended_read_and_released() {
    let app = TestApp::with_executors(1, 2).await;
    let (command, cwd) = (json!(["cat", "{item}"]), app.path(""));
    let stages = json!([{ "name": "first", "command": ["true"], "output": false },
        { "name": "s", "command": command, "items": ["a", "b"], "cwd": cwd, "max_attempts": 1 }]);
    app.write(
        "job.json",
        json!({ "name": "\u{1b}[2J", "on_failure": "continue", "stages": stages }).to_string(),
    );
    app.write("a", "A\n");
    let submitted = app.cli("job submit job.json --group g --wait --idempotency-key k").await;
    submitted.fails(1, "slackwater job log");
    let job = submitted.stdout.trim();
    assert_eq!(app.cli("job submit job.json -g g --idempotency-key k").await.ok(), job);

    let listed = row(&app.cli("job list").await.ok(), job);
    assert_eq!([&listed[2..5], &listed[7..]].concat(), ["failed", "2/3", "1", "\\u{1b}[2J"]);
    assert_eq!(
        row(&app.cli(&format!("job tasks {job} --state failed")).await.ok(), "s ")[5..],
        ["b", "-", "exited with code 1"]
    );
    for task in ["", "1 --stage s"] {
        assert!(app.cli(&format!("job log {job} {task}")).await.ok().contains("b: No such file"));
    }
    assert_eq!(app.cli(&format!("job log {job} 0 --stage s --json")).await.json()["log"], "");
    app.cli(&format!("job log {job} 2")).await.fails(3, "no such task");
    app.cli(&format!("job result {job}")).await.fails(5, "no whole result");

    app.write("b", "B\n");
    app.cli(&format!("job retry {job}")).await.ok();
    let watched = app.cli(&format!("job get {job} --watch --json")).await.ok();
    assert_eq!(serde_json::from_str::<Value>(watched.lines().last().unwrap()).unwrap()["state"], "succeeded");
    app.sh(&format!("slackwater job result {job} --release > /dev/full")).await.fails(1, "No space left");
    assert_eq!(app.cli(&format!("job result {job} --release")).await.ok(), "A\nB");
    app.cli(&format!("job result {job}")).await.fails(3, "is gone (requested)");
}

#[tokio::test]
async fn a_job_is_found_by_name_copied_and_read_stage_by_stage() {
    let app = TestApp::with_executors(1, 2).await;
    let stage = |name| json!({ "name": name, "command": ["echo", name, "{item}"], "items": ["é", "100%"] });
    let job = app.submit(json!({ "name": "Tide 100%", "stages": [stage("ebb"), stage("flood")] })).await;
    app.submit(json!({ "name": "Tide 1000", "stages": [stage("ebb")] })).await;
    let job = job.replace("/jobs/", "");
    assert_eq!(
        each(app.cli("job list --name 'E 100%' --json").await.json()["items"].take(), "id"),
        json!([job])
    );

    let changed = format!("slackwater job spec {job} | sed s/é/è/g | slackwater job submit - --wait");
    let copy = app.sh(&changed).await.ok();
    let last = app.cli(&format!("job result {copy}")).await;
    last.fails(0, "stage ebb has a result too, which `--stage ebb` writes");
    assert_eq!(last.ok(), "flood è\nflood 100%");
    assert_eq!(app.cli(&format!("job result {copy} --stage ebb")).await.ok(), "ebb è\nebb 100%");
    app.cli(&format!("job result {copy} --stage neap")).await.fails(3, "has no stage neap");
}

#[tokio::test]
async fn a_dataset_is_read_held_and_released() {
    let app = TestApp::with_executors(1, 2).await;
    let job = app.submit_stage(json!({ "command": ["echo", "{index}"], "count": 3 })).await;
    let id = app.ends(&job, "succeeded").await["stages"][0]["dataset"].take();
    let dataset =
        async |command: &str, rest: &str| app.cli(&format!("dataset {command} {} {rest}", text(&id))).await;

    assert_eq!(
        (dataset("read", "").await.ok(), dataset("read", "1").await.ok()),
        ("0\n1\n2".into(), "1".into())
    );
    assert!(dataset("partitions", "--limit 2").await.ok().ends_with("There are more; --limit 0 lists all."));
    assert_eq!(dataset("keep", "--ttl never --json").await.json()["expires_at"], Value::Null);
    dataset("release", "1 --wait").await.ok();
    dataset("read", "").await.fails(3, "Partition 1 of dataset");

    let hold = dataset("hold", "--ttl 1min").await.ok();
    assert_eq!(dataset("hold", &format!("--ttl 3h --renew {hold}")).await.ok(), hold);
    assert_eq!(row(&dataset("holds", "").await.ok(), &hold)[1..], ["admin", "hold", "in 3 h"]);
    dataset("release", "").await.fails(0, "it waits for a hold");
    assert_eq!(
        row(&app.cli("dataset list").await.ok(), text(&id))[2..4],
        ["complete, release pending", "2/3"]
    );
    dataset("unhold", &hold).await.ok();
    assert!(dataset("get", "--watch").await.ok().contains("released"));
}

#[tokio::test]
async fn each_kind_of_failure_has_its_exit_code_and_a_next_step() {
    let app = TestApp::with_external_group().await;
    let token = app.cli("token create watcher --role viewer").await.ok();
    app.cli(&format!("group pause g --token {token}")).await.fails(4, "");
    let id = row(&app.cli("token list").await.ok(), "0").remove(0);
    app.cli(&format!("token revoke {id}")).await.ok();
    app.cli(&format!("group list --token {token}")).await.fails(4, "Set SLACKWATER_TOKEN");
    app.cli("group list --token '' --data-dir nowhere").await.fails(4, "give the --data-dir that");
    let without_server = format!("group list --token '' --data-dir nowhere --url http://{}", free_address());
    app.cli(&without_server).await.fails(4, "start a server");
    app.cli("job get").await.fails(2, "Usage: slackwater job get [OPTIONS] <JOB>\n");
    app.cli("group set g zone=a").await.fails(2, "is not a known field; those here are");
    app.cli(&format!("group list --url http://{}", free_address())).await.fails(6, "slackwater serve");
    app.cli("group list --url localhost:7420").await.fails(2, "write it like http://");
    app.cli("group set g pased=true").await.fails(2, "the nearest is `paused`");
    app.cli("job list -g nope").await.fails(0, "there is no group nope");
    app.cli("job get 019b").await.fails(3, "No job is named 019b");
    app.cli("group launch g").await.fails(5, "external");
}

#[tokio::test]
async fn watching_events_prints_each_new_one_once() {
    let app = TestApp::with_external_group().await;
    let mut watch = Process::spawn(&mut app.script("exec slackwater events --watch"));
    watch.says("group_created").await;
    app.delete("/groups/g").await.expect(204);
    watch.says("group_deleted").await;
    assert_eq!(watch.stdout().lines().count(), 2);
}

#[test]
fn every_command_has_examples_and_the_shell_completes_them() {
    let output =
        |arguments: &[&str]| String::from_utf8(slackwater(arguments).output().unwrap().stdout).unwrap();
    let help = output(&["--help"]);
    let commands = help.split_once("Commands:\n").unwrap().1.split_once("  help").unwrap().0;
    let commands: Vec<_> = commands
        .lines()
        .filter(|line| !line.starts_with("   "))
        .filter_map(|line| line.split_whitespace().next())
        .collect();
    assert!(commands.len() > 9);
    for command in commands {
        assert!(output(&[command, "--help"]).contains("Examples:\n"), "{command}");
    }
    let complete =
        "COMP_WORDS=(slackwater job res) COMP_CWORD=2; _slackwater slackwater res job; echo $COMPREPLY";
    let script = format!("source <('{BINARY}' completions bash); {complete}");
    assert_eq!(
        std::process::Command::new("bash").args(["-c", &script]).output().unwrap().stdout,
        b"result\n"
    );
}
