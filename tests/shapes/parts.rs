//! Files that tasks write, and shuffles.

use std::{collections::BTreeMap, os::unix::fs::FileExt};

use nix::sys::signal::Signal;
use reqwest::Method;

use super::{reading, sh};
use crate::{harness::*, stores::app_with};

const WRITES_FILES: &str = r#"cd "$SLACKWATER_OUTPUTS"; echo out $SLACKWATER_INDEX; [ $SLACKWATER_INDEX != 1 ] || exit 0
    mkdir -p 'a b'; seq 50000 > 'a b/é?.txt'; : > empty; echo 'echo ran' > tool; chmod +x tool"#;

fn numbers(last: u32) -> String {
    (1..=last).map(|number| format!("{number}\n")).collect()
}

#[tokio::test]
async fn files_are_listed_read_and_found_by_later_tasks_also_from_a_store() {
    let app = app_with(&TestStore::in_folder(), "idle").await;
    let job = app.submit_stage(sh("s", WRITES_FILES, json!({ "count": 3 }))).await;
    let dataset = app.dataset_of(&job, 0).await;
    app.ends(&job, "succeeded").await;
    app.settles_at(0).await;
    assert_eq!(app.result(&job).await, "out 0\nout 1\nout 2\n");
    let partitions = app.list(&format!("{dataset}/partitions")).await;
    assert_eq!(
        [each(partitions.clone(), "parts"), each(partitions, "bytes")],
        [json!([3, 0, 3]), json!([6, 6, 6])]
    );
    assert_eq!(app.get(&format!("{dataset}/partitions/2")).await.text(), "out 2\n");
    assert_eq!(app.get(&format!("{dataset}/content?indexes=1-2")).await.text(), "out 1\nout 2\n");
    assert_eq!(app.get(&format!("{job}/result?partial=true")).await.text(), "out 0\nout 1\nout 2\n");

    let parts = app.read(&format!("{dataset}/partitions/2/parts")).await["items"].take();
    assert_eq!(
        [each(parts.clone(), "name"), each(parts, "is_executable")],
        [json!(["a b/é?.txt", "empty", "tool"]), json!([false, false, true])]
    );
    assert_eq!(app.read(&format!("{dataset}/partitions/1/parts")).await["items"], json!([]));
    let part = |query: &str| app.request(Method::GET, &format!("{dataset}/partitions/2/part?{query}"));
    assert!(Reply::to(part("name=a%20b/%C3%A9%3F.txt")).await.text() == numbers(50_000));
    assert_eq!(Reply::to(part("number=0").header("range", "bytes=2-5")).await.text(), "2\n3\n");
    assert_eq!(Reply::to(part("name=empty")).await.text(), "");
    for query in ["name=../0/tool", "name=", "number=3"] {
        Reply::to(part(query)).await.expect_problem(404, "not_found");
    }
    let mut browser = Browser::of_admin(&app).await;
    let listing = browser.page(&job).await.attributes("#task-s-2 a.output", "href").remove(1);
    let link = browser.page(&listing).await.attributes("#part-0 a", "href").remove(0);
    assert!(browser.open(&link).await.text() == numbers(50_000));

    let script = r#"cat; cd "$SLACKWATER_INPUTS"; ls; 00000002.parts/tool; wc -l < '00000000.parts/a b/é?.txt'; grep -c '"parts"' "$SLACKWATER_MANIFEST""#;
    let later = app
        .submit_stage(sh(
            "s",
            script,
            json!({ "inputs": [{ "dataset": dataset.trim_start_matches("/datasets/") }] }),
        ))
        .await;
    let expected = "out 0 out 1 out 2 00000000 00000000.parts 00000001 00000002 00000002.parts ran 50000 2";
    assert_eq!(Vec::from_iter(app.result(&later).await.split_whitespace()).join(" "), expected);
}

