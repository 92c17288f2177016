//! Datasets that executors make and report by themselves.

use crate::harness::*;

fn copy(dataset: &str, index: u32, total: u32) -> Value {
    json!({ "dataset": dataset, "index": index, "total": total, "version": null, "bytes": 10, "sha256": null })
}

async fn two_executors() -> (TestApp, Scripted, Scripted) {
    let app = TestApp::with_external_group().await;
    let (first, second) = (Scripted::register(&app, 1).await, Scripted::register(&app, 1).await);
    (app, first, second)
}

async fn facts(app: &TestApp, dataset: &str) -> Value {
    let dataset = app.read(&format!("/datasets/{dataset}")).await;
    json!(["state", "registered", "release_reason"].map(|field| &dataset[field]))
}

#[tokio::test]
async fn completeness_counts_distinct_partitions_and_all_three_views_agree() {
    let (app, mut first, mut second) = two_executors().await;
    first.sync(json!({ "inventory": [copy("d", 0, 2), copy("other", 0, 1)] })).await;
    second.sync(json!({ "stored": [copy("d", 0, 2), copy("d", 0, 2)] })).await;
    assert_eq!(facts(&app, "d").await, json!(["filling", 1, null]));
    second.sync(json!({ "stored": [copy("d", 1, 2)] })).await;

    let dataset = app.read("/datasets/d").await;
    assert_eq!(
        json!(["is_complete", "bytes", "job", "expires_at"].map(|field| &dataset[field])),
        json!([true, 20, null, null])
    );
    let (a, b) = (&first.registered["id"], &second.registered["id"]);
    assert_eq!(each(app.list("/datasets/d/partitions").await, "executors"), json!([[a, b], [b]]));
    assert_eq!(each(app.list("/executors?dataset=other").await, "id"), json!([a]));
    assert_eq!(each(app.list(&format!("/datasets?executor={}", text(b))).await, "id"), json!(["d"]));

    first.sync(json!({ "inventory": [copy("other", 0, 1)] })).await;
    assert_eq!(facts(&app, "d").await, json!(["complete", 2, null]), "another copy is left");
}

#[tokio::test]
async fn however_a_last_copy_goes_the_dataset_is_released_as_corrupted_on_every_other_host() {
    let app = TestApp::with_external_group().await;
    for dataset in ["removed", "left-out", "silent", "stopped"] {
        let (mut first, mut second) = (Scripted::register(&app, 1).await, Scripted::register(&app, 1).await);
        first.sync(json!({ "stored": [copy(dataset, 0, 2)] })).await;
        second.sync(json!({ "stored": [copy(dataset, 1, 2)] })).await;
        match dataset {
            "removed" => drop(first.sync(json!({ "removed": [{ "dataset": dataset, "index": 0 }] })).await),
            "left-out" => drop(first.sync(json!({ "inventory": [] })).await),
            "silent" => app.pass_with_silence_from("1min", &[&first.path]).await,
            _ => drop(app.delete(&first.path).await.expect(202)),
        }
        assert_eq!(facts(&app, dataset).await, json!(["releasing", 1, "corrupted"]));
        assert_eq!(second.sync(json!({})).await["delete"], json!([copy(dataset, 1, 2)]));
        second.sync(json!({ "inventory": [] })).await;
        assert_eq!(facts(&app, dataset).await, json!(["released", 0, "corrupted"]));
    }
}

/// Fault 19.
#[tokio::test]
async fn dropping_one_dataset_while_still_reporting_another_completes_only_its_release() {
    let (app, mut executor, _) = two_executors().await;
    executor.sync(json!({ "inventory": [copy("a", 0, 1), copy("b", 0, 1)] })).await;
    app.delete("/datasets/a").await.expect(202);
    assert_eq!(executor.sync(json!({ "inventory": [copy("b", 0, 1)] })).await["delete"], json!([]));
    assert_eq!(
        (facts(&app, "a").await, facts(&app, "b").await),
        (json!(["released", 0, "requested"]), json!(["complete", 1, null]))
    );
}

#[tokio::test]
async fn an_id_is_used_once_and_orphans_are_deleted() {
    let (app, mut first, mut late) = two_executors().await;
    first.sync(json!({ "stored": [copy("once", 0, 2)] })).await;
    app.delete("/datasets/once").await.expect(202);
    first.sync(json!({ "removed": [copy("once", 0, 2)] })).await;

    let unwanted = json!([copy("once", 1, 2), copy("sw-of-no-job", 0, 1)]);
    let answer = late.sync(json!({ "inventory": unwanted })).await;
    assert_eq!((&answer["delete"], &answer["rejected"]), (&unwanted, &json!([])));
    assert_eq!(
        (facts(&app, "once").await, app.list("/datasets").await),
        (json!(["released", 0, "requested"]), vec![])
    );
}

