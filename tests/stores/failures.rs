//! Stores that are down, frozen, refuse, or have lost something.

use std::time::Duration;

use nix::sys::signal::Signal;
use object_store::{ObjectStoreExt, multipart::MultipartStore, path::Path};

use super::{app_with, count_to, echo, store_error};
use crate::harness::*;

on_each_store!(
    while_a_store_is_down_executors_stay_and_readers_and_releases_wait,
    a_missing_or_damaged_object_is_a_lost_copy,
    the_sweep_removes_what_is_this_installations_and_has_no_row,
);

async fn stored_result(app: &TestApp, last: &[u32]) -> (String, String) {
    let (job, right) = count_to(app, last).await;
    app.ends(&job, "succeeded").await;
    app.settles_at(0).await;
    (job, right)
}

async fn while_a_store_is_down_executors_stay_and_readers_and_releases_wait(store: &TestStore) {
    let app = app_with(store, "idle").await;
    let (read, right) = stored_result(&app, &[5]).await;
    let (released, _) = stored_result(&app, &[6]).await;
    let (input, released) = (app.dataset_of(&read, 0).await, app.dataset_of(&released, 0).await);
    store.set(Weather::Cut);

    let (held, own) = count_to(&app, &[9]).await;
    app.ends(&held, "succeeded").await;
    assert!(store_error(&app).await.starts_with("store s: "));
    let holder = app.settles_at(1).await.remove(0);
    let why = app.read(&holder).await["explanation"].take();
    assert_eq!(why, "Idle, but it keeps 1 partition (18 B) while store s fails.");
    assert_eq!(app.result(&held).await, own);
    assert!(Browser::of_admin(&app).await.page("/groups/g").await.text().contains("The store of"));
    app.get(&format!("{read}/result")).await.expect_problem(502, "store_unreachable");
    assert_eq!(app.delete(&format!("{released}?wait=1s")).await.expect(202)["state"], "releasing");
    let reader = echo(&app, &input).await;
    until("the reader has had to give up", async || app.outcomes(&reader).await[0][0] == "input_lost").await;

    store.set(Weather::Clear);
    assert_eq!(app.result(&reader).await, right);
    app.reaches(&released, "released").await;
    app.settles_at(0).await;
    assert_eq!(app.read("/groups/g/status").await["store_error"], Value::Null);
    assert_eq!((app.result(&held).await, app.result(&read).await), (own, right));
}

#[tokio::test]
#[ignore = "needs tests/s3-server.sh install"]
async fn with_the_store_frozen_nothing_is_lost_and_nothing_hangs() {
    let store = TestStore::on_s3().await;
    let (app, server) = (app_with(&store, "always").await, &store.s3.as_ref().unwrap().process);
    let (earlier, earlier_right) = stored_result(&app, &[4]).await;
    server.signal(Signal::SIGSTOP);

    let ((job, right), (cancelled, _)) = (count_to(&app, &[3, 2]).await, count_to(&app, &[1]).await);
    let (read, error) =
        tokio::join!(async { app.get(&format!("{earlier}/result")).await }, store_error(&app));
    assert!(
        read.expect_problem(502, "store_unreachable").contains("did not answer")
            && error.contains("did not answer")
    );
    let waiting = app.read(&job).await;
    assert_eq!(
        (text(&waiting["state"]), &waiting["waiting"]["reason"]),
        ("running", &json!("store")),
        "{waiting}"
    );
    assert_eq!(app.get(&format!("{}/partitions/1", app.dataset_of(&job, 0).await)).await.text(), "1\n2\n");
    assert_eq!(app.post(&format!("{cancelled}/cancel"), json!({})).await.expect(200)["state"], "cancelled");

    server.signal(Signal::SIGCONT);
    app.ends(&job, "succeeded").await;
    app.settles_at(0).await;
    assert_eq!((app.result(&job).await, app.result(&earlier).await), (right, earlier_right));
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"], ["succeeded"]]));
}

