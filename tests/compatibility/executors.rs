//! Released executors and today's side by side, under a server of either version.

use std::{fs, path::Path};

use nix::sys::signal::Signal;

use super::{
    installation::Installation,
    release::{Release, todays_binary},
};
use crate::harness::*;

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn a_released_executor_works_for_todays_server_beside_one_of_today() {
    for release in Release::all() {
        let site = Installation::start(todays_binary()).await;
        work_with(&site, &release.binary(), todays_binary()).await;
        site.assert_sound().await;
    }
}

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn todays_executor_works_for_a_released_server_beside_a_released_one() {
    for release in Release::all() {
        work_with(&Installation::start(&release.binary()).await, todays_binary(), &release.binary()).await;
    }
}

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn an_executor_of_the_first_release_is_given_only_what_it_understands() {
    let site = Installation::start(todays_binary()).await;
    site.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let old = Executor::start(&site, &Release::all().remove(0).binary(), "old").await;
    let stage = |name: &str, script: &str, mut rest: Value| {
        (rest["name"], rest["command"]) = (json!(name), json!(["sh", "-c", script]));
        rest
    };
    let shaped = stage("shaped", "true", json!({ "count": 4, "resources": { "slots": 1 } }));
    let refused = site.post("/jobs", json!({ "group": "g", "stages": [shaped] })).await;
    assert!(refused.status == 422 && refused.text().contains("needs the capability `resources`"));

    let new = Executor::start(&site, todays_binary(), "new").await;
    let reads = |stage: &str, mode: &str| json!({ "inputs": [{ "stage": stage, "mode": mode }] });
    let stages = [
        shaped,
        stage("files", "echo x > $SLACKWATER_OUTPUTS/x", json!({ "count": 4 })),
        stage("of-files", "cat $SLACKWATER_INPUTS/*/x", reads("files", "each")),
        stage("split", "seq 9", json!({ "count": 4, "parts": 4, "partition_by": 1 })),
        stage("gather", "cat", reads("split", "part")),
        stage("plain", "echo x", json!({ "count": 4 })),
        stage("piped", "cat", reads("plain", "each")),
    ];
    let job = site.submit(json!({ "stages": stages })).await;
    site.ends(&job, "succeeded").await;
    let tasks = site.list(&format!("{job}/tasks")).await;
    let on_old = tasks.iter().filter(|task| old.path.ends_with(text(&task["attempts"][0]["executor"])));
    let on_old = Vec::from_iter(on_old.map(|task| text(&task["stage"])));
    assert!(
        !on_old.is_empty() && on_old.iter().all(|stage| ["plain", "piped"].contains(stage)),
        "{on_old:?}"
    );

    // It can hold parts without knowing of them, and they are then read by ranges.
    let split = site.submit_stage(stages[3].clone()).await;
    let dataset = site.ends(&split, "succeeded").await["stages"][0]["dataset"].take();
    new.leave(&site).await;
    let _last = Executor::start(&site, todays_binary(), "last").await;
    let gather = site
        .submit_stage(stage("s", "cat", json!({ "inputs": [{ "dataset": dataset, "mode": "part" }] })))
        .await;
    let (gathered, expected) =
        (site.result(&gather).await, site.get(&format!("{job}/result?stage=gather")).await);
    assert_eq!((gathered.lines().count(), &*gathered), (36, expected.text()));
}

/// `guest` is of another version than the server, and `native` of the same.
async fn work_with(site: &Installation, guest: &Path, native: &Path) {
    site.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let first = Executor::start(site, guest, "first").await;
    end_tasks_in_every_way(site).await;

    let peer = Executor::start(site, native, "peer").await;
    share_short_tasks(site).await;
    let (job, expected) = exchange_inputs(site).await;
    first.leave(site).await;
    assert!(site.result(&job).await == expected, "after a hand-off from the guest");
    let _last = Executor::start(site, guest, "last").await;
    peer.leave(site).await;
    assert!(site.result(&job).await == expected, "after a hand-off to the guest");
    assert_eq!(site.outcomes(&job).await, json!(vec![["succeeded"]; 4]));

    launch(site, guest).await;
    site.delete(&format!("{job}/data")).await.expect(202);
    site.has_no_partition_left().await;
}

struct Executor {
    process: Process,
    path: String,
}

impl Executor {
    async fn start(site: &Installation, binary: &Path, name: &str) -> Self {
        let arguments = ["executor", "start", "--group", "g", "--slots", "1", "--name", name, "--work-dir"];
        let process = Process::spawn(site.command(binary, &arguments).arg(site.path(name)));
        let listed = async || site.list("/executors").await.into_iter().find(|it| it["name"] == name);
        Self {
            process,
            path: format!("/executors/{}", text(&eventually("it registers", listed).await["id"])),
        }
    }

    async fn leave(mut self, site: &Installation) {
        assert_ne!(site.read(&self.path).await["partitions"], 0);
        self.process.signal(Signal::SIGTERM);
        assert_eq!(site.reaches(&self.path, "gone").await["gone_reason"], "drained");
        assert!(self.process.exit().await.success());
    }
}

