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