#[tokio::test]
#[ignore = "needs tests/s3-server.sh install"]
async fn credentials_reach_no_row_executor_or_task_even_when_they_are_refused() {
    let store = TestStore::on_s3().await;
    let mut variables = store.variables();
    variables.push(("AWS_SECRET_ACCESS_KEY", format!("{S3_SECRET}-wrong")));
    let (app, mut spec) = (TestApp::start_with(&[], variables).await, local_group(json!({})));
    spec["data"] = json!({ "store": "s" });
    app.put("/groups/g", spec).await.expect(201);
    let environment = app.result(&app.submit_stage(json!({ "command": ["env"] })).await).await;
    assert!(store_error(&app).await.contains("SignatureDoesNotMatch"));

    let executor = app.pid_of(&app.settles_at(1).await[0]).await;
    let everything = "SELECT query_to_xml(format('TABLE %I', tablename), true, false, '')::text FROM pg_tables WHERE schemaname = current_schema";
    let rows = query(&app.database.url, everything).await.concat();
    assert!(rows.contains("SignatureDoesNotMatch"));
    let of_executor = std::fs::read_to_string(format!("/proc/{executor}/environ")).unwrap();
    for text in [environment, of_executor, rows, app.server.stderr()] {
        assert!(!text.contains(S3_SECRET) && !text.contains("X-Amz-"), "{text}");
    }
}

async fn a_missing_or_damaged_object_is_a_lost_copy(store: &TestStore) {
    let app = app_with(store, "idle").await;
    for (bytes, fault, is_input) in [
        (None, "is missing", false),
        (Some("1\n2\n4\n"), "is damaged", false),
        (Some("1\n"), "is cut short", false),
        (None, "is missing", true),
        (Some("1\n2\n4\n"), "is damaged", true),
    ] {
        let (job, right) = stored_result(&app, &[3]).await;
        let (object, dataset) = (store.objects().await.remove(0), app.dataset_of(&job, 0).await);
        match bytes {
            Some(bytes) => store.client.put(&object, bytes.into()).await.map(drop).unwrap(),
            None => store.client.delete(&object).await.unwrap(),
        }
        if is_input {
            let error = app.ends(&echo(&app, &dataset).await, "failed").await["error"].take();
            assert!(text(&error).contains(fault), "{error}");
        }
        let why = app.get(&format!("{job}/result")).await.expect_problem(410, "partition_lost");
        assert!(why.contains(&format!("its object in store s {fault}")), "{why}");
        app.reaches(&dataset, "released").await;

        app.post(&format!("{job}/retry"), json!({})).await.expect(200);
        assert_eq!(app.result(&job).await, right);
        app.delete(&format!("{dataset}?wait=1min")).await.expect(200);
        assert_eq!(store.contents().await, [""; 0]);
    }
}

async fn the_sweep_removes_what_is_this_installations_and_has_no_row(store: &TestStore) {
    let mut app = app_with(store, "idle").await;
    let (job, right) = stored_result(&app, &[3]).await;
    let known = store.objects().await.remove(0).to_string();
    let (own, id) = (known.rsplit_once('/').unwrap().0, "019b5673-2f40-7000-8000-00000000000");
    for key in [format!("{own}/notes.txt"), format!("{own}0/d.{id}1"), format!("other/d.{id}2")] {
        store.client.put(&key.into(), "kept".into()).await.unwrap();
    }
    let mut unfinished = Vec::new();
    let mut begin_upload = async |key: String| match &store.s3 {
        Some(s3) => drop(s3.client.create_multipart(&Path::from(key)).await.unwrap()),
        None => unfinished.push(store.client.put_multipart(&key.into()).await.unwrap()),
    };
    begin_upload(format!("other/d.{id}3")).await;
    let kept = std::collections::BTreeSet::from_iter(store.contents().await);
    begin_upload(format!("{own}/d.{id}4")).await;
    store.client.put(&format!("{own}/d.{id}5").into(), "stray".into()).await.unwrap();
    assert_eq!((kept.len(), store.contents().await.len()), (5, 7));

    app.restart().await;
    until("it has swept", async || store.contents().await.len() <= kept.len()).await;
    assert_eq!(kept, store.contents().await.into_iter().collect());
    assert_eq!(app.result(&job).await, right);
}

#[tokio::test]
#[ignore = "needs tests/s3-server.sh install"]
async fn an_upload_that_a_killed_server_began_is_finished_by_the_next() {
    let store = TestStore::on_s3().await;
    let mut app = app_with(&store, "always").await;
    store.set(Weather::Slow(Duration::from_millis(50)));
    let (job, right) = count_to(&app, &[3_000_000]).await;
    until("it is under way", async || !store.contents().await.is_empty()).await;
    app.restart().await;
    store.set(Weather::Clear);
    app.ends(&job, "succeeded").await;
    app.settles_at(0).await;
    assert!(app.result(&job).await == right);

    app.delete(&format!("{}?wait=1min", app.dataset_of(&job, 0).await)).await.expect(200);
    app.restart().await;
    until("the upload that was cut off is aborted", async || store.contents().await.is_empty()).await;
}
