//! The examples on the generated SDKs, each against a live server.

use std::process::Command;

use crate::harness::*;

fn python() -> String {
    repository().join("target/venv/bin/python").display().to_string()
}

fn python_env() -> Value {
    json!({ "PYTHONPATH": repository().join("sdk/python"), "PYTHONDONTWRITEBYTECODE": "1", "NO_PROXY": "*" })
}

/// Python, with the SDK on its path.
pub fn python_command() -> Command {
    let mut command = Command::new(python());
    command.envs(python_env().as_object().unwrap().iter().map(|(name, value)| (name, text(value))));
    command
}

pub async fn run_example(api: &Api, mut command: Command, arguments: &[&str]) -> Process {
    command.args(arguments).current_dir(repository()).env("NO_PROXY", "*");
    let mut example =
        Process::spawn(command.env("SLACKWATER_URL", &api.url).env("SLACKWATER_TOKEN", &api.token));
    example.exit().await;
    example
}

#[test]
fn the_python_executor_is_under_a_hundred_lines() {
    assert!(include_str!("../examples/python/executor.py").lines().count() < 100);
}

#[tokio::test]
#[ignore = "needs scripts/generate-sdks"]
async fn the_local_launcher_starts_scales_and_drains_the_python_executor() {
    let mut spec = local_group(json!({ "max_parallelism": 6, "executor_parallelism": 2 }));
    spec["launcher"]["command"] = json!([python(), repository().join("examples/python/executor.py")]);
    spec["launcher"]["env"] = python_env();
    let app = TestApp::with_group(spec).await;

    let payload = json!({ "dataset": "squares", "total": 12, "seconds": 0.1 });
    let job = app.submit_stage(json!({ "count": 12, "payload": payload, "output": false })).await;
    app.ends(&job, "succeeded").await;
    assert_eq!(app.outcomes(&job).await, json!(vec![["succeeded"]; 12]));
    assert_eq!(app.reaches("/datasets/squares", "complete").await["job"], Value::Null);
    assert_eq!(app.get("/datasets/squares/partitions/11").await.text(), "11 squared is 121\n");

    let broken = app.submit_stage(json!({ "payload": {}, "output": false, "max_attempts": 1 })).await;
    assert!(text(&app.ends(&broken, "failed").await["error"]).contains("KeyError('dataset')"));

    app.delete("/datasets/squares?wait=1min").await.expect(200);
    app.settles_at(0).await;
    let reasons = each(app.list("/executors").await, "gone_reason");
    assert!(
        reasons.as_array().is_some_and(|all| all.len() >= 3 && all.iter().all(|reason| reason == "idle")),
        "{reasons}"
    );
}

#[tokio::test]
#[ignore = "needs scripts/generate-sdks"]
async fn the_python_clients_block_releases_the_data_however_it_is_left() {
    let app = TestApp::start(&[]).await;
    app.put("/groups/default", local_group(json!({}))).await.expect(201);
    let [short, long, missing] =
        ["short", "it's long", "missing"].map(|name| app.path(name).display().to_string());
    std::fs::write(&short, "1\n").unwrap();
    std::fs::write(&long, "1\n2\n3\n").unwrap();

    let counted =
        run_example(&app, python_command(), &["examples/python/line_counts.py", &short, &long]).await;
    assert_eq!(counted.stdout(), format!("3 {long}\n1 {short}\n"));
    let failed =
        run_example(&app, python_command(), &["examples/python/line_counts.py", &short, &missing]).await;
    assert!(failed.stderr().contains("has no whole result"), "{}", failed.stderr());

    until("every dataset is released", async || app.list("/datasets").await.is_empty()).await;
    let released = app.list("/datasets?state=released").await;
    assert_eq!(each(released, "release_reason"), json!(["consumed", "requested", "requested", "incomplete"]));
}

#[tokio::test]
#[ignore = "needs scripts/generate-sdks"]
async fn the_typescript_client_configures_drains_and_releases() {
    let app = TestApp::with_executors(2, 1).await;
    let job = app.submit_stage(json!({ "command": ["echo", "kept"] })).await;
    let dataset = app.ends(&job, "succeeded").await["stages"][0]["dataset"].take();
    let holder = app.list(&format!("/executors?dataset={}", text(&dataset))).await.remove(0);

    let tsx = repository().join("node_modules/.bin/tsx");
    let example =
        run_example(&app, Command::new(tsx), &["examples/typescript/make-room.ts", text(&dataset), "3"])
            .await;
    let (name, dataset) = (text(&holder["name"]), text(&dataset));
    assert_eq!(
        example.stdout(),
        format!("g may have 3 slots\n{name} is gone: drained\n{dataset} is released: requested\n")
    );
    assert_eq!(app.partition_files(), [""; 0].map(std::path::PathBuf::from));
}
