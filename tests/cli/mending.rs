//! Partial results, and changing what is left, from the command line.

use crate::harness::*;

/// It notes each item that it runs, and fails for those that start with `bad`.
const RUN: &str = r#"slackwater run -g g --name r "$@" -- sh -c 'echo $1 >> ran; echo out $1; case $1 in bad*) exit 3;; esac'"#;

async fn app() -> TestApp {
    let app = TestApp::with_executors(1, 2).await;
    app.write("r", RUN);
    app
}

#[tokio::test]
async fn a_run_says_by_its_exit_code_what_it_lacks() {
    let app = app().await;
    for (flags, code, output) in [
        ("", 1, "out a\nout b\n"),
        ("--keep-failed-output", 1, "out a\nout bad\nout b\n"),
        ("--tolerate 1", 7, "out a\nout b\n"),
        ("--tolerate 33%", 1, "out a\nout b\n"),
        ("--ok-exit-codes 2,3", 0, "out a\nout bad\nout b\n"),
    ] {
        let run = app.sh(&format!("printf '%s\\n' a bad b | sh r {flags}")).await;
        assert_eq!((run.code, &*run.stdout), (code, output), "{flags}: {}", run.stderr);
    }
    let cut = app.sh("echo 70000 | slackwater run -g g --keep-failed-output -- sh -c 'head -c $1 /dev/zero; false' | wc -c").await;
    cut.fails(1, "only the first 65,536 of 70,000 bytes");
    assert_eq!(cut.stdout, "65536\n");
}

#[tokio::test]
async fn a_failed_job_is_read_in_part_only_when_asked_and_nothing_is_released() {
    let app = app().await;
    app.sh("printf '%s\\n' a bad b | sh r").await.fails(1, "1 of 3");
    for flags in ["", "--json"] {
        app.cli(&format!("job result r {flags}")).await.fails(5, "--partial writes what there is");
    }
    let part = app.cli("job result r --partial --wait").await;
    part.fails(7, "the output of 2 of 3 tasks");
    assert_eq!(part.stdout, "out a\nout b\n");
    let lines = app.cli("job result r --partial --json").await.stdout;
    assert_eq!(
        Value::from_iter(lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()).take(2)),
        json!([
            { "index": 0, "item": "a", "state": "succeeded", "error": null, "definition": 0, "output": "out a\n" },
            { "index": 1, "item": "bad", "state": "failed", "error": "exited with code 3", "definition": 0, "output": null },
        ])
    );
    assert_eq!(app.cli("job log r --stdout").await.ok(), "out bad");

    app.cli(r#"job retry r --wait -- printf '\377%40000s' '{item}'"#).await.ok();
    let lines = app.cli("job result r --json").await.ok();
    let mended: Value = serde_json::from_str(lines.lines().nth(1).unwrap()).unwrap();
    assert!(text(&mended["output_base64"]).starts_with("/yAg") && text(&mended["output"]).ends_with(" bad"));
    assert_eq!(app.sh("slackwater job result r --json --release | wc -c").await.ok(), "40013");
    assert!(app.cli("job list").await.ok().contains("gone (released)"));
    app.cli("job result r --partial").await.fails(3, "is gone");

    let gate = Gate::new(&app, "gate");
    let script = format!("[ {{index}} = 0 ] || {{ {}; }}; echo {{index}}", gate.script("true"));
    let job = app.submit_stage(json!({ "command": ["sh", "-c", script], "count": 2 })).await;
    until("one is done", async || app.read(&job).await["stages"][0]["tasks"]["succeeded"] == 1).await;
    let part = app.cli(&format!("job result --partial {}", &job[job.len() - 8..])).await;
    assert_eq!((part.code, &*part.stdout), (7, "0\n"));
}

