use crate::harness::*;

fn stage(count: u32) -> Value {
    json!({ "command": ["true"], "count": count, "output": false })
}

async fn running(api: &Api, job: &str) -> Value {
    api.read(job).await["stages"][0]["tasks"]["running"].take()
}

async fn start(group: Value) -> (TestApp, Api, Api) {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", group).await.expect(201);
    let (many, one) = (app.as_client("many").await, app.as_client("one").await);
    (app, many, one)
}

#[tokio::test]
async fn a_thousand_jobs_of_one_owner_leave_half_of_the_slots_to_the_one_job_of_another() {
    let (app, many, one) = start(json!({ "launcher": { "kind": "external" } })).await;
    for _ in 0..50 {
        futures_util::future::join_all((0..20).map(|_| many.submit_stage(stage(5)))).await;
    }
    let job = one.submit_stage(stage(100)).await;
    assert_eq!(Scripted::register(&app, 8).await.take().await.len(), 8);
    assert_eq!(running(&app, &job).await, 4);
}

#[tokio::test]
async fn owners_take_turns_at_a_lone_slot_unless_one_has_a_higher_priority() {
    let (app, many, one) = start(json!({ "launcher": { "kind": "external" } })).await;
    for _ in 0..10 {
        many.submit_stage(stage(1)).await;
    }
    let job = one.submit_stage(stage(10)).await;
    let mut executor = Scripted::register(&app, 1).await;
    let (mut task, mut turns) = (executor.take().await.remove(0), String::new());
    for turn in 0..9 {
        turns.push(if job.ends_with(text(&task["job"])) { 'o' } else { 'm' });
        if turn == 5 {
            app.patch(&job, json!({ "priority": 1 })).await.expect(200);
        }
        task = executor.sync(json!({ "finished": [Scripted::success(&task)] })).await["start"][0].take();
    }
    assert_eq!(turns, "momomoooo");
}

#[tokio::test]
async fn a_cap_holds_an_owner_back_says_so_and_survives_a_restart() {
    let owners = json!({ "max_slots": 2, "max_slots_by_name": { "one": 3 } });
    let (mut app, many, one) = start(json!({ "launcher": { "kind": "external" }, "owners": owners })).await;
    let jobs = [
        many.submit_stage(stage(9)).await,
        many.submit_stage(stage(9)).await,
        one.submit_stage(stage(9)).await,
    ];
    assert_eq!(Scripted::register(&app, 8).await.take().await.len(), 5);
    assert_eq!(running(&app, &jobs[2]).await, 3);
    until("a round has found why", async || app.read(&jobs[2]).await["waiting"]["reason"] == "owner_cap")
        .await;
    let wide = json!({ "group": "g", "stages": [{ "name": "s", "command": ["true"], "resources": { "slots": 3 } }] });
    assert!(
        many.post("/jobs", wide).await.expect_problem(422, "invalid_input").contains("must be at most 2")
    );

    app.restart().await;
    let mut second = Scripted::register(&app, 8).await;
    assert_eq!(second.take().await.len(), 0);
    app.patch("/groups/g", json!({ "owners": { "max_slots": 6 } })).await.expect(200);
    assert_eq!(second.take().await.len(), 4);
}

#[tokio::test]
async fn a_group_does_not_grow_for_what_a_cap_holds_back_and_real_tasks_never_pass_it() {
    let mut group = local_group(json!({ "max_parallelism": 8, "surplus_idle_timeout": "1h" }));
    group["owners"] = json!({ "max_slots": 2 });
    let (app, many, _) = start(group).await;
    let (log, mut jobs) = (app.path("log"), Vec::new());
    let script = format!("echo 1 >> {0}; sleep 0.01; echo -1 >> {0}", log.display());
    for _ in 0..3 {
        jobs.push(
            many.submit_stage(json!({ "command": ["sh", "-c", script], "count": 40, "max_attempts": 1 }))
                .await,
        );
    }
    for job in jobs {
        app.ends(&job, "succeeded").await;
    }
    let steps = std::fs::read_to_string(log).unwrap();
    let most = steps.lines().fold((0, 0), |(now, most), step| {
        let now = now + step.parse::<i32>().unwrap();
        (now, now.max(most))
    });
    assert!(matches!(most, (0, 1 | 2)), "{most:?}");
    assert_eq!(app.list("/executors").await.len(), 2);
}
