//! An attempt's standard error, while it runs and afterwards.

use crate::harness::*;

async fn log_of(app: &Api, job: &str) -> String {
    eventually("it has begun", async || {
        Some(format!("/attempts/{}/log", app.attempts(job).await[0]["id"].as_str()?))
    })
    .await
}

/// Its text, where to go on, and whether that is all.
async fn piece(app: &Api, log: &str, query: &str) -> [String; 3] {
    let reply = app.get(&format!("{log}?{query}")).await;
    reply.expect(200);
    [reply.text(), reply.header("slackwater-next-offset"), reply.header("slackwater-log-complete")]
        .map(String::from)
}

#[tokio::test]
async fn it_is_followed_while_the_task_runs_and_its_offsets_hold_afterwards() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let job = app
        .submit_stage(
            json!({ "command": ["sh", "-c", format!("echo '<é>' >&2; {}", gate.script("echo two >&2"))] }),
        )
        .await;
    let log = log_of(&app, &job).await;
    assert_eq!(piece(&app, &log, "wait=1min").await, ["<é>\n", "5", "false"]);
    assert_eq!(piece(&app, &log, "offset=5").await, ["", "5", "false"]);
    let page = Browser::of_admin(&app).await.page(log.trim_end_matches("/log")).await;
    assert_eq!(page.one("#log pre"), "<é>");

    let (second, ()) = tokio::join!(piece(&app, &log, "offset=5&wait=1min"), async { gate.open() });
    assert_eq!(second[..2], ["two\n", "9"]);
    app.ends(&job, "succeeded").await;
    assert_eq!(piece(&app, &log, "offset=5").await, ["two\n", "9", "true"]);
    assert_eq!(piece(&app, &log, "offset=99&wait=1min").await, ["", "99", "true"]);
    app.get(&format!("{log}?offset=-1")).await.expect(422);
}

#[tokio::test]
async fn of_a_long_one_the_start_and_the_end_are_kept() {
    let app = TestApp::with_executors(1, 1).await;
    let job = app.submit_stage(json!({ "command": ["sh", "-c", "seq 100000 >&2"] })).await;
    app.ends(&job, "succeeded").await;
    let whole = String::from_iter((1..=100_000).map(|number| format!("{number}\n")));
    let (head, tail) = (&whole[..4096], &whole[whole.len() - 16_384..]);
    let kept = format!("{head}\nslackwater: {} bytes are left out here\n{tail}", whole.len() - 20_480);
    assert!(
        piece(&app, &log_of(&app, &job).await, "").await
            == [kept, whole.len().to_string(), "true".to_owned()]
    );
}

#[tokio::test]
async fn a_follower_is_told_when_the_executor_is_gone() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1).await;
    let job = app.submit_stage(json!({ "command": ["true"] })).await;
    executor.take().await;
    let log = log_of(&app, &job).await;
    assert_eq!(piece(&app, &log, "").await, ["", "0", "false"]);
    let (last, _) = tokio::join!(piece(&app, &log, "wait=1min"), app.delete(&executor.path));
    assert_eq!(last, ["", "0", "true"]);
}