async fn end_tasks_in_every_way(site: &Installation) {
    let script = r#"echo "$SLACKWATER_INDEX $SLACKWATER_ITEM $1 $TIDE $(cat here)" >&2; exit 3"#;
    fs::write(site.path("here"), "here").unwrap();
    let stage = json!({
        "command": ["sh", "-c", script, "sh", "{stem}"], "items": ["a.txt"], "env": { "TIDE": "ebb" },
        "cwd": site.path(""), "max_attempts": 1,
    });
    let failed = site.submit_stage(stage).await;
    site.ends(&failed, "failed").await;
    let log = format!("/attempts/{}/log", text(&site.attempts(&failed).await[0]["id"]));
    assert_eq!(site.get(&log).await.text(), "0 a.txt a ebb here\n");

    let missing = site.submit_stage(json!({ "command": ["no-such-program"], "max_attempts": 1 })).await;
    assert!(text(&site.ends(&missing, "failed").await["error"]).contains("no-such-program"));

    let slow = site
        .submit_stage(json!({ "command": ["sleep", "600"], "timeout": "100ms", "max_attempts": 1 }))
        .await;
    site.ends(&slow, "failed").await;
    assert_eq!(site.outcomes(&slow).await, json!([["timed_out"]]));

    let cancelled =
        site.submit(json!({ "stages": [site.stage("s", 1, "echo $$ >>pid; exec sleep 600")] })).await;
    let pid = eventually("it runs", async || site.lines("pid").pop()?.parse().ok()).await;
    site.post(&format!("{cancelled}/cancel"), json!({})).await.expect(200);
    until("it is ended", async || !is_alive(pid)).await;
}

/// Today's server sends tasks ahead to today's executor alone, and only from that reads many results at once.
async fn share_short_tasks(site: &Installation) {
    let job = site.submit_stage(json!({ "command": ["echo", "{index}"], "count": 400 })).await;
    assert!(site.result(&job).await == String::from_iter((0..400).map(|index| format!("{index}\n"))));
    assert!(site.outcomes(&job).await == json!(vec![["succeeded"]; 400]));
    assert!(site.list("/executors").await.iter().all(|executor| executor["partitions"] != 0));
    site.delete(&format!("{job}/data")).await.expect(202);
}

/// The two tasks of each stage wait for each other, so each executor reads a partition of the other's.
async fn exchange_inputs(site: &Installation) -> (String, String) {
    let stage = |name: &str, then: &str| {
        site.stage(
            name,
            2,
            &format!("echo >>{name}; until [ $(wc -l <{name}) -ge 2 ]; do sleep 0.05; done; {then}"),
        )
    };
    let (make, mut copy) = (stage("make", "seq $SLACKWATER_INDEX 50000"), stage("copy", "cat"));
    copy["inputs"] = json!([{ "stage": "make", "mode": "all" }]);
    let job = site.submit(json!({ "result_ttl": "never", "stages": [make, copy] })).await;
    let numbers = String::from_iter((0..=50_000).chain(1..=50_000).map(|number| format!("{number}\n")));
    assert!(site.result(&job).await == numbers.repeat(2));
    (job, numbers.repeat(2))
}

/// As when a group's image is of another version than the server.
async fn launch(site: &Installation, binary: &Path) {
    let mut spec = local_group(json!({ "max_parallelism": 1 }));
    spec["launcher"]["command"] = json!([binary, "executor", "start"]);
    site.put("/groups/launched", spec).await.expect(201);
    let job =
        site.submit(json!({ "group": "launched", "stages": [site.stage("s", 1, "echo launched")] })).await;
    assert_eq!(site.result(&job).await, "launched\n");
    site.delete(&format!("{job}/data")).await.expect(202);
    let executor = site.list("/executors?group=launched").await.remove(0);
    assert_eq!(
        site.reaches(&format!("/executors/{}", text(&executor["id"])), "gone").await["gone_reason"],
        "idle"
    );
}

#[tokio::test]
#[ignore = "needs scripts/build-releases and tests/s3-server.sh install"]
async fn a_released_executor_stores_and_reads_through_the_server() {
    for release in Release::all() {
        let store = TestStore::on_s3().await;
        let app = crate::stores::app_with(&store, "idle").await;
        let launcher = json!({ "command": [release.binary(), "executor", "start"] });
        app.patch("/groups/g", json!({ "launcher": launcher })).await.expect(200);
        let (job, right) = crate::stores::count_to(&app, &[2, 0, 2_500_000, 3]).await;
        app.ends(&job, "succeeded").await;
        app.settles_at(0).await;

        let later = crate::stores::echo(&app, &app.dataset_of(&job, 0).await).await;
        assert!(app.result(&later).await == right);
        assert_eq!(app.outcomes(&later).await, json!(vec![["succeeded"]; 4]));
    }
}
