use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn a_group_is_shown_as_written_and_with_its_preset_filled_in() {
    let app = TestApp::start(&[]).await;
    let spec = |allocation| json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation });
    let created = app.put("/groups/g", spec(json!({ "drain_timeout": "90 Minutes" }))).await.expect(201);
    assert_eq!(created, app.read("/groups/g").await);
    assert_eq!(created["spec"], spec(json!({ "drain_timeout": "1h 30min" })));
    let responsive = json!({
        "launcher": { "kind": "local", "env": {} },
        "dynamic_allocation": {
            "enabled": false, "preset": "responsive", "min_parallelism": 0, "max_parallelism": null,
            "executor_parallelism": 1, "scheduler_backlog_timeout": "100ms", "sustained_backlog_timeout": "1s",
            "scale_up": "at_once", "executor_idle_timeout": "1min", "spare_executors": 1, "surplus_idle_timeout": "2s",
            "scale_down": "at_once", "scale_down_cooldown": "1s", "drain_timeout": "1h 30min", "boot_timeout": "3min",
        },
        "data": { "result_ttl": "5min", "reported_ttl": "never", "completion_timeout": "5min", "on_idle": "hand_off",
                "store": null, "store_when": "idle", "failed_result_ttl": "5min" },
        "paused": false,
    });
    assert_eq!(created["effective"], responsive);

    let replaced =
        app.put("/groups/g", spec(json!({ "preset": "steady", "max_parallelism": 9 }))).await.expect(200);
    let steady = json!({
        "enabled": false, "preset": "steady", "min_parallelism": 0, "max_parallelism": 9,
        "executor_parallelism": 1, "scheduler_backlog_timeout": "1min", "sustained_backlog_timeout": "30s",
        "scale_up": "doubling", "executor_idle_timeout": "5min", "spare_executors": 1, "surplus_idle_timeout": "never",
        "scale_down": "one_per_round", "scale_down_cooldown": "1min", "drain_timeout": "15min", "boot_timeout": "3min",
    });
    assert_eq!(replaced["effective"]["dynamic_allocation"], steady);
}

#[tokio::test]
async fn a_patch_merges_and_a_new_kind_replaces_the_launcher() {
    let app =
        TestApp::with_group(json!({ "launcher": { "kind": "local", "env": { "A": "1", "B": "2" } } })).await;
    let patched = app
        .patch("/groups/g", json!({ "launcher": { "kind": "local", "env": { "A": null } }, "paused": true }))
        .await;
    assert_eq!(
        patched.expect(200)["spec"],
        json!({ "launcher": { "kind": "local", "env": { "B": "2" } }, "paused": true })
    );
    let patched = app.patch("/groups/g", json!({ "launcher": { "kind": "external" } })).await;
    assert_eq!(patched.expect(200)["spec"], json!({ "launcher": { "kind": "external" }, "paused": true }));
    app.patch("/groups/other", json!({})).await.expect_problem(404, "not_found");
}

#[tokio::test]
async fn patches_at_the_same_time_all_count() {
    let app = TestApp::with_group(json!({ "launcher": { "kind": "local" } })).await;
    let patches = (0..20)
        .map(|number| app.patch("/groups/g", json!({ "launcher": { "env": { format!("V{number}"): "" } } })));
    futures_util::future::join_all(patches).await.iter().for_each(|reply| drop(reply.expect(200)));
    assert_eq!(app.read("/groups/g").await["spec"]["launcher"]["env"].as_object().unwrap().len(), 20);
}

#[tokio::test]
async fn if_match_refuses_a_change_to_a_group_that_has_changed() {
    let app = TestApp::with_external_group().await;
    let first = app.get("/groups/g").await;
    let patch = |etag: &str, body: Value| {
        Reply::to(app.request(Method::PATCH, "/groups/g").header("if-match", etag).json(&body))
    };

    let second = patch(first.header("etag"), json!({ "paused": true })).await;
    second.expect(200);
    patch(first.header("etag"), json!({ "paused": false })).await.expect_problem(412, "precondition_failed");
    assert_eq!(app.get("/groups/g").await.header("etag"), second.header("etag"));

    let create = app
        .request(Method::PUT, "/groups/new")
        .header("if-match", "*")
        .json(&json!({ "launcher": { "kind": "local" } }));
    Reply::to(create).await.expect_problem(412, "precondition_failed");
}