#[tokio::test]
async fn resuming_changes_and_skips_what_is_left() {
    let app = app().await;
    app.sh("printf '%s\\n' a bad1 bad2 b | sh r").await.fails(1, "2 of 4");
    app.cli("run --resume r --skip c").await.fails(2, "\"c\" is not");
    let resumed = app
        .cli("run --resume r --skip bad1 -j 1 --attempts 2 --timeout 1h -e WORD=new -- sh -c 'echo $WORD $1'")
        .await;
    resumed.fails(7, "stage run skipped 1 of 4");
    assert_eq!(resumed.stdout, "out a\nnew bad2\nout b\n");
    let spec = app.cli("job spec r --definition 1").await.json();
    assert_eq!(
        json!([spec["max_running"], spec["stages"][0]["max_attempts"], spec["stages"][0]["timeout"]]),
        json!([1, 2, "1h"])
    );
    assert_eq!(app.cli("run --resume r --run-skipped").await.ok(), "out a\nnew bad1\nnew bad2\nout b");
    app.sh("echo a | sh r --skip a").await.fails(2, "for --resume");
}

#[tokio::test]
async fn resuming_with_a_longer_list_runs_the_new_items_wherever_they_stand() {
    let app = app().await;
    app.sh("printf '%s\\n' b d | sh r --keep").await.ok();
    app.sh("printf '%s\\n' a b | slackwater run --resume r").await.fails(2, "the list lacks d");
    let longer = app.sh("printf '%s\\n' a b b d | slackwater run --keep --resume r").await;
    longer.fails(0, "adding 2 new items");
    assert_eq!(longer.stdout, "out b\nout d\nout a\nout b\n");
    assert_eq!(app.sh("sort ran").await.ok(), "a\nb\nb\nd");
    let idle = app.sh("mkfifo idle; slackwater run --resume r 0<> idle").await;
    idle.fails(0, "no list has come");
    assert_eq!(idle.stdout, longer.stdout);

    app.sh("seq 3 | slackwater run -g g --name n -n 2 --keep -- echo").await.ok();
    assert_eq!(app.sh("seq 6 > list; slackwater run --resume n -a list").await.ok(), "1 2\n3\n4 5\n6");
}

#[tokio::test]
async fn resuming_never_releases_the_results_of_another_job() {
    let app = app().await;
    app.sh("echo a | sh r --keep; slackwater job get r --spec > copy.json").await.ok();
    let copy = app.cli("job submit copy.json --wait").await.ok();
    for flags in ["", "--output 'out/{item}'"] {
        app.cli(&format!("run --resume {copy} {flags}")).await.fails(0, "`run` did not make this job");
    }
    assert_eq!(app.cli(&format!("job result {copy}")).await.ok(), "out a");
}

#[tokio::test]
async fn a_job_goes_by_a_part_of_its_id_or_its_name_but_is_only_changed_if_that_is_unique() {
    let app = TestApp::with_external_group().await;
    let mut ids = Vec::new();
    for name in ["night%", "night%", "other"] {
        let job = app.submit(json!({ "name": name, "stages": [{ "name": "s", "command": ["true"] }] })).await;
        ids.push(job.trim_start_matches("/jobs/").to_owned());
    }
    for (reference, id) in [
        ("other", &ids[2]),
        ("night%", &ids[1]),
        (&ids[0][28..].to_uppercase(), &ids[0]),
        (&ids[0][..30], &ids[0]),
    ] {
        assert_eq!(app.cli(&format!("job get --json {reference}")).await.json()["id"], **id);
    }
    for line in ["job cancel night%".to_owned(), format!("job get {}", &ids[0][..4])] {
        app.cli(&line).await.fails(2, "Several jobs go by");
    }
    for reference in ["night", "%", &ids[0][33..]] {
        app.cli(&format!("job get {reference}")).await.fails(3, "No job is named");
    }
    assert_eq!(app.cli("job set other --priority -2 --json").await.json()["priority"], -2);
    let page = Browser::of_admin(&app).await.page(&format!("/jobs?name={}", &ids[2][28..])).await;
    assert_eq!(page.texts("#jobs tbody th a"), ["other"]);
}
