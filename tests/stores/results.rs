//! Results that outlive their executors.

use nix::sys::signal::Signal;
use reqwest::Method;

use super::{app_with, count_to, echo};
use crate::harness::*;

on_each_store!(
    a_result_is_read_at_zero_is_a_later_input_and_leaves_nothing,
    with_always_a_result_survives_the_killing_of_everything,
);

/// Empty, tiny, small, and one of several parts.
const SIZES: [u32; 6] = [0, 1, 2_500_000, 7, 30_000, 0];

async fn a_result_is_read_at_zero_is_a_later_input_and_leaves_nothing(store: &TestStore) {
    let app = app_with(store, "idle").await;
    let (job, right) = count_to(&app, &SIZES).await;
    app.ends(&job, "succeeded").await;
    app.settles_at(0).await;
    let (dataset, launched) = (app.dataset_of(&job, 0).await, app.list("/executors").await.len());
    assert_eq!(app.read(&dataset).await["stored_partitions"], 6);
    let partitions = app.list(&format!("{dataset}/partitions")).await;
    assert_eq!(each(partitions.clone(), "stored"), json!(vec![true; 6]));
    assert_eq!(each(partitions, "executors"), json!(vec![json!([]); 6]));
    assert_eq!(app.read("/groups/g/status").await["stored_bytes"], right.len());

    assert!(app.result(&job).await == right);
    for range in [0..1, 1..40, 9_000_000..9_000_100, right.len() - 200_000..right.len()] {
        let request = app.request(Method::GET, &format!("{job}/result"));
        let reply =
            Reply::to(request.header("range", format!("bytes={}-{}", range.start, range.end - 1))).await;
        assert!((reply.status, reply.text()) == (206, &right[range.clone()]), "{range:?}");
    }
    let request = app.request(Method::GET, &format!("{dataset}/partitions/3")).header("range", "bytes=4-7");
    assert_eq!(Reply::to(request).await.text(), "3\n4\n");
    assert_eq!(app.list("/executors").await.len(), launched);

    let later = echo(&app, &dataset).await;
    assert!(app.result(&later).await == right);
    assert_eq!(app.outcomes(&later).await, json!(vec![["succeeded"]; 6]));
    app.settles_at(0).await;
    // With presigned URLs no byte of that went through the server, and otherwise its inputs did.
    let metrics = Reply::to(app.http.get(format!("{}/metrics", app.url)).bearer_auth(ADMIN_TOKEN)).await;
    assert_eq!(metrics.text().contains("/pieces/"), store.s3.is_none());
    assert!(!app.server.stderr().contains("could not upload"), "{}", app.server.stderr());

    for dataset in [dataset, app.dataset_of(&later, 0).await] {
        assert!(!store.contents().await.is_empty());
        assert_eq!(app.delete(&format!("{dataset}?wait=1min")).await.expect(200)["state"], "released");
    }
    assert_eq!(store.contents().await, [""; 0]);
}

async fn with_always_a_result_survives_the_killing_of_everything(store: &TestStore) {
    let mut app = app_with(store, "always").await;
    app.patch("/groups/g", json!({ "dynamic_allocation": { "surplus_idle_timeout": "never" } }))
        .await
        .expect(200);
    app.launch(2).await;
    app.settles_at(2).await;
    let (job, right) = count_to(&app, &SIZES).await;
    app.ends(&job, "succeeded").await;
    end_executors(&app.path("data/executors"));
    app.server.signal(Signal::SIGKILL);
    std::fs::remove_dir_all(app.path("data/executors")).unwrap_or(());

    app.restart().await;
    // At first the dead still count as holders.
    assert!(app.result(&job).await == right);
    let all = app.list("/executors").await;
    for executor in all.iter().filter(|executor| executor["state"] != "gone") {
        app.delete(&format!("/executors/{}", text(&executor["id"]))).await;
    }
    app.settles_at(0).await;
    assert!(app.result(&job).await == right);
}