#[tokio::test]
async fn a_dry_run_and_a_refusal_change_nothing() {
    let app = TestApp::with_external_group().await;
    let before = (app.list("/groups").await, app.list("/events").await);

    assert_eq!(
        app.patch("/groups/g?dry_run=true", json!({ "paused": true })).await.expect(200)["effective"]["paused"],
        true
    );
    app.put("/groups/new?dry_run=true", local_group(json!({}))).await.expect(201);
    assert_eq!(
        app.patch("/groups/g?dryrun=true", json!({ "paused": true })).await.invalid_fields(),
        json!(["dryrun"])
    );
    assert_eq!(app.put("/groups/no good", local_group(json!({}))).await.invalid_fields(), json!(["name"]));
    let faulty = json!({ "pause": true, "dynamic_allocation": { "enabled": true, "drain_timeout": 30 } });
    let fields = [
        "dynamic_allocation.drain_timeout",
        "pause",
        "dynamic_allocation.enabled",
        "dynamic_allocation.max_parallelism",
    ];
    assert_eq!(app.patch("/groups/g", faulty).await.invalid_fields(), json!(fields));

    assert_eq!((app.list("/groups").await, app.list("/events").await), before);
}

#[tokio::test]
async fn deleting_names_what_is_in_the_way_and_force_removes_it() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let finished = app.submit_stage(json!({ "command": ["echo"] })).await;
    app.ends(&finished, "succeeded").await;
    let running = app.submit_stage(json!({ "command": gate.command("true"), "output": false })).await;
    let task = gate.arrivals(1).await[0];

    let detail = app.delete("/groups/g").await.expect_problem(409, "group_in_use");
    assert!(detail.contains("1 running job, 1 executor, 1 dataset"), "{detail}");
    app.delete("/groups/g?force=true").await.expect(204);
    app.get("/groups/g").await.expect_problem(404, "not_found");
    app.ends(&running, "cancelled").await;
    assert_eq!(app.read(&app.dataset_of(&finished, 0).await).await["release_reason"], "requested");
    app.settles_at(0).await;
    assert!(!is_alive(task) && app.partition_files().is_empty());

    app.put("/groups/g", local_group(json!({}))).await.expect(201);
    app.delete("/groups/g").await.expect(204);
    app.delete("/groups/g").await.expect_problem(404, "not_found");
}

#[tokio::test]
async fn a_launch_by_hand_needs_a_launcher_and_room() {
    let app = TestApp::with_external_group().await;
    app.post("/groups/g/launch", json!({ "count": 1 })).await.expect_problem(409, "launcher_external");
    app.put("/groups/g", local_group(json!({ "enabled": false, "executor_parallelism": 2 })))
        .await
        .expect(200);
    app.post("/groups/g/launch", json!({ "count": 3 })).await.expect_problem(409, "over_maximum");
    assert_eq!(app.post("/groups/g/launch", json!({ "count": 0 })).await.invalid_fields(), json!(["count"]));

    let launched = app.post("/groups/g/launch", json!({ "count": 2 })).await.expect(202)["items"].take();
    assert_eq!(
        (each(launched.clone(), "origin"), each(launched, "slots")),
        (json!(["launched", "launched"]), json!([2, 2]))
    );
}

#[tokio::test]
async fn lists_page_through_everything_once() {
    let app = TestApp::start(&[]).await;
    for name in ["c", "a", "b"] {
        app.put(&format!("/groups/{name}"), json!({ "launcher": { "kind": "external" } })).await.expect(201);
        app.submit(json!({ "group": name, "stages": [{ "name": "s", "command": ["true"] }] })).await;
        Scripted::register_as(&app, json!({ "group": name, "slots": 1 })).await;
    }
    assert_eq!(each(app.list("/groups?limit=2").await, "name"), json!(["a", "b", "c"]));
    assert_eq!(each(app.list("/jobs?limit=1").await, "group"), json!(["b", "a", "c"]));
    assert_eq!(each(app.list("/executors?limit=2").await, "group"), json!(["b", "a", "c"]));
    assert_eq!(each(app.list("/datasets?limit=1").await, "group"), json!(["c", "a", "b"]));
    assert_eq!(app.list("/events?limit=2").await, app.list("/events").await);
    for list in ["jobs", "executors", "datasets"] {
        assert_eq!(each(app.list(&format!("/{list}?group=a")).await, "group"), json!(["a"]));
    }
    assert_eq!(app.list("/jobs?state=failed").await.len() + app.list("/executors?state=gone").await.len(), 0);
}