/// With fault 13, for ids that would leave a work directory.
#[tokio::test]
async fn a_bad_entry_is_rejected_alone() {
    let (app, mut first, mut second) = two_executors().await;
    app.put("/groups/other", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    Scripted::register_as(&app, json!({ "group": "other", "slots": 1 }))
        .await
        .sync(json!({ "stored": [copy("theirs", 0, 1)] }))
        .await;
    first.sync(json!({ "stored": [copy("d", 0, 2)] })).await;

    let mut bad = Vec::from(
        ["", "..", "/etc/passwd", "a/../b", "nul\0"].map(|id| (copy(id, 0, 1), "a dataset's id must be")),
    );
    bad.extend([
        (copy("d", 1, 3), "the dataset has a total of 2"),
        (copy("d", 2, 2), "index must be below"),
        (json!({ "dataset": "d", "index": 0, "total": 2, "bytes": 11 }), "it differs from the copy"),
        (
            json!({ "dataset": "huge", "index": 0, "total": 1, "bytes": u64::MAX }),
            "bytes is required, and at most",
        ),
        (json!({ "dataset": "sizeless", "index": 0, "total": 1 }), "bytes is required"),
        (copy("empty", 0, 0), "total must be from 1"),
        (copy("theirs", 0, 1), "this id belongs to a dataset of another group"),
    ]);
    let inventory: Vec<_> = bad.iter().map(|(entry, _)| entry.clone()).chain([copy("good", 0, 1)]).collect();
    let answer = second.sync(json!({ "inventory": inventory })).await;

    let rejected = answer["rejected"].as_array().unwrap();
    assert_eq!((rejected.len(), &answer["delete"]), (bad.len(), &json!([])));
    for (rejected, (_, reason)) in rejected.iter().zip(bad) {
        assert!(text(&rejected["reason"]).starts_with(reason), "{rejected}");
    }
    assert_eq!(each(app.list("/datasets?group=g").await, "id"), json!(["d", "good"]));
    assert_eq!(facts(&app, "d").await, json!(["filling", 1, null]));
}

#[tokio::test]
async fn an_id_that_two_groups_report_at_once_goes_to_one_of_them() {
    let (app, mut ours, _) = two_executors().await;
    app.put("/groups/other", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let mut theirs = Scripted::register_as(&app, json!({ "group": "other", "slots": 1 })).await;
    for number in 0..20 {
        let report = json!({ "stored": [copy(&format!("d{number}"), 0, 1)] });
        let answers = tokio::join!(ours.sync(report.clone()), theirs.sync(report));
        assert_eq!(
            answers.0["rejected"].as_array().unwrap().len() + answers.1["rejected"].as_array().unwrap().len(),
            1
        );
    }
}

#[tokio::test]
async fn a_dataset_that_stops_growing_goes_as_incomplete_and_a_complete_one_after_its_ttl() {
    let (app, mut executor, _) = two_executors().await;
    app.patch("/groups/g", json!({ "data": { "completion_timeout": "10min", "reported_ttl": "1h" } }))
        .await
        .expect(200);
    executor.sync(json!({ "stored": [copy("slow", 0, 3), copy("stuck", 0, 3), copy("whole", 0, 1)] })).await;
    app.pass("7min").await;
    executor.sync(json!({ "stored": [copy("slow", 1, 3), copy("stuck", 0, 3)] })).await;
    app.pass("7min").await;
    assert_eq!(each(app.list("/datasets").await, "release_reason"), json!([null, "incomplete", null]));
    app.pass("1h").await;
    assert_eq!(
        each(app.list("/datasets").await, "release_reason"),
        json!(["incomplete", "incomplete", "expired"])
    );
}

#[tokio::test]
async fn a_released_partition_is_not_a_lost_one() {
    let (app, mut executor, _) = two_executors().await;
    executor.sync(json!({ "stored": [copy("d", 0, 2)] })).await;
    app.delete("/datasets/d/partitions/1").await.expect_problem(404, "partition_not_ready");
    app.delete("/datasets/d/partitions/0").await.expect(202);
    assert_eq!(
        executor.sync(json!({ "inventory": [copy("d", 0, 2)] })).await["delete"],
        json!([copy("d", 0, 2)])
    );
    executor.sync(json!({ "inventory": [copy("d", 1, 2)] })).await;

    let dataset = app.delete("/datasets/d/partitions/0").await.expect(200);
    assert_eq!(
        json!(["state", "registered", "released"].map(|field| &dataset[field])),
        json!(["complete", 1, 1])
    );
    app.get("/datasets/d/partitions/0").await.expect_problem(410, "partition_released");
    assert_eq!(
        executor.sync(json!({ "stored": [copy("d", 0, 2)] })).await["delete"],
        json!([copy("d", 0, 2)])
    );

    app.delete("/datasets/d/partitions/1").await.expect(202);
    executor.sync(json!({ "inventory": [] })).await;
    assert_eq!(facts(&app, "d").await, json!(["released", 0, "requested"]));
}

#[tokio::test]
async fn what_is_too_much_for_one_sync_is_counted_from_the_next_inventory() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let wide = Vec::from_iter((0..50_001).map(|index| copy("wide", index, 50_001)));
    let many = Vec::from_iter((0..10_001).map(|name| copy(&format!("d{name}"), 0, 1)));
    for copies in [wide, many] {
        let mut executor = Scripted::register(&app, 1).await;
        let answer = executor.sync(json!({ "stored": copies })).await;
        assert_eq!(json!([answer["send_inventory"], answer["rejected"]]), json!([true, []]));
        assert_eq!(app.read(&executor.path).await["partitions"], copies.len() - 1);
        assert_eq!(executor.sync(json!({ "inventory": copies })).await["send_inventory"], false);
        assert_eq!(app.read(&executor.path).await["partitions"], copies.len());
    }
}
