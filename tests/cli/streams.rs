//! Lists that are still being written, results that are freed as they come, and logs that are followed.

use std::{fs, io::Write};

use nix::sys::signal::Signal;

use super::run::{lines_of, only_job};
use crate::harness::*;

/// A run whose list has no end until the file is dropped.
async fn fed_run(app: &TestApp, arguments: &str) -> (Process, fs::File) {
    app.sh("mkfifo list").await.ok();
    let run = Process::spawn(&mut app.script(&format!("exec slackwater run -g g {arguments} <list")));
    (run, fs::File::options().write(true).open(app.path("list")).unwrap())
}

fn spools(app: &TestApp) -> usize {
    fs::read_dir(app.path("cache/slackwater/runs")).map_or(0, Iterator::count)
}

#[tokio::test]
async fn each_line_is_run_as_it_comes_and_no_executor_stays_in_between() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let (mut run, mut list) = fed_run(&app, "-- echo got").await;
    for item in ["one", "two"] {
        writeln!(list, "{item}").unwrap();
        run.says(&format!("got {item}")).await;
        app.settles_at(0).await;
    }
    write!(list, "last").unwrap();
    drop(list);
    assert_eq!(Outcome::of(run).await.ok(), "got one\ngot two\ngot last");
    assert_eq!((app.list("/jobs").await.len(), spools(&app)), (1, 0));
}

#[tokio::test]
async fn what_was_freed_is_written_again_from_the_spool_or_else_run_again() {
    for (loses_spool, ran) in [(false, &["1", "2", "3"][..]), (true, &["1", "1", "2", "2", "3"])] {
        let app = TestApp::with_executors(1, 1).await;
        app.write("task", "echo $1 | tee -a ran");
        let (run, mut list) = fed_run(&app, "-- sh task").await;
        writeln!(list, "1\n2").unwrap();
        let job = only_job(&app).await;
        let dataset = app.dataset_of(&format!("/jobs/{job}"), 0).await;
        until("both are freed", async || app.read(&dataset).await["released"] == 2).await;
        run.signal(Signal::SIGINT);
        Outcome::of(run)
            .await
            .fails(-(Signal::SIGINT as i32), "give the same list again to: slackwater run --resume");
        if loses_spool {
            fs::remove_dir_all(app.path("cache")).unwrap();
        }
        assert_eq!(app.sh(&format!("seq 3 | slackwater run --resume {job}")).await.ok(), "1\n2\n3");
        let mut all = lines_of(&app, "ran");
        all.sort();
        assert_eq!((all, spools(&app)), (Vec::from_iter(ran.iter().map(ToString::to_string)), 0));
    }
}

#[tokio::test]
async fn a_list_that_is_missing_another_or_faulty_never_passes_for_the_whole() {
    let app = TestApp::with_executors(1, 1).await;
    let (mut run, mut list) = fed_run(&app, "-- echo").await;
    writeln!(list, "a").unwrap();
    run.says("a").await;
    list.write_all(b"b\ncaf\xe9\nc\n").unwrap();
    let broken = Outcome::of(run).await;
    broken.fails(2, "line 3: is not valid UTF-8; save it as UTF-8\nOnly the 2 items before that ran.");
    assert_eq!(broken.stdout, "a\nb\n");

    let resume = format!("slackwater run --resume {}", only_job(&app).await);
    app.sh(&resume).await.fails(2, "now lacks the rest");
    app.sh(&format!("printf 'a\\nx\\nc\\n' | {resume}")).await.fails(5, "Item 1 of stage run is another");
    assert_eq!(app.sh(&format!("printf 'a\\nb\\ncafé\\nc\\n' | {resume}")).await.ok(), "a\nb\ncafé\nc");
}

