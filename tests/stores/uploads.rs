//! Bringing files in.

use reqwest::Method;
use tokio::io::AsyncWriteExt;

use super::{app_with, echo};
use crate::harness::*;

on_each_store!(an_uploaded_dataset_is_an_input_like_any_other, an_upload_that_breaks_off_leaves_nothing);

async fn put(app: &TestApp, path: &str, bytes: impl Into<reqwest::Body>) -> Reply {
    Reply::to(app.request(Method::PUT, path).body(bytes)).await
}

async fn an_uploaded_dataset_is_an_input_like_any_other(store: &TestStore) {
    let (app, spec) =
        (app_with(store, "idle").await, json!({ "group": "g", "id": "d", "total": 3, "ttl": "1h" }));
    assert_eq!(app.post("/datasets", spec.clone()).await.expect(201)["state"], "filling");
    app.post("/datasets", spec.clone()).await.expect(200);
    let large: String = (0..2_500_000).map(|number| format!("{number}\n")).collect();
    let in_chunks = futures_util::stream::iter(["no ", "length\n"].map(Ok::<_, std::io::Error>));
    assert_eq!(
        put(&app, "/datasets/d/partitions/2", reqwest::Body::wrap_stream(in_chunks)).await.expect(200)["bytes"],
        10
    );
    assert_eq!(put(&app, "/datasets/d/partitions/1", "").await.expect(200)["stored"], true);
    for _ in 0..2 {
        assert_eq!(
            put(&app, "/datasets/d/partitions/0", large.clone()).await.expect(200)["bytes"],
            large.len()
        );
    }
    put(&app, "/datasets/d/partitions/1", "other").await.expect_problem(409, "partition_exists");
    put(&app, "/datasets/d/partitions/3", "").await.expect_problem(404, "not_found");
    until("only what counts is left", async || store.contents().await.len() == 3).await;
    let dataset = app.read("/datasets/d").await;
    assert_eq!((text(&dataset["state"]), &dataset["stored_partitions"]), ("complete", &json!(3)));
    assert_eq!(app.list("/executors").await.len(), 0);

    let job = echo(&app, "d").await;
    assert!(app.result(&job).await == format!("{large}no length\n"));
    let output = app.dataset_of(&job, 0).await;
    put(&app, &format!("{output}/partitions/0"), "").await.expect_problem(409, "not_uploadable");
    app.pass("61min").await;
    for dataset in ["/datasets/d", &output] {
        assert_eq!(app.reaches(dataset, "released").await["release_reason"], "expired");
    }
    assert_eq!(store.contents().await, [""; 0]);
    app.post("/datasets", spec).await.expect_problem(409, "dataset_exists");
    put(&app, "/datasets/d/partitions/0", "").await.expect_problem(410, "dataset_released");
}

async fn an_upload_that_breaks_off_leaves_nothing(store: &TestStore) {
    let app = app_with(store, "idle").await;
    app.post("/datasets", json!({ "group": "g", "id": "d", "total": 1 })).await.expect(201);
    for is_released in [false, true] {
        let mut connection = tokio::net::TcpStream::connect(app.url.replace("http://", "")).await.unwrap();
        let head = format!("host: a\r\nauthorization: Bearer {ADMIN_TOKEN}\r\ncontent-length: 99000000\r\n");
        connection
            .write_all(format!("PUT /api/v1/datasets/d/partitions/0 HTTP/1.1\r\n{head}\r\n").as_bytes())
            .await
            .unwrap();
        connection.write_all(&vec![7; 20_000_000]).await.unwrap();
        until("it is under way", async || !store.contents().await.is_empty()).await;
        let _open = is_released.then_some(connection);
        if is_released {
            app.delete("/datasets/d?wait=1min").await.expect(200);
        }
        until("it is aborted", async || store.contents().await.is_empty()).await;
        assert_eq!(app.read("/datasets/d").await["registered"], 0);
    }
    assert_eq!(app.read("/groups/g/status").await["store_error"], Value::Null);
}

#[tokio::test]
async fn a_dataset_is_refused_with_the_cause() {
    let app = TestApp::with_external_group().await;
    let refusal =
        app.post("/datasets", json!({ "group": "g", "total": 1 })).await.expect_problem(409, "no_store");
    assert!(refusal.contains("data.store"));
    app.patch("/groups/g", json!({ "data": { "store": "local" } })).await.expect(200);
    for (field, value) in [
        ("total", json!(0)),
        ("total", json!(10_000_001)),
        ("id", json!("sw-1")),
        ("id", json!("../a")),
        ("ttl", json!("0s")),
    ] {
        let mut spec = json!({ "group": "g", "total": 1 });
        spec[field] = value;
        assert_eq!(app.post("/datasets", spec).await.invalid_fields(), json!([field]));
    }
    let id = app.post("/datasets", json!({ "group": "g", "total": 1 })).await.expect(201)["id"].take();
    app.post("/datasets", json!({ "group": "g", "id": id, "total": 2 }))
        .await
        .expect_problem(409, "dataset_exists");
    app.put("/groups/h", json!({ "launcher": { "kind": "external" }, "data": { "store": "local" } }))
        .await
        .expect(201);
    app.post("/datasets", json!({ "group": "h", "id": id, "total": 1 }))
        .await
        .expect_problem(409, "dataset_exists");
    app.pass("6min").await;
    assert_eq!(
        app.reaches(&format!("/datasets/{}", text(&id)), "released").await["release_reason"],
        "incomplete"
    );
}

#[cfg(target_os = "linux")]
#[tokio::test]
async fn what_would_fill_a_folders_disk_is_refused_before_its_first_byte() {
    let in_memory = tempfile::tempdir_in("/dev/shm").unwrap();
    let app = TestApp::start(&["--store", &format!("s=file://{}", in_memory.path().display())]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" }, "data": { "store": "s" } }))
        .await
        .expect(201);
    app.post("/datasets", json!({ "group": "g", "id": "d", "total": 1 })).await.expect(201);
    let disk = nix::sys::statvfs::statvfs(in_memory.path()).unwrap();
    for (length, status, cause) in
        [(disk.blocks() * disk.fragment_size(), 502, "store s is full"), (513 << 30, 413, "at most")]
    {
        let never = reqwest::Body::wrap_stream(futures_util::stream::pending::<std::io::Result<Vec<u8>>>());
        let request = app.request(Method::PUT, "/datasets/d/partitions/0").header("content-length", length);
        assert!(text(&Reply::to(request.body(never)).await.expect(status)["detail"]).contains(cause));
    }
    assert!(super::store_error(&app).await.contains("is full"));
}
