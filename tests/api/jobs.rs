use reqwest::Method;

use crate::harness::*;

#[tokio::test]
async fn stages_read_each_or_all_of_what_came_before() {
    let app = TestApp::with_executors(2, 2).await;
    let stages = json!([
        { "name": "say", "command": ["echo", "{stem}"], "items": ["/x/pear.txt", "apple.csv", "fig"] },
        { "name": "shout", "command": ["tr", "a-z", "A-Z"], "inputs": [{ "stage": "say", "mode": "each" }] },
        { "name": "sort", "command": ["sort"], "inputs": [{ "stage": "shout", "mode": "all" }] },
    ]);
    let job = app.submit(json!({ "name": "fruit", "stages": stages })).await;
    assert_eq!(app.result(&job).await, "APPLE\nFIG\nPEAR\n");

    let stages = app.read(&job).await["stages"].take();
    assert_eq!(
        stages[1]["tasks"],
        json!({ "total": 3, "queued": 0, "running": 0, "succeeded": 3, "failed": 0, "cancelled": 0 })
    );
    let tasks = app.list(&format!("{job}/tasks?limit=2")).await;
    assert_eq!(each(tasks.clone(), "stage"), json!(["say", "say", "say", "shout", "shout", "shout", "sort"]));
    assert_eq!(
        each(tasks, "item"),
        json!(["/x/pear.txt", "apple.csv", "fig", "/x/pear.txt", "apple.csv", "fig", null])
    );
}

#[tokio::test]
async fn every_item_of_a_large_stage_keeps_its_index() {
    let app = TestApp::with_external_group().await;
    let items: Vec<_> = (0..20_150).map(|number| format!("item {number}")).collect();
    let job = app.submit_stage(json!({ "command": ["echo", "{item}"], "items": items })).await;
    let started = Scripted::register(&app, 250).await.take().await;
    assert_eq!(each(started, "item"), json!(items[..250]));
    assert_eq!(
        each(app.list(&format!("{job}/tasks?limit=1000&state=queued")).await, "item"),
        json!(items[250..])
    );
}

#[tokio::test]
async fn a_failing_task_is_retried_until_it_works() {
    let app = TestApp::with_executors(1, 1).await;
    let script = "echo x >>tries; [ $(wc -l <tries) = 3 ] && echo third";
    let job = app.submit_stage(json!({ "command": ["sh", "-c", script], "cwd": app.path("") })).await;
    assert_eq!(app.result(&job).await, "third\n");
    assert_eq!(app.outcomes(&job).await, json!([["failed", "failed", "succeeded"]]));
}

#[tokio::test]
async fn by_default_a_task_that_fails_for_good_stops_its_job() {
    let app = TestApp::with_executors(1, 2).await;
    let (stuck, failing) = (Gate::new(&app, "stuck"), Gate::new(&app, "failing"));
    let script =
        format!("if [ {{index}} = 0 ]; then {}; else {}; fi", stuck.script("true"), failing.script("exit 4"));
    let job =
        app.submit_stage(json!({ "command": ["sh", "-c", script], "count": 3, "max_attempts": 1 })).await;
    let stuck_task = stuck.arrivals(1).await[0];
    failing.open();

    let ended = app.ends(&job, "failed").await;
    assert_eq!(
        ended["error"],
        format!(
            "task 1 of stage s failed after 1 attempt: exited with code 4 (on executor {})",
            text(&app.list("/executors").await[0]["name"])
        )
    );
    assert_eq!(app.outcomes(&job).await, json!([["cancelled"], ["failed"], []]));
    assert_eq!(
        each(app.list(&format!("{job}/tasks")).await, "state"),
        json!(["cancelled", "failed", "cancelled"])
    );
    until("the other task is dead", async || !is_alive(stuck_task)).await;
    app.get(&format!("{job}/result")).await.expect_problem(409, "job_not_succeeded");
}

#[tokio::test]
async fn with_continue_everything_that_can_run_does_and_the_job_fails_at_the_end() {
    let app = TestApp::with_executors(1, 2).await;
    let stages = json!([
        { "name": "a", "command": ["sh", "-c", "[ {index} != 1 ] && echo {index}"], "count": 3, "max_attempts": 1 },
        { "name": "b", "command": ["cat"], "inputs": [{ "stage": "a", "mode": "each" }] },
        { "name": "c", "command": ["cat"], "inputs": [{ "stage": "b", "mode": "all" }] },
    ]);
    let job = app.submit(json!({ "on_failure": "continue", "stages": stages })).await;

    app.ends(&job, "failed").await;
    let states =
        json!(["succeeded", "failed", "succeeded", "succeeded", "cancelled", "succeeded", "cancelled"]);
    assert_eq!(each(app.list(&format!("{job}/tasks")).await, "state"), states);
    assert_eq!(
        each(app.list(&format!("{job}/tasks?state=cancelled&limit=1")).await, "stage"),
        json!(["b", "c"])
    );
    assert_eq!(app.get(&format!("{}/partitions/2", app.dataset_of(&job, 1).await)).await.text(), "2\n");
}

