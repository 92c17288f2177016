//! Data that cannot be fetched from an executor that says it has it.

use axum::Router;

use super::*;

fn two_stages(count: u32) -> Value {
    json!({ "stages": [
        { "name": "a", "command": ["echo", "{index}"], "count": count },
        { "name": "b", "command": ["cat"], "inputs": [{ "stage": "a" }], "max_attempts": 1 },
    ] })
}

#[tokio::test]
async fn a_closed_data_url_is_a_problem_from_the_start_and_a_read_says_so_at_once() {
    let app = TestApp::with_external_group().await;
    let mut command = app.executor_command(&app.url, "walled");
    let (_process, executor) = app.start_executor(command.args(["--data-url", CLOSED_PORT])).await;
    let problem = app.read(&executor).await["problem"].take();
    assert!(
        text(&problem)
            .starts_with("It has a data_url from which nothing can be fetched: no answer from 127.0.0.1:9")
    );
    assert_eq!(Browser::of_admin(&app).await.page("/").await.texts("li.set_aside").len(), 1);

    // With no peer it still works, since only the server may be cut off from it.
    let job = app.submit_stage(json!({ "command": ["echo", "far"] })).await;
    app.ends(&job, "succeeded").await;
    let detail = app.get(&format!("{job}/result")).await.expect_problem(409, "not_served");
    assert!(detail.contains("from executor walled") && detail.ends_with("check its data_url"), "{detail}");
}

#[tokio::test]
async fn a_problem_goes_once_the_data_url_answers() {
    let app = TestApp::with_external_group().await;
    let address = free_address();
    let executor = Scripted::register_as(
        &app,
        json!({ "group": "g", "slots": 1, "data_url": format!("http://{address}") }),
    )
    .await;
    problem_of(&app, &executor.path).await;
    let _listener = std::net::TcpListener::bind(&address).unwrap();
    until("it has none", async || app.read(&executor.path).await["problem"].is_null()).await;
}

#[tokio::test]
async fn output_on_a_holder_that_stops_serving_is_made_again_and_its_reader_uses_no_attempt() {
    let app = TestApp::start(&["--heartbeat-timeout", "10s"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let address = free_address();
    let way_in = Proxy::to(&address).await;
    let mut command = app.executor_command(&app.url, "walled");
    let (_walled, holder) =
        app.start_executor(command.args(["--listen", &address, "--data-url", &way_in.url])).await;

    let (gate, mut job) = (Gate::new(&app, "gate"), two_stages(3));
    job["stages"]
        .as_array_mut()
        .unwrap()
        .insert(1, json!({ "name": "gate", "command": gate.command("true") }));
    job["stages"][2]["inputs"] = json!([{ "stage": "a" }, { "stage": "gate" }]);
    let job = app.submit(job).await;
    gate.arrivals(1).await;
    let _peer = app.external_executor("peer").await;
    way_in.set(Weather::Cut);
    gate.open();

    assert_eq!(app.result(&job).await, "0\n1\n2\n");
    problem_of(&app, &holder).await;
    until("the copies that were given up are deleted", async || {
        app.partition_files().iter().all(|file| !file.starts_with(app.path("walled")))
    })
    .await;
}

#[tokio::test]
async fn an_input_is_read_from_its_second_holder_if_the_first_is_silent_or_sends_wrong_bytes() {
    let app = TestApp::with_external_group().await;
    let (wrong, _wrong) = serve_on_loopback(Router::new().fallback(async || "evil")).await;
    let (missing, _missing) = serve_on_loopback(Router::new()).await;
    let (right, _right) = serve_on_loopback(Router::new().fallback(async || "good")).await;
    let sha256 = hex::encode(<sha2::Sha256 as sha2::Digest>::digest("good"));
    let mut holders = Vec::new();
    for url in [wrong, missing, right] {
        let mut holder =
            Scripted::register_as(&app, json!({ "group": "g", "slots": 1, "data_url": url })).await;
        holder.sync(json!({ "stored": [{ "dataset": "d", "index": 0, "total": 1, "bytes": 4, "sha256": sha256 }] })).await;
        holders.push(holder);
    }
    let _reader = app.external_executor("reader").await;
    let job = app
        .submit_stage(json!({ "command": ["cat"], "inputs": [{ "dataset": "d" }], "max_attempts": 1 }))
        .await;
    assert_eq!(app.result(&job).await, "good");
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"]]));
}

#[tokio::test]
async fn a_reader_that_cannot_fetch_what_others_can_uses_no_attempt_and_the_task_goes_elsewhere() {
    let app = TestApp::with_external_group().await;
    let (url, _server) = serve_on_loopback(Router::new().fallback(async || "x")).await;
    let mut holder = Scripted::register_as(&app, json!({ "group": "g", "slots": 1, "data_url": url })).await;
    let mut reader = Scripted::register_as(&app, json!({ "group": "g", "slots": 1 })).await;
    let copy = json!({ "dataset": "d", "index": 0, "total": 1, "bytes": 1 });
    holder.sync(json!({ "stored": [copy] })).await;
    let stage =
        json!({ "command": ["cat"], "inputs": [{ "dataset": "d" }], "max_attempts": 1, "output": false });
    let job = app.submit_stage(stage).await;

    let attempt = reader.take().await[0]["attempt"].take();
    reader
        .sync(json!({ "finished": [{ "attempt": attempt, "outcome": "input_lost", "lost_input": copy }] }))
        .await;
    let task = eventually("it is given to the holder", async || {
        assert_eq!(reader.take().await.len(), 0);
        holder.sync(json!({ "inventory": [copy] })).await["start"].get(0).cloned()
    })
    .await;
    holder.sync(json!({ "finished": [Scripted::success(&task)] })).await;
    app.ends(&job, "succeeded").await;
    assert_eq!(app.read(&holder.path).await["problem"], Value::Null);
}
