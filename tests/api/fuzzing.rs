//! Schemathesis on the committed document. The server has no launcher, so no command that it makes up can run.

use std::process::Command;

use crate::harness::*;

const CHECKS: &str = "not_a_server_error,status_code_conformance,content_type_conformance,response_headers_conformance,response_schema_conformance";

/// Each of `ids` is the start of a path, and the id to use in every such path.
async fn fuzz(app: &TestApp, token: &str, ids: &[(&str, &str)], arguments: &[&str]) {
    // A wait for a job that never ends would only take time.
    let mut config = "[parameters]\n\"query.wait\" = \"1ms\"\n".to_owned();
    for (start, id) in ids {
        let id = id.rsplit('/').next().unwrap();
        config += &format!(
            "[[operations]]\ninclude-path-regex = '^/api/v1/{start}/'\nparameters = {{ 'path.id' = '{id}', 'path.name' = '{id}' }}\n"
        );
    }
    std::fs::write(app.path("schemathesis.toml"), config).unwrap();
    let root = repository();
    let mut command = Command::new("schemathesis");
    command.current_dir(app.path("")).env("SCHEMATHESIS_HOOKS", root.join("tests/api/fuzzing_formats.py"));
    command.env("PYTHONDONTWRITEBYTECODE", "1").env("NO_PROXY", "*");
    command.arg("run").arg(root.join("openapi/openapi.json")).args(["--url", &app.url, "--checks", CHECKS]);
    command.args(["--header", &format!("Authorization: Bearer {token}"), "--max-redirects", "0"]);
    command
        .args(["--seed", "7420", "--generation-database", "none", "--suppress-health-check", "all"])
        .args(arguments);
    let output = tokio::process::Command::from(command).output().await.expect("schemathesis is not on PATH");
    let report = String::from_utf8_lossy(&output.stdout);
    assert!(output.status.success(), "{report}{}", String::from_utf8_lossy(&output.stderr));
    println!("{}", &report[report.find("SUMMARY").unwrap()..]);
}

#[tokio::test]
#[ignore = "needs Schemathesis, which .ci/run installs"]
async fn schemathesis_finds_no_server_error_and_no_answer_that_breaks_the_schema() {
    let app = TestApp::start(&["--launchers", "external", "--heartbeat-timeout", "1h"]).await;
    // `default` takes the jobs that name no group.
    for group in ["g", "default"] {
        app.put(&format!("/groups/{group}"), json!({ "launcher": { "kind": "external" } })).await.expect(201);
    }
    // Without a data_url, so that the server has nowhere to fetch from.
    let mut executor = Scripted::register_as(&app, json!({ "group": "g", "slots": 2 })).await;
    let job = app.submit_stage(json!({ "command": ["true"], "items": ["a", "b", "c"] })).await;
    let tasks = executor.take().await;
    let stored = json!([{ "dataset": "d", "total": 2, "index": 0, "bytes": 1 }]);
    executor.sync(json!({ "finished": [Scripted::success(&tasks[0])], "stored": stored })).await;
    let mut reporter = Scripted::register_as(&app, json!({ "group": "default", "slots": 2 })).await;
    reporter.take().await;

    let ids = [
        ("groups", "g"),
        ("jobs", &job),
        ("executors", &executor.path),
        ("datasets", "d"),
        ("attempts", text(&tasks[1]["attempt"])),
    ];
    let few = ["--phases", "examples,coverage,fuzzing", "--max-examples", "30"];
    fuzz(&app, ADMIN_TOKEN, &ids, &[&few[..], &["--exclude-method", "DELETE"]].concat()).await;
    fuzz(&app, ADMIN_TOKEN, &ids, &[&few[..], &["--include-method", "DELETE"]].concat()).await;
    fuzz(
        &app,
        &reporter.api.token,
        &[("executors", &reporter.path)],
        &["--include-operation-id", "sync_executor", "--max-examples", "200"],
    )
    .await;
    fuzz(&app, ADMIN_TOKEN, &[], &["--phases", "fuzzing,stateful", "--max-examples", "15"]).await;
}
