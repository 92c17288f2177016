//! How `run` turns a list into tasks, and results into output.

use std::fs;

use super::run::{lines_of, only_job};
use crate::harness::*;

#[tokio::test]
async fn several_items_go_to_one_command_as_under_xargs() {
    let app = TestApp::with_executors(1, 2).await;
    app.write("list", "a b\0\"c\"\0{item}\0$(d)\0e\nf\0");
    for command in ["printf '<%s>'", "sh -c 'echo $# \"$@\"' sh"] {
        let expected = app.sh(&format!("xargs -0 -n 2 {command} <list")).await.ok();
        assert_eq!(app.cli(&format!("run -g g -0 -n 2 -- {command} <list")).await.ok(), expected);
    }
    assert_eq!(
        app.sh("seq 3 | slackwater run -g g -n 2 --tag -- sh -c 'echo \"$@\"'").await.ok(),
        "1 2\t1 2\n3\t3"
    );
    assert_eq!(app.sh("seq 2 | slackwater run -g g -n 2 -- echo -i{item} end").await.ok(), "-i1 -i2 end");
    app.cli("run -g g -n 2 -- sh -c 'echo $SLACKWATER_ITEM' <<<a").await.fails(2, "as \"$@\"");
}

#[tokio::test]
async fn unordered_results_pass_a_slow_one_and_each_line_is_tagged() {
    let app = TestApp::with_executors(1, 2).await;
    let gate = Gate::new(&app, "gate");
    app.write(
        "task",
        format!("[ $1 != 1 ] || {{ {}; }}; printf 'a\\nb'; [ $1 != 2 ] || echo c >&2", gate.script("true")),
    );
    let mut run =
        Process::spawn(&mut app.script("seq 200 | slackwater run -g g --unordered --tag -- sh task"));
    run.says("200\tb").await;
    gate.open();
    let done = Outcome::of(run).await;
    assert_eq!(done.stderr, "2\tc\n");
    assert_eq!(
        done.ok() + "\n",
        String::from_iter((2..=200).chain([1]).map(|item| format!("{item}\ta\n{item}\tb\n")))
    );
}

#[tokio::test]
async fn it_halts_at_the_first_failure_and_shows_that_ones_log() {
    let app = TestApp::with_executors(1, 2).await;
    let gate = Gate::new(&app, "gate");
    app.write(
        "task",
        format!("echo $1 >>ran; [ $1 != 2 ] || {{ echo broken >&2; exit 3; }}; {}", gate.script("true")),
    );
    let halted = app.sh("seq 100 | slackwater run -g g --halt -- sh task").await;
    halted.fails(1, "halted at a failure:\n  2: exited with code 3");
    assert!(halted.stderr.starts_with("broken\n") && lines_of(&app, "ran").len() <= 2);
    until("what ran is ended", async || !gate.arrived().into_iter().any(is_alive)).await;
}

#[tokio::test]
async fn a_result_file_appears_only_whole_and_is_not_made_twice() {
    let app = TestApp::with_executors(1, 2).await;
    app.write("task", "echo $1 >>ran; echo of $1; [ $1 != in/b.c ] || [ -e mended ]");
    app.write("list", "in/a.c\nin/b.c\nin/é.c\n");
    let run = "run -g g -a list --output 'out/{stem}.txt' --skip-existing -- sh task";
    let first = app.cli(run).await;
    first.fails(1, &format!("slackwater run --resume {} --output out/{{stem}}.txt", only_job(&app).await));
    assert_eq!((first.stdout.as_str(), app.sh("ls -A out").await.ok().as_str()), ("", "a.txt\né.txt"));

    app.write("mended", "");
    app.cli(run).await.ok();
    assert_eq!(
        app.sh("cat out/[ab].txt; sort ran").await.ok(),
        "of in/a.c\nof in/b.c\nin/a.c\nin/b.c\nin/b.c\nin/é.c"
    );
    app.cli(run).await.fails(0, "no items without a result");

    for (list, template, saying) in [
        ("x/a\ny/a", "new/{stem}", "the result of y/a would be written to new/a, as an earlier item's would"),
        ("../a", "new/{item}", "outside the folder of --output"),
        ("a", "new/all", "must name a file for each item"),
    ] {
        app.write("list", list);
        app.cli(&format!("run -g g -a list --output '{template}' -- echo")).await.fails(2, saying);
    }
    assert!(fs::metadata(app.path("new")).is_err());
}

#[tokio::test]
async fn a_tables_cells_are_only_ever_data() {
    let app = TestApp::with_executors(1, 2).await;
    app.write("t.csv", "\u{feff}name,the rate\r\n\"a, $(b)\",{name}\r\nc,\r\n");
    let printed =
        app.cli("run -g g -a t.csv --csv -- printf '<%s>' {name} '{the rate}' {literal:name}").await.ok();
    assert_eq!(printed, "<a, $(b)><{name}><{name}><c><><{name}>");
    app.sh("printf 'a\\tb\\n\"1\\t2\\n' | slackwater run -g g --tsv -o 'out/{b}' -- echo {a}").await.ok();
    assert_eq!(lines_of(&app, "out/2"), ["\"1"]);
    for (command, saying) in [
        ("sh -c 'echo {name}'", "{name} would run as code"),
        ("echo {nmae}", "there is no column nmae; the first row names name, the rate"),
        ("echo", "uses no column"),
    ] {
        app.cli(&format!("run -g g -a t.csv --csv -- {command}")).await.fails(2, saying);
    }
    assert_eq!(app.list("/jobs").await.len(), 2);
}