#[tokio::test]
async fn what_cannot_be_a_part_fails_its_task_with_the_cause_and_reaches_no_other() {
    let app = TestApp::with_executors(1, 1).await;
    let numbered = json!({ "parts": 2 });
    for (script, more, cause) in [
        ("ln -s /etc/passwd out", json!({}), r#""out" in $SLACKWATER_OUTPUTS is a link"#),
        ("ln -s /etc out", json!({}), "is a link"),
        ("mkfifo out", json!({}), "is a link or a special file"),
        ("cd ..; rmdir $OLDPWD; ln -s /etc $OLDPWD", json!({}), "is a link"),
        ("touch left; exit 3", json!({}), "exited with code 3"),
        ("touch 2", numbered.clone(), "is not named by the number of a part, from 0 to 1"),
        ("echo line", numbered.clone(), "it printed output, but wrote no part"),
        ("touch 1 01", numbered, r#""1" in $SLACKWATER_OUTPUTS has the same number as "01""#),
        ("touch 0", json!({ "parts": 2, "partition_by": 1 }), "its stage's parts come from `partition_by`"),
    ] {
        let mut stage = sh("s", &format!("cd $SLACKWATER_OUTPUTS; {script}"), more);
        stage["max_attempts"] = json!(1);
        let failed = app.ends(&app.submit_stage(stage).await, "failed").await;
        assert!(text(&failed["error"]).contains(cause), "{script}: {failed}");
        assert_eq!(
            app.result(&app.submit_stage(sh("s", "ls -A $SLACKWATER_OUTPUTS/", json!({}))).await).await,
            ""
        );
    }
    let refusal = async |first: Value, second: Value| {
        let stages = [sh("a", "true", first), sh("b", "true", second)];
        app.post("/jobs", json!({ "group": "g", "stages": stages })).await.expect(422)["errors"][0]["message"]
            .take()
    };
    assert_eq!(
        refusal(json!({}), reading("a", "part")).await,
        "cannot be `part`: the stage that makes it has no `parts`"
    );
    let mut counted = reading("a", "part");
    counted["count"] = json!(2);
    assert_eq!(refusal(json!({ "parts": 3 }), counted).await, "cannot be `part`: it has 3 parts for 2 tasks");
}

#[tokio::test]
async fn a_reader_gets_its_part_of_every_partition_in_order_from_one_file_each() {
    let app = TestApp::with_executors(2, 2).await;
    let script =
        "cd $SLACKWATER_OUTPUTS; echo $SLACKWATER_INDEX > 00; [ $SLACKWATER_INDEX != 68 ] || seq 40000 > 2";
    let job = app.submit_stage(sh("s", script, json!({ "count": 70, "parts": 3 }))).await;
    app.ends(&job, "succeeded").await;
    assert_eq!(app.partition_files().len(), 70);
    let dataset = app.read(&job).await["stages"][0]["dataset"].take();
    let inputs = json!([{ "dataset": dataset, "mode": "part" }, { "dataset": dataset, "mode": "part" }]);
    let reader = app.submit_stage(sh("s", "cat; ls $SLACKWATER_INPUTS", json!({ "inputs": inputs }))).await;
    let parts = [format!("0\n{}", numbers(69)), String::new(), numbers(40_000)];
    assert!(app.result(&reader).await == parts.map(|part| part.repeat(2) + "00000000\n00000001\n").concat());
}

/// Each task prints `lines` lines, whose keys are among 97.
fn word_count(tasks: u32, lines: u32, before_reading: &str) -> Value {
    let script = format!(
        "awk -v task=$SLACKWATER_INDEX 'BEGIN {{ for (i = 0; i < {lines}; i++) printf \"%0200d,k%d\\n\", task, i % 97 }}'"
    );
    let split = json!({ "count": tasks, "parts": 5, "partition_by": 2, "separator": "," });
    let count = format!("{before_reading}; cut -d, -f2 | sort | uniq -c");
    json!({ "stages": [sh("split", &script, split), sh("count", &count, reading("split", "part"))] })
}

#[track_caller]
fn assert_counted(result: &str, each: u32) {
    let counts = BTreeMap::from_iter(
        result.lines().map(|line| line.trim().split_once(' ').unwrap()).map(|(count, key)| (key, count)),
    );
    assert!(
        result.lines().count() == 97
            && counts.len() == 97
            && counts.values().all(|count| *count == each.to_string()),
        "{result}"
    );
}

#[tokio::test]
async fn lines_meet_by_key_however_many_runs_they_take() {
    let app = TestApp::with_executors(1, 2).await;
    assert_counted(&app.result(&app.submit(word_count(2, 97_000, "true")).await).await, 2000);
    let split = json!({ "parts": 1, "partition_by": 0 });
    let job = app.submit_stage(sh("s", r"printf 'b\r\n\n\303\251\na'", split)).await;
    assert_eq!(app.result(&job).await, "b\r\n\né\na\n");
}

#[tokio::test]
async fn a_shuffle_outlasts_a_killed_executor_a_drained_one_and_a_damaged_part() {
    let app = TestApp::with_executors(3, 1).await;
    let (gate, executors) = (Gate::new(&app, "gate"), app.settles_at(3).await);
    let job = app.submit(word_count(12, 970, &gate.script("true"))).await;
    gate.arrivals(3).await;
    let file =
        app.partition_files().into_iter().find(|file| file.starts_with(app.home_of(&executors[2]))).unwrap();
    // In the last part, which nobody has read yet.
    let file = std::fs::File::options().write(true).open(file).unwrap();
    file.write_all_at(b"k0\n", file.metadata().unwrap().len() - 5 * 24 - 3).unwrap();
    kill(app.pid_of(&executors[0]).await, Signal::SIGKILL);
    app.post(&format!("{}/drain", executors[1]), json!({})).await.expect(202);
    gate.open();
    assert_counted(&app.result(&job).await, 120);
    assert_eq!(app.reaches(&executors[1], "gone").await["gone_reason"], "drained");
    let tasks = app.list(&format!("{job}/tasks?stage=count")).await;
    assert!(json!(tasks).to_string().contains("do not match its checksum"), "{tasks:?}");
}
