//! What the command line says beforehand: what an action would do, why a job waits, and when its data goes.

use crate::harness::*;

#[tokio::test]
async fn a_dry_run_says_what_it_would_do_and_changes_nothing() {
    let app = TestApp::with_executors(1, 2).await;
    let done = app.submit_stage(json!({ "command": ["echo", "{index}"], "count": 3 })).await;
    let dataset = app.ends(&done, "succeeded").await["stages"][0]["dataset"].take();
    let failed = app.submit_stage(json!({ "command": ["false"], "max_attempts": 1 })).await;
    app.ends(&failed, "failed").await;
    let gate = Gate::new(&app, "gate");
    let running = app.submit_stage(json!({ "command": gate.command("true") })).await;
    gate.arrivals(1).await;
    let executor = app.list("/executors").await.remove(0)["id"].take();
    let hold = app.cli(&format!("dataset hold {} --ttl 1h", text(&dataset))).await.ok();
    let [done, failed, running] = [done, failed, running].map(|path| path.replace("/jobs/", ""));
    let events = app.list("/events").await;

    for (command, figure, expected) in [
        (format!("executor stop {}", text(&executor)), "/lost_now/partitions", 3),
        ("group delete g --force".to_owned(), "/stopped_executors", 1),
        (format!("job cancel {running}"), "/cancelled_tasks", 1),
        (format!("job retry {failed}"), "/rerun_tasks", 1),
        (format!("job release {done}"), "/blocking_holds", 1),
        (format!("dataset release {} --force", text(&dataset)), "/broken_holds", 1),
        (format!("dataset release {} 1", text(&dataset)), "/lost_later/partitions", 1),
        (format!("dataset unhold {} {hold}", text(&dataset)), "/lost_now/partitions", 0),
    ] {
        let forecast = app.cli(&format!("{command} --dry-run --json")).await.json()["forecast"].take();
        assert_eq!(forecast.pointer(figure), Some(&json!(expected)), "{command}: {forecast}");
        let said = app.cli(&format!("{command} --dry-run")).await.ok();
        assert!(
            said.contains(text(&forecast["summary"][0])) && said.ends_with("Nothing was changed."),
            "{said}"
        );
    }
    app.cli("group delete g --dry-run").await.fails(5, "Add --force");
    assert_eq!(app.list("/events").await, events);
    assert_eq!(app.cli(&format!("job result {done}")).await.ok(), "0\n1\n2");
}

#[tokio::test]
async fn a_job_says_why_it_waits_and_when_its_data_goes() {
    let app = TestApp::with_executors(1, 2).await;
    app.cli("group set g paused=true data.result_ttl=2d").await.ok();
    let path = app.submit_stage(json!({ "command": ["echo"], "count": 10 })).await;
    let job = path.replace("/jobs/", "");
    let shows = async |command: &str, expected: &str| {
        let shown = app.cli(&command.replace("JOB", &job)).await.ok();
        assert!(shown.contains(expected), "`{command}` does not show {expected:?}:\n{shown}");
    };
    shows("job get JOB", text(&app.read(&path).await["waiting"]["detail"])).await;
    shows("job get JOB", "2 d after its job ends").await;
    shows("job tasks JOB", "paused").await;
    shows("group status g", "10 for the end of the pause").await;

    app.cli(&format!("job release {job}")).await.ok();
    shows("job list", "as asked, once nothing uses it").await;
    app.cli(&format!("job keep {job} --ttl 7d")).await.fails(5, "Call that off first");
    shows("job unrelease JOB", "2 d after its job ends").await;
    shows("job keep JOB --ttl 7d", "7 d after its job ends").await;
    app.cli("group resume g").await.ok();
    app.ends(&path, "succeeded").await;
    shows("job get JOB", "in 7 d").await;
    shows("dataset list --newest-first", "in 7 d").await;
}
