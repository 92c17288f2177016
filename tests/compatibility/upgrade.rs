//! Today's server on the data directory of a release that was stopped in the middle of its work.

mod reporter;

use std::fs;

use nix::sys::signal::Signal;
use reporter::Reporter;
use reqwest::Method;

use super::{
    document::{elements, members},
    installation::Installation,
    release::{Release, todays_binary},
};
use crate::harness::*;

#[test]
#[ignore = "needs scripts/build-releases"]
fn released_migrations_are_unchanged() {
    for release in Release::all() {
        let migrations = files_under(&release.file("source/migrations"));
        assert!(!migrations.is_empty());
        for released in migrations {
            let todays = repository().join("migrations").join(released.file_name().unwrap());
            let is_same = fs::read(&todays).ok() == Some(fs::read(&released).unwrap());
            assert!(is_same, "{} is not what {release} had; add a new migration instead", todays.display());
        }
    }
}

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn the_work_of_a_release_that_was_shut_down_ends_under_todays_server() {
    upgrade_each_release(Signal::SIGTERM).await;
}

#[tokio::test]
#[ignore = "needs scripts/build-releases"]
async fn the_work_of_a_release_that_was_killed_ends_under_todays_server() {
    upgrade_each_release(Signal::SIGKILL).await;
}

async fn upgrade_each_release(signal: Signal) {
    for release in Release::all() {
        let mut site = Installation::start(&release.binary()).await;
        launch(&site, "g", 2).await;
        let tokens = Tokens::leave(&site).await;
        let finished = Finished::leave(&site).await;
        let failed = Failed::leave(&site).await;
        let reported = Reported::leave(&site).await;
        let stranded = Stranded::leave(&site).await;
        let running = Running::leave(&site).await;

        let mut before = Vec::new();
        let (done, broken, dataset) = (&finished.job, &failed.job, &finished.dataset);
        let at_rest = format!(
            "/groups /tokens /datasets/shuffle /datasets/shuffle/partitions {done} {done}/tasks {broken} {broken}/tasks \
             {dataset} {dataset}/holds /events?kind=job_failed"
        );
        for path in at_rest.split(' ') {
            before.push((path, site.read(path).await));
        }
        site.replace(signal, todays_binary()).await;
        for (path, before) in before {
            assert_kept(path, &before, &site.read(path).await);
        }

        tokens.take_up().await;
        running.take_up(&site).await;
        stranded.take_up(&site).await;
        finished.take_up(&site).await;
        failed.take_up(&site).await;
        reported.take_up(&site).await;

        for job in site.list("/jobs").await {
            site.delete(&format!("/jobs/{}/data", text(&job["id"]))).await.expect(202);
        }
        site.has_no_partition_left().await;
        site.assert_sound().await;
        for group in ["g", "lone"] {
            site.delete(&format!("/groups/{group}?force=true")).await.expect(204);
        }
        let homes = site.path("data/executors");
        let is_clean = || processes_mentioning(&homes).is_empty() && files_under(&homes).is_empty();
        until("every executor has left", async || is_clean()).await;
    }
}

/// An answer may gain fields. A deadline moves on by the time without a server.
fn assert_kept(at: &str, before: &Value, after: &Value) {
    match before {
        Value::Object(_) => {
            members(before)
                .for_each(|(name, field)| assert_kept(&format!("{at}.{name}"), field, &after[name]));
        }
        Value::Array(items) if items.len() == elements(after).len() => {
            items.iter().zip(elements(after)).for_each(|(item, after)| assert_kept(at, item, after));
        }
        Value::String(_) if at.ends_with(".expires_at") => assert!(after.is_string(), "{at}"),
        _ => assert_eq!(after, before, "{at} has changed"),
    }
}

/// Adds local executors of one slot to a group that does not scale. Returns their paths.
async fn launch(site: &Installation, group: &str, count: usize) -> Vec<String> {
    let spec =
        json!({ "launcher": { "kind": "local", "env": { "TIDE": "ebb" } }, "data": { "result_ttl": "1d" } });
    assert!(site.put(&format!("/groups/{group}"), spec).await.status < 300);
    let mut launched =
        site.post(&format!("/groups/{group}/launch"), json!({ "count": count })).await.expect(202);
    let paths = Vec::from_iter(
        elements(&launched["items"].take()).iter().map(|it| format!("/executors/{}", text(&it["id"]))),
    );
    for path in &paths {
        site.reaches(path, "active").await;
    }
    paths
}