#[tokio::test]
async fn cancelling_ends_the_tasks_and_frees_their_slots() {
    let app = TestApp::with_executors(1, 2).await;
    let gate = Gate::new(&app, "gate");
    let job = app.submit_stage(json!({ "command": gate.command("true"), "count": 1_000_000 })).await;
    let tasks = gate.arrivals(2).await;

    for _twice in 0..2 {
        let cancelled = app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
        assert_eq!(
            (text(&cancelled["state"]), &cancelled["stages"][0]["tasks"]["cancelled"]),
            ("cancelled", &json!(1_000_000))
        );
    }
    until("the tasks are dead", async || !tasks.iter().copied().any(is_alive)).await;
    let next = app.submit_stage(json!({ "command": ["echo", "next"] })).await;
    assert_eq!(app.result(&next).await, "next\n");
    app.post(&format!("{next}/cancel"), json!({})).await.expect_problem(409, "job_ended");
}

#[tokio::test]
async fn an_idempotency_key_gives_one_job_however_often_it_is_sent() {
    let app = TestApp::with_external_group().await;
    let job =
        |item| json!({ "group": "g", "stages": [{ "name": "s", "command": ["true"], "items": [item] }] });
    let submit = |key: &str, job: Value| {
        Reply::to(app.request(Method::POST, "/jobs").header("idempotency-key", key).json(&job))
    };

    let replies = futures_util::future::join_all((0..10).map(|_| submit("one", job("a")))).await;
    let stored = each(app.list("/jobs").await, "id");
    assert!(replies.iter().all(|reply| json!([reply.expect(201)["id"]]) == stored), "{stored}");
    submit("one", job("b")).await.expect_problem(409, "idempotency_key_reused");
    assert_ne!(submit("two", job("a")).await.expect(201)["id"], stored[0]);
}

#[tokio::test]
async fn a_refused_job_names_its_faults_and_leaves_nothing() {
    let app = TestApp::with_external_group().await;
    let refused = async |job| app.post("/jobs", job).await.invalid_fields();
    let first = json!({ "name": "a", "command": ["true"], "items": ["x", "y"] });

    let script = json!({ "group": "g", "priorty": 1, "stages": [{ "name": "a", "command": ["bash", "-c", "wc {item}"], "items": ["x"] }] });
    let detail = app.post("/jobs", script).await.expect_problem(422, "invalid_input");
    assert!(detail.contains("the nearest is `priority`") && detail.contains("$SLACKWATER_ITEM"), "{detail}");
    assert_eq!(refused(json!({ "group": "other", "stages": [first] })).await, json!(["group"]));
    let second = json!({ "name": "b", "command": ["cat"], "count": 3, "inputs": [{ "stage": "a", "mode": "each" }, { "dataset": "nothing" }] });
    let fields = json!(["stages[1].inputs[0].mode", "stages[1].inputs[1].dataset"]);
    assert_eq!(refused(json!({ "group": "g", "stages": [first, second] })).await, fields);

    assert_eq!((app.list("/jobs").await.len(), app.list("/datasets").await.len()), (0, 0));
}

#[tokio::test]
async fn a_wait_that_runs_out_answers_with_the_running_job() {
    let app = TestApp::with_external_group().await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    assert_eq!(app.read(&format!("{job}?wait=50ms")).await["state"], "running");
    app.get(&format!("{job}/result")).await.expect_problem(409, "job_running");
}

#[tokio::test]
async fn a_cancel_with_grace_starts_nothing_and_waits_for_running_tasks_until_its_deadline() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 2).await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 5 })).await;
    let cancel =
        async || app.post(&format!("{job}/cancel?grace=10s"), json!({})).await.expect(200)["state"].take();
    let tasks = executor.take().await;
    assert_eq!(cancel().await, "running");
    let answer = executor
        .sync(json!({ "finished": [Scripted::success(&tasks[0])], "running": [tasks[1]["attempt"]] }))
        .await;
    assert_eq!((&answer["start"], &answer["cancel"]), (&json!([]), &json!([])));

    app.pass_in_outage("1min").await;
    app.patch("/groups/g", json!({})).await.expect(200);
    assert_eq!(app.read(&job).await["state"], "running");
    app.post(&format!("{job}/retry"), json!({})).await.expect(200);
    let answer = executor.sync(json!({ "running": [tasks[1]["attempt"]] })).await;
    assert_eq!(each(answer["start"].clone(), "index"), json!([2]));

    cancel().await;
    app.pass("10s").await;
    app.ends(&job, "cancelled").await;
    assert_eq!(app.outcomes(&job).await, json!([["succeeded"], ["cancelled"], ["cancelled"], [], []]));
}
