//! Several partitions in one request.

use crate::harness::*;

#[tokio::test]
async fn they_are_read_and_released_together_from_any_number_of_holders() {
    let app = TestApp::with_executors(2, 1).await;
    // Empty, small and large ones.
    let part = |index: usize| {
        String::from_iter((1..=[0, 1, 20, 30_000][index % 4]).map(|line| format!("{index}:{line}\n")))
    };
    let script = "set -- 0 1 20 30000; shift $(({index} % 4)); seq -f {index}:%g 1 $1";
    let job = app.submit_stage(json!({ "command": ["sh", "-c", script], "count": 80 })).await;
    assert!(app.result(&job).await == String::from_iter((0..80).map(part)));
    let dataset = app.dataset_of(&job, 0).await;
    let read = async |indexes: &str| app.get(&format!("{dataset}/content?indexes={indexes}")).await;
    assert!(read("1-9,11,78-79").await.text() == String::from_iter((1..=9).chain([11, 78, 79]).map(part)));
    for bad in ["", "2,1", "0-1000"] {
        read(bad).await.expect(422);
    }
    read("79-80").await.expect(404);

    let release = async |query: &str| app.delete(&format!("{dataset}/partitions?indexes={query}")).await;
    assert_eq!(release("0-9,20&dry_run=true").await.expect(200)["forecast"]["lost_now"]["partitions"], 11);
    release("0-9,80").await.expect(404);
    assert_eq!(app.read(&dataset).await["released"], 0);
    until("no read holds it", async || app.list(&format!("{dataset}/holds")).await.is_empty()).await;
    assert_eq!(release("0-9,20").await.expect(202)["released"], 11);
    assert!(read("10-20").await.expect_problem(410, "partition_released").contains("20"));
    assert_eq!(read("10").await.text(), part(10));
    release("5-79").await.expect(202);
    app.reaches(&dataset, "released").await;
    assert_eq!(app.partition_files().len(), 0);
}

#[tokio::test]
async fn one_that_is_damaged_among_small_ones_is_never_sent() {
    let app = TestApp::with_executors(1, 1).await;
    let job = app.submit_stage(json!({ "command": ["echo", "{index}"], "count": 5 })).await;
    app.ends(&job, "succeeded").await;
    let file = app.partition_files().into_iter().find(|file| file.to_string_lossy().contains("@0@")).unwrap();
    std::fs::write(file, "x\n").unwrap();
    let reply = app.get(&format!("{}/content?indexes=0-4", app.dataset_of(&job, 0).await)).await;
    assert!(reply.status >= 400, "{}", reply.text());
}