#[tokio::test]
async fn results_that_do_not_fit_on_the_executor_together_pass_through_it() {
    // Other tests fill the disk too, so what the executor holds is measured in place of what it has left.
    let app = TestApp::with_executors(1, 1).await;
    let room = "until [ $(find data/executors -path '*/partitions/*' | wc -l) -lt 14 ]; do sleep 0.05; done";
    app.write("task", format!("{room}; head -c 4000000 /dev/zero"));
    app.sh("seq 40 >list").await.ok();
    assert_eq!(app.sh("slackwater run -g g -a list -- sh task | wc -c").await.ok(), "160000000");
}

#[tokio::test]
async fn the_spool_gives_way_when_the_job_waits_for_disk() {
    let app = TestApp::with_executors(1, 1).await;
    let (run, mut list) = fed_run(&app, "-- echo").await;
    writeln!(list, "a").unwrap();
    let job = only_job(&app).await;
    let dataset = app.dataset_of(&format!("/jobs/{job}"), 0).await;
    until("it is freed", async || app.read(&dataset).await["released"] == 1).await;
    let spooled = || fs::metadata(app.path("cache/slackwater/runs").join(&job)).unwrap().len();
    assert_ne!(spooled(), 0);

    app.delete(&app.settles_at(1).await[0]).await.expect(202);
    Scripted::register(&app, 1).await.sync(json!({ "disk_free_bytes": 1000 })).await;
    writeln!(list, "b").unwrap();
    until("it says so", async || run.stderr().contains("what is written is freed")).await;
    assert_eq!(spooled(), 0);
    app.launch(1).await;
    drop(list);
    assert_eq!(Outcome::of(run).await.ok(), "a\nb");
}

#[tokio::test]
async fn resuming_a_job_that_still_runs_retries_what_has_failed() {
    let app = TestApp::with_executors(1, 2).await;
    let gate = Gate::new(&app, "gate");
    app.write("task", format!("if [ $1 = 1 ]; then cat mended; else {}; fi", gate.script("echo 2")));
    app.write("list", "1\n2\n");
    let mut first = Process::spawn(&mut app.script("exec slackwater run -g g -a list -- sh task"));
    let job = only_job(&app).await;
    until("one has failed", async || {
        app.read(&format!("/jobs/{job}")).await["stages"][0]["tasks"]["failed"] == 1
    })
    .await;
    first.kill();
    app.write("mended", "mended\n");
    let mut second = Process::spawn(&mut app.script(&format!("slackwater run --resume {job}")));
    second.says("mended").await;
    gate.open();
    assert_eq!((Outcome::of(second).await.ok().as_str(), gate.arrived().len()), ("mended\n2", 1));
}

#[tokio::test]
async fn items_are_added_by_hand_and_a_log_is_followed_from_before_its_task_began() {
    let app = TestApp::with_executors(1, 1).await;
    let gate = Gate::new(&app, "gate");
    let script = format!("echo early $0 >&2; {}", gate.script("echo late >&2; echo $0"));
    let path = app.submit_stage(json!({ "command": ["sh", "-c", script, "{item}"], "open": true })).await;
    let job = path.trim_start_matches("/jobs/");
    let mut follower = Process::spawn(&mut app.script(&format!("slackwater job log -f {job}")));
    assert!(app.cli(&format!("job add {job} a")).await.ok().contains("s (open)"));
    follower.says("early a").await;
    assert_eq!(app.cli(&format!("job log {job} 0")).await.ok(), "early a");
    gate.open();
    assert_eq!(Outcome::of(follower).await.ok(), "early a\nlate");

    app.cli(&format!("job add {job} x --first-index 0")).await.fails(5, "is another than");
    app.sh(&format!("seq 2 | slackwater job add {job} -a - --close")).await.ok();
    assert_eq!(app.result(&path).await, "a\n1\n2\n");
    let dataset = app.dataset_of(&path, 0).await.replace("/datasets/", "");
    until("no read holds it", async || app.list(&format!("/datasets/{dataset}/holds")).await.is_empty())
        .await;
    assert_eq!(
        app.cli(&format!("dataset release {dataset} --indexes 0,2 --json")).await.json()["released"],
        2
    );
}
