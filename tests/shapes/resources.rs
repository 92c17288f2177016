//! What a task asks for, what it is told, and what it is found to use.

use super::{sh, waits_for};
use crate::harness::*;

async fn with_executor(flags: &str) -> (TestApp, Process, String) {
    let app = TestApp::with_external_group().await;
    let mut command = app.executor_command(&app.url, "e");
    command.args(flags.split(' ')).env_remove("OMP_NUM_THREADS").env_remove("CUDA_VISIBLE_DEVICES");
    let (process, executor) = app.start_executor(&mut command).await;
    (app, process, executor)
}

/// Keeps so many megabytes in one shell, and then runs `then`.
fn holding(megabytes: u32, then: &str) -> String {
    format!("x=$(head -c {megabytes}000000 /dev/zero | tr '\\0' x); {then}")
}

#[tokio::test]
async fn a_task_is_told_its_own_ids_and_threads_and_waits_while_they_are_taken() {
    let (app, _process, executor) =
        with_executor("--slots 8 --memory 8GiB --resource gpu=4,GPU-a --resource licence=100").await;
    let gate = Gate::new(&app, "gate");
    let script = gate.script("echo $CUDA_VISIBLE_DEVICES $SLACKWATER_RESOURCE_GPU $SLACKWATER_RESOURCE_LICENCE $OMP_NUM_THREADS $MKL_NUM_THREADS");
    let resources = json!({ "slots": 3, "memory": "1GiB", "gpu": 1, "licence": 7 });
    let stage =
        sh("s", &script, json!({ "count": 3, "resources": resources, "env": { "MKL_NUM_THREADS": "9" } }));
    let job = app.submit(json!({ "stages": [stage] })).await;
    gate.arrivals(2).await;
    let detail = waits_for(&app, &job, 0, "resources").await;
    assert!(
        detail.starts_with("It waits for an executor with 3 slots, 1.0 GiB of memory, 1 gpu, 7 licence free"),
        "{detail}"
    );
    let seen = app.read(&executor).await;
    assert_eq!(seen["resources"], json!({ "gpu": 2, "licence": 100, "memory": "8GiB" }));
    assert_eq!(seen["used"], json!({ "slots": 6, "gpu": 2, "licence": 14, "memory": "2GiB" }));
    assert_eq!(app.read("/groups/g/status").await["slots"]["busy"], 6);
    assert_eq!(app.read(&format!("{job}/spec")).await["stages"][0]["resources"], resources);
    let page = Browser::of_admin(&app).await.page(&executor).await;
    assert_eq!(page.one("#resource-gpu dd"), "2 of 2");

    let plain = app
        .submit_stage(sh("s", "echo \"<${CUDA_VISIBLE_DEVICES-unset}>\" ${OMP_NUM_THREADS-unset}", json!({})))
        .await;
    assert_eq!(app.result(&plain).await, "<> unset\n");
    gate.open();
    let result = app.result(&job).await;
    let mut first_two = Vec::from_iter(result.lines().take(2));
    first_two.sort();
    assert_eq!(first_two, ["4 4 7 3 9", "GPU-a GPU-a 7 3 9"]);

    let stage = sh("s", "true", json!({ "resources": { "memory": "9GiB", "gpus": 1 } }));
    let refusal = app.post("/jobs", json!({ "group": "g", "stages": [stage] })).await;
    assert_eq!(refusal.invalid_fields(), json!(["stages[0].resources"]));
    assert!(
        refusal
            .text()
            .contains("needs 1 gpus, and no executor of group g has any; it needs 9.0 GiB of memory")
    );
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_task_over_its_memory_is_killed_alone_and_can_be_retried_with_more() {
    let (app, _process, _) = with_executor("--slots 2 --memory 8GiB").await;
    let (gate, later) = (Gate::new(&app, "gate"), Gate::new(&app, "later"));
    let neighbour =
        app.submit_stage(sh("s", &gate.script("true"), json!({ "resources": { "memory": "64MiB" } }))).await;
    gate.arrivals(1).await;
    // No single process is over the limit.
    let script = format!("for i in 1 2 3 4 5 6; do ({}) & done; wait", holding(20, &later.script("true")));
    let job = app
        .submit_stage(sh("s", &script, json!({ "resources": { "memory": "100MiB" }, "max_attempts": 1 })))
        .await;
    app.ends(&job, "failed").await;
    let attempt = app.attempts(&job).await[0].take();
    let error = text(&attempt["error"]);
    assert!(
        error.starts_with("killed for using ")
            && error.ends_with("of memory, where its stage allows 100.0 MiB"),
        "{error}"
    );
    assert!(attempt["peak_memory_bytes"].as_u64().unwrap() > 100 << 20);
    gate.open();
    app.ends(&neighbour, "succeeded").await;
    assert_eq!(app.outcomes(&neighbour).await, json!([["succeeded"]]));

    later.open();
    let retry =
        async |memory| app.post(&format!("{job}/retry"), json!({ "resources": { "memory": memory } })).await;
    assert_eq!(retry("1TiB").await.invalid_fields(), json!(["resources"]));
    assert_eq!(retry("1GiB").await.expect(200)["stages"][0]["resources"], json!({ "memory": "1GiB" }));
    app.ends(&job, "succeeded").await;
}

#[tokio::test]
async fn every_attempt_records_what_it_used_and_the_job_shows_the_spread() {
    let app = TestApp::with_executors(1, 1).await;
    let script = format!("[ $SLACKWATER_INDEX != 2 ] || {{ {} }}", holding(60, "true;"));
    let job = app.submit_stage(sh("s", &script, json!({ "count": 3 }))).await;
    app.ends(&job, "succeeded").await;
    let usage = app.read(&format!("{job}/usage")).await["stages"][0].take();
    let [memory, cpu] = ["peak_memory_bytes", "cpu_ms"]
        .map(|what| ["median", "max"].map(|it| usage[what][it].as_u64().unwrap()));
    assert!(
        usage["attempts"] == 3 && memory[1] > 60_000_000 && memory[0] < memory[1] && cpu[0] < cpu[1],
        "{usage}"
    );
    let page = Browser::of_admin(&app).await.page(&job).await;
    assert!(
        page.texts("#memory-s td").iter().all(|cell| cell.ends_with("iB"))
            && page.texts("#cpu-s td").len() == 4
    );
}

#[tokio::test]
#[cfg(target_os = "linux")]
async fn a_warm_worker_keeps_its_id_until_another_needs_it_and_is_measured_task_by_task() {
    let (app, _process, _) = with_executor("--slots 4 --resource gpu=1").await;
    let script = format!(
        r#"while read -r task <&3; do
            a=${{task#*\"attempt\":\"}}; a=${{a%%\"*}}
            case $task in *'"index":1,'*) {}; esac
            printf '%s output %s\n%s\n%s done\n' $a $((${{#$}} + 3)) "$SLACKWATER_RESOURCE_GPU $$" $a >&4
        done"#,
        holding(60, "x=")
    );
    let stage = sh("s", &script, json!({ "worker": true, "count": 3, "resources": { "gpu": 1 } }));
    let job = app.submit_stage(stage).await;
    let result = app.result(&job).await;
    let worker: u32 = result.lines().next().unwrap().strip_prefix("0 ").unwrap().parse().unwrap();
    assert_eq!(result, format!("0 {worker}\n").repeat(3));
    let tasks = app.list(&format!("{job}/tasks")).await;
    let [memory, cpu] = ["peak_memory_bytes", "cpu_ms"]
        .map(|what| [1, 2].map(|at| tasks[at]["attempts"][0][what].as_u64().unwrap()));
    assert!(memory[0] > 60_000_000 && cpu[0] > cpu[1], "{memory:?} {cpu:?}");

    let script = format!("! kill -0 {worker} && echo $SLACKWATER_RESOURCE_GPU");
    assert_eq!(
        app.result(&app.submit_stage(sh("s", &script, json!({ "resources": { "gpu": 1 } }))).await).await,
        "0\n"
    );
}
