//! Several kinds of executor in one group.

use std::collections::BTreeSet;

use super::{reading, sh};
use crate::harness::*;

async fn executors_of(app: &TestApp, pool: Value) -> Vec<Value> {
    app.list("/executors").await.into_iter().filter(|executor| executor["pool"] == pool).collect()
}

#[tokio::test]
async fn a_gpu_pool_starts_for_its_first_task_shares_no_id_and_leaves_its_result_behind() {
    let (mut spec, mut gpu) =
        (local_group(json!({})), local_group(json!({ "max_parallelism": 8, "executor_parallelism": 4 })));
    gpu["resources"] = json!({ "gpu": 2, "memory": "4GiB" });
    spec["pools"] = json!({ "gpu": gpu });
    let app = TestApp::with_group(spec).await;
    let (decoding, inferring, taken) =
        (Gate::new(&app, "decoding"), Gate::new(&app, "inferring"), app.path("taken-"));
    // A second task with the same id could not make the folder.
    let device = format!("{}$CUDA_VISIBLE_DEVICES", taken.display());
    let script = format!(
        "set -e; mkdir {device}; {}; rmdir {device}",
        inferring.script("echo $(cat) $SLACKWATER_RESOURCE_GPU")
    );
    let mut infer = sh("infer", &script, reading("decode", "each"));
    (infer["resources"], infer["max_attempts"]) = (json!({ "gpu": 1 }), json!(1));
    let decode = sh("decode", &decoding.script("echo $SLACKWATER_INDEX"), json!({ "count": 40 }));
    let job = app.submit(json!({ "stages": [decode, infer], "result_ttl": "never" })).await;
    decoding.arrivals(4).await;
    app.pass("10s").await;
    assert_eq!(executors_of(&app, json!("gpu")).await, [Value::Null; 0]);

    decoding.open();
    inferring.arrivals(4).await;
    let status = app.read("/groups/g/status").await;
    assert_eq!(each(status["pools"].clone(), "name"), json!(["default", "gpu"]));
    assert_eq!(status["pools"][1]["slots"], json!({ "active": 8, "booting": 0, "draining": 0, "busy": 4 }));
    assert_eq!(Browser::of_admin(&app).await.page("/groups/g").await.texts("#pool-gpu td")[0], "4 of 8");
    let metrics = Reply::to(app.http.get(format!("{}/metrics", app.url)).bearer_auth(ADMIN_TOKEN)).await;
    assert!(metrics.text().contains(r#"slackwater_pool_slots{group="g",pool="gpu",state="active"} 8"#));

    inferring.open();
    app.ends(&job, "succeeded").await;
    until("the pool is at zero", async || {
        executors_of(&app, json!("gpu")).await.iter().all(|it| it["state"] == "gone")
    })
    .await;
    let in_pool = executors_of(&app, json!("gpu")).await;
    let result = app.result(&job).await;
    let (items, ids): (Vec<_>, BTreeSet<_>) =
        result.lines().map(|line| line.split_once(' ').unwrap()).unzip();
    assert_eq!(
        (items.join(" "), ids),
        (Vec::from_iter((0..40).map(|it| it.to_string())).join(" "), ["0", "1", "2", "3"].into())
    );
    for task in app.list(&format!("{job}/tasks")).await {
        let [attempt] = &task["attempts"].as_array().unwrap()[..] else { panic!("{task}") };
        assert_eq!(in_pool.iter().any(|it| it["id"] == attempt["executor"]), task["stage"] == "infer");
    }
    app.delete(&format!("{job}/data")).await.expect(202);
    app.settles_at(0).await;
}

#[tokio::test]
async fn when_a_pools_launches_fail_the_next_one_runs_its_tasks() {
    let (mut spec, mut spot, mut paid) =
        (json!({ "launcher": { "kind": "external" } }), local_group(json!({})), local_group(json!({})));
    spot["launcher"]["command"] = json!(["sh", "-c", "echo no capacity >&2; exit 1"]);
    (paid["rank"], paid["launcher"]["env"]) = (json!(1), json!({ "POOL": "paid" }));
    spec["pools"] = json!({ "spot": spot, "paid": paid });
    let app = TestApp::with_group(spec).await;
    assert_eq!(app.result(&app.submit_stage(sh("s", "echo $POOL", json!({}))).await).await, "paid\n");
    let status = app.read("/groups/g/status").await;
    assert!(text(&status["pools"][1]["launch_error"]).contains("no capacity"), "{status}");
    assert!(text(&status["launch_error"]).starts_with("in pool spot: "));
    assert!(Browser::of_admin(&app).await.page("/").await.one("#problems").contains("in pool spot: "));

    app.patch(
        "/groups/g",
        json!({ "pools": { "spot": { "launcher": { "command": null, "env": { "POOL": "spot" } } } } }),
    )
    .await
    .expect(200);
    assert_eq!(app.result(&app.submit_stage(sh("s", "echo $POOL", json!({}))).await).await, "spot\n");
}

#[tokio::test]
async fn a_pool_is_launched_by_hand_and_its_launcher_is_guarded_like_the_groups() {
    let app = TestApp::start(&["--launchers", "local,external"]).await;
    let with =
        |launcher| json!({ "launcher": { "kind": "external" }, "pools": { "a": { "launcher": launcher } } });
    let refused = app.put("/groups/g", with(json!({ "kind": "kubernetes", "image": "i" }))).await;
    assert_eq!(refused.invalid_fields(), json!(["pools.a.launcher.kind"]));
    app.put("/groups/g", with(json!({ "kind": "local", "env": { "KEY": "a-secret" } }))).await.expect(201);
    app.patch("/groups/g", json!({ "pools": { "a": { "launcher": { "env": { "KEY": "b-secret" } } } } }))
        .await
        .expect(200);
    let viewer = app.post("/tokens", json!({ "name": "v", "role": "viewer" })).await.expect(201);
    for path in ["/groups/g", "/groups", "/events"] {
        assert!(
            !app.with_token(text(&viewer["token"])).read(path).await.to_string().contains("-secret"),
            "{path}"
        );
    }

    assert_eq!(
        app.post("/groups/g/launch", json!({ "count": 1, "pool": "b" })).await.invalid_fields(),
        json!(["pool"])
    );
    Browser::of_admin(&app).await.fill_in("/groups/g/launch", &[("pool", "a")]).await;
    assert_eq!(app.read(&app.settles_at(1).await[0]).await["pool"], "a");
}

#[tokio::test]
async fn a_task_waits_for_its_own_pool_while_that_drains_and_a_later_one_is_idle() {
    let (mut spec, mut gpu) =
        (local_group(json!({ "max_parallelism": 1 })), local_group(json!({ "min_parallelism": 1 })));
    gpu["resources"] = json!({ "gpu": 1 });
    spec["pools"] = json!({ "gpu": gpu });
    let app = TestApp::with_group(spec).await;
    let gate = Gate::new(&app, "gate");
    let first = app.submit_stage(json!({ "command": gate.command("true"), "output": false })).await;
    gate.arrivals(1).await;
    app.settles_at(2).await;
    let busy = app.attempts(&first).await[0]["executor"].take();
    app.post(&format!("/executors/{}/drain", text(&busy)), json!({})).await.expect(202);

    let job = app.submit_stage(json!({ "command": ["echo", "ran"], "resources": { "slots": 1 } })).await;
    gate.open();
    assert_eq!(app.result(&job).await, "ran\n");
}