/// A token that works, and one that was revoked.
struct Tokens([Api; 2]);

impl Tokens {
    async fn leave(site: &Installation) -> Self {
        let create = async |name| {
            site.post("/tokens", json!({ "name": name, "role": "client", "groups": ["g"] })).await.expect(201)
        };
        let (kept, revoked) = (create("kept").await, create("revoked").await);
        site.delete(&format!("/tokens/{}", text(&revoked["id"]))).await.expect(204);
        Self([kept, revoked].map(|token| site.with_token(text(&token["token"]))))
    }

    async fn take_up(self) {
        let [kept, revoked] = self.0;
        assert_eq!(each(kept.list("/groups").await, "name"), json!(["g"]));
        kept.get("/tokens").await.expect(403);
        revoked.get("/groups").await.expect(401);
    }
}

/// A job with an idempotency key. One partition of its result is released, and the rest waits for a hold.
struct Finished {
    job: String,
    dataset: String,
    hold: String,
}

impl Finished {
    async fn submit(site: &Installation, items: &[&str]) -> Reply {
        let stage = json!({
            "name": "s", "command": ["echo", "{index}", "{stem}"], "items": items, "env": { "B": "2", "A": "1" },
            "timeout": "1h", "max_attempts": 2, "payload": { "z": [1.5, null], "a": "é" },
        });
        let job =
            json!({ "group": "g", "name": "finished", "priority": 3, "max_running": 2, "stages": [stage] });
        Reply::to(site.request(Method::POST, "/jobs").header("idempotency-key", "key").json(&job)).await
    }

    async fn leave(site: &Installation) -> Self {
        let job = format!("/jobs/{}", text(&Self::submit(site, &["a.txt", "b.txt"]).await.expect(201)["id"]));
        assert_eq!(site.result(&job).await, "0 a\n1 b\n");
        let dataset = site.dataset_of(&job, 0).await;
        site.delete(&format!("{dataset}/partitions/0?wait=1min")).await.expect(200);
        let holds = format!("{dataset}/holds");
        until("the read's own hold has ended", async || site.list(&holds).await.is_empty()).await;
        let hold =
            format!("{holds}/{}", text(&site.post(&holds, json!({ "ttl": "1h" })).await.expect(201)["id"]));
        assert_eq!(site.delete(&dataset).await.expect(202)["release_pending"], true);
        Self { job, dataset, hold }
    }

    async fn take_up(&self, site: &Installation) {
        let again = Self::submit(site, &["a.txt", "b.txt"]).await.expect(201);
        assert_eq!(format!("/jobs/{}", text(&again["id"])), self.job, "the idempotency key holds");
        assert_eq!(Self::submit(site, &["other.txt"]).await.status / 100, 4);

        site.get(&format!("{}/partitions/0", self.dataset)).await.expect(410);
        assert_eq!(site.get(&format!("{}/partitions/1", self.dataset)).await.text(), "1 b\n");
        site.put(&self.hold, json!({ "ttl": "2h" })).await.expect(200);
        site.delete(&self.hold).await.expect(204);
        assert_eq!(site.reaches(&self.dataset, "released").await["release_reason"], "requested");
    }
}

/// A job of which one task has failed.
struct Failed {
    job: String,
}

impl Failed {
    async fn leave(site: &Installation) -> Self {
        let script =
            "[ $SLACKWATER_INDEX = 0 ] || [ -e mended ] || { echo broken >&2; exit 3; }; echo task {index}";
        let mut stage = site.stage("s", 2, script);
        stage["max_attempts"] = json!(1);
        let job = site.submit(json!({ "on_failure": "continue", "stages": [stage] })).await;
        site.ends(&job, "failed").await;
        Self { job }
    }

    async fn take_up(&self, site: &Installation) {
        let task = site.list(&format!("{}/tasks?state=failed", self.job)).await.remove(0);
        assert_eq!(
            site.get(&format!("/attempts/{}/log", text(&task["attempts"][0]["id"]))).await.text(),
            "broken\n"
        );
        fs::write(site.path("mended"), "").unwrap();
        site.post(&format!("{}/retry", self.job), json!({})).await.expect(200);
        assert_eq!(site.result(&self.job).await, "task 0\ntask 1\n");
        assert_eq!(site.outcomes(&self.job).await, json!([["succeeded"], ["failed", "succeeded"]]));
    }
}

