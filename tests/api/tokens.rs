use crate::harness::*;

async fn holder(app: &TestApp, role: &str, groups: &[&str]) -> Api {
    let created =
        app.post("/tokens", json!({ "name": role, "role": role, "groups": groups })).await.expect(201);
    app.with_token(text(&created["token"]))
}

#[tokio::test]
async fn a_token_for_executors_registers_in_its_groups_and_does_nothing_else() {
    let app = TestApp::with_external_group().await;
    app.put("/groups/other", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let fleet = holder(&app, "executor", &["g"]).await;

    let _executor = app
        .start_executor(app.executor_command(&app.url, "mine").env("SLACKWATER_TOKEN", &fleet.token))
        .await;
    assert_eq!(app.result(&app.submit_stage(json!({ "command": ["echo", "in"] })).await).await, "in\n");
    fleet.post("/executors", json!({ "group": "other", "slots": 1 })).await.expect_problem(403, "forbidden");
    fleet.get("/jobs").await.expect_problem(403, "forbidden");
    fleet.post("/jobs", json!({})).await.expect_problem(403, "forbidden");
}

#[tokio::test]
async fn clients_and_viewers_get_only_what_their_role_and_groups_allow() {
    let app = TestApp::with_executors(1, 1).await;
    app.put("/groups/other", json!({ "launcher": { "kind": "local", "env": { "KEY": "hidden" } } }))
        .await
        .expect(201);
    let (client, stranger) = (holder(&app, "client", &["g"]).await, holder(&app, "client", &["other"]).await);
    let (viewer, operator) = (holder(&app, "viewer", &[]).await, holder(&app, "operator", &[]).await);
    let job = client.submit_stage(json!({ "command": ["echo", "mine"] })).await;
    assert_eq!(client.result(&job).await, "mine\n");

    stranger.get(&job).await.expect_problem(403, "forbidden");
    assert_eq!(
        (stranger.list("/jobs").await.len(), each(stranger.list("/groups").await, "name")),
        (0, json!(["other"]))
    );
    viewer.read(&job).await;
    viewer.get(&format!("{job}/result")).await.expect_problem(403, "forbidden");
    assert!(
        !viewer.get("/groups").await.text().contains("hidden")
            && !viewer.get("/groups/other").await.text().contains("hidden")
    );
    client.post("/groups/g/launch", json!({ "count": 1 })).await.expect_problem(403, "forbidden");
    operator.post("/groups/g/launch", json!({ "count": 1 })).await.expect(202);
    operator.patch("/groups/g", json!({})).await.expect_problem(403, "forbidden");
    operator.get("/tokens").await.expect_problem(403, "forbidden");
}

#[tokio::test]
async fn a_token_is_shown_once_stored_as_a_hash_and_revoked_at_once() {
    let app = TestApp::start(&[]).await;
    assert_eq!(
        app.post("/tokens", json!({ "name": " ", "role": "client" })).await.invalid_fields(),
        json!(["name", "groups"])
    );
    let viewer = holder(&app, "viewer", &[]).await;
    viewer.list("/groups").await;
    let (listed, stored) =
        (app.list("/tokens").await.remove(0), app.database.column("SELECT tokens::text FROM tokens").await);
    assert!(
        ![listed.to_string(), stored.concat(), app.server.stderr()]
            .iter()
            .any(|place| place.contains(&viewer.token[3..]))
    );

    let path = format!("/tokens/{}", text(&listed["id"]));
    app.delete(&path).await.expect(204);
    viewer.get("/groups").await.expect_problem(401, "unauthorized");
    app.delete(&path).await.expect_problem(404, "not_found");
}

#[tokio::test]
async fn a_token_shows_its_last_use_expires_and_is_revoked_with_its_namesakes() {
    let app = TestApp::with_external_group().await;
    let brief = app.with_token(&app.cli("token create brief --role viewer --ttl 1h").await.ok());
    let last_use = async || app.list("/tokens?name=brief").await[0]["last_used_at"].take();
    assert_eq!(last_use().await, Value::Null);
    assert_eq!(brief.read("/whoami").await["name"], "brief");
    let first = last_use().await;
    app.pass("59min").await;
    let mut session = Browser::signed_in(&app, &brief.token).await;
    assert!(text(&last_use().await) > text(&first));
    app.pass("1min").await;
    assert!(
        brief.get("/jobs").await.expect_problem(401, "unauthorized").starts_with("This token expired at")
    );
    assert_eq!(session.open("/jobs").await.status, 303);

    let namesakes = [app.as_client("a b&c").await, app.as_client("a b&c").await];
    app.delete("/tokens").await.expect_problem(422, "invalid_input");
    assert_eq!(app.cli("token revoke 'a b&c'").await.ok(), "Revoked 2 tokens of that name.");
    for api in namesakes {
        api.get("/jobs").await.expect(401);
    }
    assert_eq!(each(app.list("/tokens").await, "name"), json!(["brief"]));
    app.cli("token revoke 'a b&c'").await.fails(3, "There is no token");
}
