//! Every route of the OpenAPI document against every kind of caller.

use reqwest::Method;

use crate::harness::*;

const ADMIN: &[&str] = &["admin"];
const OPERATE: &[&str] = &["admin", "operator"];
const USE: &[&str] = &["admin", "operator", "client"];
const READ: &[&str] = &["admin", "operator", "client", "reader"];
const SEE: &[&str] = &["admin", "operator", "client", "reader", "viewer", "viewer of all"];
/// Those for another group get a list too, which must have nothing of this one.
const LIST: &[&str] = &[
    "admin",
    "operator",
    "client",
    "reader",
    "viewer",
    "viewer of all",
    "other client",
    "other reader",
    "other viewer",
];

/// Who may call each operation for the group `g`, and a valid body. A new route fails here until it is added.
fn rule(operation: &str) -> (Vec<&'static str>, Value) {
    let (ttl, own) = (json!({ "ttl": "1h" }), |roles: &[&'static str]| [roles, &["own executor"]].concat());
    let (callers, body) = match operation {
        "list_groups" | "list_executors" | "list_jobs" | "list_datasets" | "list_events" => {
            (LIST, Value::Null)
        }
        "get_group" | "get_group_status" | "get_group_history" | "get_executor" | "get_job"
        | "get_job_usage" | "list_tasks" | "get_dataset" | "list_partitions" | "list_holds" => {
            (SEE, Value::Null)
        }
        "get_job_spec"
        | "list_finished_tasks"
        | "read_job_result"
        | "read_partition"
        | "read_partitions"
        | "list_parts"
        | "read_part"
        | "read_attempt_output" => (READ, Value::Null),
        "get_usage" | "get_usage_csv" => (LIST, Value::Null),
        "get_identity" | "log_out" => return ([LIST, &["executor", "other executor"]].concat(), Value::Null),
        "create_webhook" => (ADMIN, json!({ "name": "new", "url": "http://127.0.0.1:9" })),
        "list_webhooks" | "get_webhook" | "delete_webhook" | "list_deliveries" | "retry_deliveries" => {
            (ADMIN, Value::Null)
        }
        "run_checks" => (OPERATE, Value::Null),
        "patch_job" => (USE, json!({ "priority": 1 })),
        "call_off_release"
        | "call_off_job_release"
        | "cancel_job"
        | "retry_job"
        | "release_job_data"
        | "release_dataset"
        | "release_partition"
        | "release_partitions"
        | "end_hold" => (USE, Value::Null),
        "patch_job_data" | "patch_dataset" | "take_hold" | "renew_hold" => (USE, ttl),
        "create_dataset" => (USE, json!({ "group": "g", "total": 1 })),
        "upload_partition" => (USE, json!("bytes")),
        "add_items" => (USE, json!({ "first_index": 0 })),
        "submit_job" => (USE, json!({ "group": "g", "stages": [{ "name": "s", "command": ["true"] }] })),
        "drain_executor" | "call_off_drain" | "stop_executor" => (OPERATE, json!({})),
        "drain_together" => (OPERATE, json!({ "host": "of-g" })),
        "launch_executors" => (OPERATE, json!({ "count": 1 })),
        "report_demand" => (OPERATE, json!({ "slots": 0, "ttl": "1h" })),
        "withdraw_demand" => (OPERATE, Value::Null),
        "put_group" | "patch_group" => (ADMIN, json!({ "launcher": { "kind": "external" } })),
        "create_token" => (ADMIN, json!({ "name": "new", "role": "viewer" })),
        "delete_group" | "list_tokens" | "revoke_token" | "revoke_tokens" => (ADMIN, Value::Null),
        "register_executor" => {
            (&["admin", "executor", "launch token"][..], json!({ "group": "g", "slots": 1 }))
        }
        "sync_executor" => return (own(&[]), json!({ "seq": 100 })),
        "push_attempt_output" => return (own(&["another executor"]), json!("bytes")),
        "get_attempt" => return (own(SEE), Value::Null),
        "get_attempt_log" => return (own(READ), Value::Null),
        "list_attempt_inputs" => return (own(ADMIN), Value::Null),
        "get_files_source" => return ([own(ADMIN), vec!["another executor"]].concat(), Value::Null),
        _ => panic!("say who may call {operation}"),
    };
    (callers.to_vec(), body)
}

struct Fixture {
    app: TestApp,
    callers: Vec<(&'static str, String)>,
    /// What to put in a path for each parameter, by what comes before it.
    values: Vec<(&'static str, String)>,
}

async fn token(app: &TestApp, role: &str, groups: &[&str]) -> Value {
    app.post("/tokens", json!({ "name": role, "role": role, "groups": groups })).await.expect(201)
}

/// Launches an executor that only writes its token down.
async fn launch_token(app: &TestApp) -> String {
    let file = app.path("token");
    let command = json!(["sh", "-c", format!("echo $SLACKWATER_TOKEN > {}; exec sleep 600", file.display())]);
    app.put("/groups/g", json!({ "launcher": { "kind": "local", "command": command } })).await.expect(201);
    app.launch(1).await;
    eventually("it has its token", async || {
        Some(std::fs::read_to_string(&file).ok()?.strip_suffix('\n')?.to_owned())
    })
    .await
}

impl Fixture {
    async fn new() -> Self {
        let app = TestApp::start(&[]).await;
        let mut callers = vec![("launch token", launch_token(&app).await)];
        app.put("/groups/other", json!({ "launcher": { "kind": "external" } })).await.expect(201);
        let mut executor =
            Scripted::register_as(&app, json!({ "group": "g", "slots": 1, "host": "of-g" })).await;
        let job = app.submit_stage(json!({ "command": ["true"] })).await;
        let stored = json!([{ "dataset": "d", "total": 1, "index": 0, "bytes": 1 }]);
        let attempt = executor.sync(json!({ "stored": stored })).await["start"][0]["attempt"].take();
        let hold = app.post("/datasets/d/holds", json!({ "ttl": "1h" })).await.expect(201);
        let neighbour = Scripted::register_as(&app, json!({ "group": "g", "slots": 1 })).await;
        callers.extend([
            ("own executor", executor.api.token.clone()),
            ("another executor", neighbour.api.token),
        ]);
        let stored: [(_, _, &[&str]); 11] = [
            ("admin", "admin", &[]),
            ("operator", "operator", &[]),
            ("client", "client", &["g"]),
            ("reader", "reader", &["g"]),
            ("other reader", "reader", &["other"]),
            ("viewer", "viewer", &["g"]),
            ("viewer of all", "viewer", &[]),
            ("executor", "executor", &["g"]),
            ("other client", "client", &["other"]),
            ("other viewer", "viewer", &["other"]),
            ("other executor", "executor", &["other"]),
        ];
        for (caller, role, groups) in stored {
            callers.push((caller, text(&token(&app, role, groups).await["token"]).to_owned()));
        }
        app.as_client("leaver").await;
        app.post("/webhooks", json!({ "name": "w", "url": "http://127.0.0.1:9" })).await.expect(201);
        let values = vec![
            ("/webhooks/{name}", "/webhooks/w".to_owned()),
            ("/groups/{name}", "/groups/g".to_owned()),
            ("/executors/{id}", executor.path),
            ("/jobs/{id}", job),
            ("/attempts/{id}", format!("/attempts/{}", text(&attempt))),
            ("/datasets/{id}", "/datasets/d".to_owned()),
            ("/partitions/{index}", "/partitions/0".to_owned()),
            ("/holds/{hold}", format!("/holds/{}", text(&hold["id"]))),
            ("/tokens/{id}", format!("/tokens/{}", text(&token(&app, "viewer", &[]).await["id"]))),
        ];
        Self { app, callers, values }
    }

    /// The id, method and filled-in path of each operation.
    async fn operations(&self) -> Vec<(String, Method, String)> {
        let document = self.app.visit("/openapi.json").await.expect(200);
        let mut operations = Vec::new();
        // No token opens a piece, but a key of its own, which `stores::results` tries.
        for (path, methods) in
            document["paths"].as_object().unwrap().iter().filter(|(path, _)| !path.contains("/pieces/"))
        {
            let path = self
                .values
                .iter()
                .fold(path.clone(), |path, (parameter, value)| path.replace(parameter, value));
            assert!(!path.contains('{'), "give {path} a value");
            for (method, operation) in methods.as_object().unwrap() {
                let id = text(&operation["operationId"]);
                let query = match id {
                    "read_partitions" | "release_partitions" | "list_finished_tasks" => "?indexes=0",
                    "read_part" => "?number=0",
                    "revoke_tokens" => "?name=leaver",
                    _ => "",
                };
                operations.push((
                    id.to_owned(),
                    method.to_uppercase().parse().unwrap(),
                    format!("{path}{query}"),
                ));
            }
        }
        operations
    }

    async fn call(&self, token: Option<&str>, method: &Method, path: &str, body: &Value) -> Reply {
        let request = self.app.http.request(method.clone(), format!("{}{path}", self.app.url));
        let request = token.into_iter().fold(request, |request, token| request.bearer_auth(token));
        Reply::to(if body.is_null() { request } else { request.json(body) }).await
    }
}

#[tokio::test]
async fn every_route_refuses_whoever_does_not_belong_and_changes_nothing() {
    let fixture = Fixture::new().await;
    let revoked = token(&fixture.app, "admin", &[]).await;
    fixture.app.delete(&format!("/tokens/{}", text(&revoked["id"]))).await.expect(204);
    let own = &fixture.callers.iter().find(|(caller, _)| *caller == "own executor").unwrap().1;
    let forged = format!("{}{}", &own[..own.len() - 1], if own.ends_with('0') { 1 } else { 0 });
    let state = async || [fixture.app.list("/events").await, fixture.app.list("/datasets/d/holds").await];
    let before = state().await;

    for (operation, method, path) in fixture.operations().await {
        let (allowed, body) = rule(&operation);
        for token in [None, Some("guess"), Some(text(&revoked["token"])), Some(&forged)] {
            let reply = fixture.call(token, &method, &path, &body).await;
            reply.expect_problem(401, "unauthorized");
            assert_eq!(reply.header("www-authenticate"), "Bearer");
        }
        for (caller, token) in fixture.callers.iter().filter(|(caller, _)| !allowed.contains(caller)) {
            assert_eq!(
                fixture.call(Some(token), &method, &path, &body).await.status,
                403,
                "{operation} by {caller}"
            );
        }
        for (caller, token) in fixture
            .callers
            .iter()
            .filter(|_| operation.starts_with("list_") || operation == "get_usage")
            .filter(|(caller, _)| allowed == LIST && caller.starts_with("other") && allowed.contains(caller))
        {
            let listed = fixture.call(Some(token), &method, &path, &body).await.expect(200)["items"].take();
            let is_own =
                |item: &Value| item["group"] == "other" || item["name"] == "other" || item["key"] == "other";
            assert!(listed.as_array().unwrap().iter().all(is_own), "{operation} by {caller}: {listed}");
            if operation != "list_groups" {
                fixture.call(Some(token), &method, &format!("{path}?group=g"), &body).await.expect(403);
            }
        }
    }
    assert_eq!(state().await, before);
}

#[tokio::test]
async fn every_route_lets_in_whoever_belongs() {
    let fixture = Fixture::new().await;
    let mut operations = fixture.operations().await;
    // What ends something comes last, so that the rest finds it there.
    operations.sort_by_key(|(operation, method, _)| (operation == "delete_group", *method == Method::DELETE));
    for (operation, method, path) in operations {
        let (allowed, body) = rule(&operation);
        for (caller, token) in fixture.callers.iter().filter(|(caller, _)| allowed.contains(caller)) {
            let reply = fixture.call(Some(token), &method, &path, &body).await;
            // The state may stand in the way by now, but that is only looked at after the caller.
            let is_let_in = matches!(reply.status, 200..=299 | 409 | 410)
                || matches!((&*operation, reply.status), ("drain_together", 422) | ("read_part", 404));
            assert!(is_let_in, "{operation} by {caller}: {}", reply.text());
        }
    }
}

#[tokio::test]
async fn no_secret_is_logged_at_any_level_or_stored_as_it_is() {
    let mut fixture = Fixture::new().await;
    fixture.app.restart_with_env("SLACKWATER_LOG", "trace").await;
    let mut secrets: Vec<_> = fixture.callers.iter().map(|(_, token)| token.clone()).collect();
    for token in &secrets {
        fixture
            .call(Some(token), &Method::POST, "/api/v1/executors", &json!({ "group": "g", "slots": 1 }))
            .await;
    }
    let created = text(&token(&fixture.app, "viewer", &[]).await["token"]).to_owned();
    let session = Browser::signed_in(&fixture.app, &created).await.cookie.replace("slackwater_session=", "");
    secrets.extend([ADMIN_TOKEN.to_owned(), created, session]);

    let everything =
        "SELECT query_to_xml(format('SELECT own::text FROM %I AS own', tablename), true, true, '')::text
                      FROM pg_tables WHERE schemaname = 'public'";
    let (log, stored) = (fixture.app.server.stderr(), fixture.app.database.column(everything).await.concat());
    assert!(log.contains("/api/v1/executors") && stored.contains("operator"));
    for secret in secrets {
        assert!(
            !log.contains(&secret) && !stored.contains(&secret) && !stored.contains(&hex::encode(&secret)),
            "{secret}"
        );
    }
}

#[tokio::test]
async fn a_server_without_the_local_launcher_runs_nothing() {
    let app = TestApp::start(&["--launchers", "external"]).await;
    assert_eq!(app.put("/groups/g", local_group(json!({}))).await.invalid_fields(), json!(["launcher.kind"]));
    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    assert_eq!(
        app.patch("/groups/g", local_group(json!({}))).await.invalid_fields(),
        json!(["launcher.kind"])
    );

    // As a server with other flags would have left it.
    app.database
        .execute(r#"UPDATE groups SET spec = '{"launcher": {"kind": "local"}}', revision = revision + 1"#)
        .await;
    app.launch(1).await;
    let refusal = "the server's --launchers does not include local";
    until("the launch is refused", async || app.read("/groups/g/status").await["launch_error"] == refusal)
        .await;
}