/// A reported dataset, of which one partition is released.
struct Reported(Reporter);

impl Reported {
    async fn leave(site: &Installation) -> Self {
        site.put("/groups/own", json!({ "launcher": { "kind": "external" } })).await.expect(201);
        let reporter = Reporter::start(site, "own", "shuffle", 3).await;
        until("it is reported", async || site.get("/datasets/shuffle").await.status == 200).await;
        site.delete("/datasets/shuffle/partitions/1?wait=1min").await.expect(200);
        Self(reporter)
    }

    async fn take_up(self, site: &Installation) {
        assert_eq!(self.0.held(), [0, 2]);
        site.get("/datasets/shuffle/partitions/1").await.expect(410);
        assert_eq!(site.get("/datasets/shuffle/partitions/2").await.text(), "reported 2\n");
        site.delete("/datasets/shuffle?wait=1min").await.expect(200);
        assert_eq!(self.0.held(), [0; 0]);
    }
}

/// A drain that waits for a peer to take its result, and a job that waits for a slot.
struct Stranded {
    executor: String,
    held: String,
    queued: String,
}

impl Stranded {
    async fn leave(site: &Installation) -> Self {
        let executor = launch(site, "lone", 1).await.remove(0);
        let held = site.submit(json!({ "group": "lone", "stages": [site.stage("s", 2, "seq 50000")] })).await;
        site.ends(&held, "succeeded").await;
        site.post(&format!("{executor}/drain"), json!({})).await.expect(202);
        let input = json!({ "dataset": site.read(&held).await["stages"][0]["dataset"] });
        let stage = json!({ "name": "s", "command": ["wc", "-l"], "inputs": [input] });
        let queued = site.submit(json!({ "group": "lone", "stages": [stage] })).await;
        Self { executor, held, queued }
    }

    async fn take_up(self, site: &Installation) {
        assert_eq!(site.read(&self.executor).await["state"], "draining");
        launch(site, "lone", 1).await;
        assert_eq!(site.reaches(&self.executor, "gone").await["gone_reason"], "drained");
        let numbers = String::from_iter((1..=50_000).map(|number| format!("{number}\n")));
        assert!(site.result(&self.held).await == numbers.repeat(2));
        assert_eq!(site.result(&self.queued).await.trim(), "100000");
    }
}

/// A job with tasks that have succeeded, run and wait. One of those that run is on a draining executor.
struct Running {
    job: String,
    draining: String,
}

impl Running {
    async fn leave(site: &Installation) -> Self {
        let script = "echo {index} >>began; until [ {index} -lt 2 ] || [ -e go ]; do sleep 0.05; done; echo $TIDE {index}";
        let join =
            json!({ "name": "join", "command": ["tr", "a-z", "A-Z"], "inputs": [{ "stage": "make" }] });
        let job = site.submit(json!({ "stages": [site.stage("make", 6, script), join] })).await;
        until("both slots are held up", async || site.lines("began").len() == 4).await;
        let draining = format!("/executors/{}", text(&site.list("/executors?group=g").await[0]["id"]));
        site.post(&format!("{draining}/drain"), json!({})).await.expect(202);
        Self { job, draining }
    }

    async fn take_up(self, site: &Installation) {
        let draining = site.read(&self.draining).await;
        assert_eq!(json!([draining["state"], draining["running"]]), json!(["draining", 1]));
        until("each stage says what it waits for", async || {
            let job = site.read(&self.job).await;
            [0, 1].map(|stage| &job["stages"][stage]["waiting"]["reason"]) == ["slot", "input"]
        })
        .await;
        for (stage, is_intermediate) in [(0, true), (1, false)] {
            let dataset = site.dataset_of(&self.job, stage).await;
            assert_eq!(site.read(&dataset).await["is_intermediate"], is_intermediate);
        }
        fs::write(site.path("go"), "").unwrap();
        assert_eq!(site.result(&self.job).await, "EBB 0\nEBB 1\nEBB 2\nEBB 3\nEBB 4\nEBB 5\n");
        assert_eq!(site.outcomes(&self.job).await, json!(vec![["succeeded"]; 7]));
        assert_eq!(site.lines("began").len(), 6, "no task ran twice");
        assert_eq!(site.reaches(&self.draining, "gone").await["gone_reason"], "drained");
    }
}