#[tokio::test]
async fn a_drain_with_no_peer_stores_its_data_and_launches_none() {
    let store = TestStore::in_folder();
    let app = app_with(&store, "idle").await;
    let allocation = json!({ "surplus_idle_timeout": "never", "executor_parallelism": 4 });
    app.patch("/groups/g", json!({ "dynamic_allocation": allocation })).await.expect(200);
    let (job, right) = count_to(&app, &[3; 200]).await;
    app.ends(&job, "succeeded").await;
    let holder = app.settles_at(1).await.remove(0);
    assert_eq!(store.contents().await, [""; 0]);

    let forecast =
        app.post(&format!("{holder}/drain?dry_run=true"), json!({})).await.expect(200)["forecast"].take();
    assert_eq!(
        (&forecast["moved"]["partitions"], &forecast["lost_later"]["partitions"]),
        (&json!(200), &json!(0))
    );
    app.post(&format!("{holder}/drain"), json!({})).await.expect(202);
    assert_eq!(app.reaches(&holder, "gone").await["gone_reason"], "drained");
    assert_eq!((app.list("/executors").await.len(), store.contents().await.len()), (1, 1));
    assert_eq!(app.result(&job).await, right);

    // An object goes with the last of its partitions.
    let dataset = app.dataset_of(&job, 0).await;
    app.delete(&format!("{dataset}/partitions?indexes=0-198")).await.expect(202);
    assert_eq!(app.get(&format!("{dataset}/partitions/199")).await.text(), "1\n2\n3\n");
    assert_eq!(
        app.delete(&format!("{dataset}/partitions/199?wait=1min")).await.expect(200)["state"],
        "released"
    );
    assert_eq!(store.contents().await, [""; 0]);
}

#[tokio::test]
async fn with_always_a_result_that_can_never_be_stored_fails_its_job() {
    let app = TestApp::with_group(
        json!({ "launcher": { "kind": "external" }, "data": { "store": "local", "store_when": "always" } }),
    )
    .await;
    let registered = app.post("/executors", json!({ "group": "g", "slots": 1 })).await.expect(201);
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    let (own, path) =
        (app.with_token(text(&registered["token"])), format!("/executors/{}/sync", text(&registered["id"])));
    let attempt = own.post(&path, json!({ "seq": 1 })).await.expect(200)["start"][0]["attempt"].take();
    let finished = json!({ "attempt": attempt, "outcome": "succeeded", "output": { "bytes": 1 } });
    own.post(&path, json!({ "seq": 2, "finished": [finished] })).await.expect(200);
    assert!(text(&app.ends(&job, "failed").await["error"]).contains("has no data_url from which to store"));
}

#[tokio::test]
async fn a_stored_input_is_opened_by_its_own_key_and_by_no_token() {
    let app =
        TestApp::with_group(json!({ "launcher": { "kind": "external" }, "data": { "store": "local" } }))
            .await;
    app.post("/datasets", json!({ "group": "g", "id": "d", "total": 2 })).await.expect(201);
    for index in 0..2 {
        app.put(&format!("/datasets/d/partitions/{index}"), json!(1230 + index)).await.expect(200);
    }
    let mut executor = Scripted::register_as(&app, json!({ "group": "g", "slots": 1 })).await;
    app.submit_stage(json!({ "command": ["true"], "inputs": [{ "dataset": "d" }] })).await;
    let attempt = executor.sync(json!({})).await["start"][0]["attempt"].take();
    let inputs = executor.api.list(&format!("/attempts/{}/inputs", text(&attempt))).await;
    let (url, key) = (text(&inputs[1]["url"]), text(&inputs[1]["key"]));

    let get = async |url: &str, key: &str| {
        Reply::to(app.http.get(url).bearer_auth(key).header("range", "bytes=2-")).await
    };
    assert_eq!(get(url, key).await.text(), "31");
    for other in [ADMIN_TOKEN, &executor.api.token, text(&inputs[0]["key"])] {
        get(url, other).await.expect_problem(401, "unauthorized");
    }
    get(&format!("{url}0"), key).await.expect_problem(401, "unauthorized");
}

#[tokio::test]
async fn with_always_a_job_does_not_wait_to_store_what_has_been_released() {
    let store = TestStore::in_folder();
    let app = app_with(&store, "always").await;
    store.set(Weather::Cut);
    let (job, _) = count_to(&app, &[1]).await;
    until("it waits for the store", async || app.read(&job).await["waiting"]["reason"] == "store").await;
    app.delete(&format!("{}/partitions/0?wait=1s", app.dataset_of(&job, 0).await)).await;
    app.ends(&job, "succeeded").await;
}
