//! Which stores a server has, and which of them a group may name.

use crate::harness::*;

#[tokio::test]
async fn a_group_names_only_a_store_that_the_server_has() {
    let app = TestApp::with_external_group().await;
    assert_eq!(app.read("/groups/g").await["effective"]["data"]["store"], Value::Null);
    for (data, cause) in [
        (json!({ "store": "s3" }), "the server has no store s3, only local"),
        (json!({ "store": "s3://bucket" }), "ASCII letters"),
        (json!({ "store_when": "always" }), "is required when store_when is `always`"),
    ] {
        let refusal = app.patch("/groups/g", json!({ "data": data })).await;
        assert!(
            refusal.invalid_fields() == json!(["data.store"]) && refusal.text().contains(cause),
            "{}",
            refusal.text()
        );
    }
}

#[tokio::test]
async fn a_store_flag_is_refused_with_the_cure() {
    for (flag, cure) in [
        ("s3://bucket", "must be NAME=URL"),
        ("local=file:///a", "choose another name"),
        ("a=/data", "file:///FOLDER"),
        ("a=file://data", "file:///FOLDER"),
        ("a=s3://host:9000/bucket", "s3://BUCKET/PREFIX"),
        ("a=s3://key@bucket", "credentials belong in variables"),
    ] {
        let mut server = Process::spawn(&mut slackwater(&["serve", "--store", flag]));
        assert!(
            server.exit().await.code() == Some(2) && server.stderr().contains(cure),
            "{}",
            server.stderr()
        );
    }
}

#[tokio::test]
async fn local_is_refused_unless_the_replicas_share_it() {
    let (app, spec) = (TestApp::with_external_group().await, json!({ "data": { "store": "local" } }));
    app.patch("/groups/g", spec.clone()).await.expect(200);
    app.post("/datasets", json!({ "group": "g", "id": "d", "total": 2 })).await.expect(201);
    app.put("/datasets/d/partitions/0", json!(7)).await.expect(200);

    let (mut process, replica) = app.replica().await;
    for api in [&*app, &replica] {
        assert!(
            api.patch("/groups/g", spec.clone())
                .await
                .expect_problem(422, "invalid_input")
                .contains("do not share")
        );
        assert!(
            api.put("/datasets/d/partitions/1", json!(8))
                .await
                .expect_problem(502, "store_unreachable")
                .contains("do not share")
        );
    }
    // What it cannot find is not lost.
    assert!(
        replica
            .get("/datasets/d/partitions/0")
            .await
            .expect_problem(502, "store_unreachable")
            .contains("another server")
    );

    process.kill();
    std::fs::remove_dir_all(app.path("replica/store")).unwrap();
    std::os::unix::fs::symlink(app.path("data/store"), app.path("replica/store")).unwrap();
    let (_process, replica) = app.replica().await;
    replica.put("/datasets/d/partitions/1", json!(8)).await.expect(200);
    for api in [&*app, &replica] {
        assert_eq!(api.get("/datasets/d/content?indexes=0-1").await.text(), "78");
    }
}
