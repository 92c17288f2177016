//! On a local group, a command under `run` sees and does what it would under xargs.

use std::fs;

use nix::sys::signal::Signal;

use super::run::{lines_of, only_job};
use crate::harness::*;

/// What the caller does first, and the command, to which both add the item.
const SUCCEEDING: &[(&str, &str)] = &[
    // What it inherits.
    ("umask 077", "touch"),
    ("umask 002", "sh -c umask"),
    (
        "ulimit -Sn 300; ulimit -Hn 400; ulimit -S -s 4096 -t 500 -f 9000 -c 0",
        "bash -c 'ulimit -Sa; ulimit -Hn'",
    ),
    ("", "bash -c 'ulimit -Sa; ulimit -Ha'"),
    ("renice -n 7 -p $$ >/dev/null", "sh -c nice"),
    ("", "sh -c nice"),
    ("unset LANG LANGUAGE LC_ALL TZ", "sh -c 'echo ${LC_ALL-none} ${TZ-none}'"),
    ("export LC_ALL=C TZ=EST5", "sh -c 'echo $LC_ALL; date -d @0'"),
    ("export HOME=/elsewhere TMPDIR=/var/tmp USER=someone", "sh -c 'echo ~ $TMPDIR $USER'"),
    ("", "perl -E 'say $ENV{PWD}'"),
    ("mkdir real; ln -s real link; cd link", "sh -c 'pwd; pwd -P'"),
    ("exec 7<&-", "sh -c 'ls /proc/$$/fd | grep -cx 7; true'"),
    ("", "sh -c 'cat; readlink /proc/$$/fd/0'"),
    // How it is found and started.
    ("echo 'echo $0 $1' >plain; chmod +x plain", "./plain"),
    ("mkdir bin; echo 'echo $0 $1' >bin/plain; chmod +x bin/plain; PATH=bin:$PATH", "plain"),
    ("mkdir -p a/echo b; touch b/echo; PATH=a:b:$PATH", "echo"),
    ("ln -s /bin/echo here; PATH=:$PATH", "here"),
    ("", "sh -c 'cat /proc/$$/cmdline' zero"),
    ("", "printf '[%s]' '' 'a  b' '*' '$HOME' '{x}'"),
    // How its output is connected.
    ("", "sh -c 'echo 1; echo 2 >/dev/stdout; echo 3 >>/dev/stdout; echo 4 | tee /dev/fd/1'"),
    ("", "sh -c 'echo 1 >&2; echo 2 >/dev/stderr; echo 3 >>/dev/stderr'"),
    ("", r"printf 'no end \0 \377 %s'"),
    ("", "sh -c 'exec >&- 2>&-; sleep 0.1; touch $0'"),
    ("", "bash -c 'yes | head -n 1; echo ${PIPESTATUS[0]}'"),
    ("", "sh -c '(sleep 0.2; echo late) &'"),
    ("", "bash -c 'seq 200000 | tee >(sleep 0.2; gzip -n >$0.gz) | wc -l'"),
    ("", "bash -c 'echo sum > >(sleep 0.2; cksum >$0)'"),
    ("", "sh -c 'setsid sh -c \"sleep 0.2; echo last words >&2\" >/dev/null &'"),
    // How it ends.
    (
        "",
        "sh -c 'for name in HUP INT QUIT TERM USR1 PIPE; do sh -c \"kill -$name \\$\\$\"; echo $?; done 2>/dev/null'",
    ),
];

const FAILING: &[(&str, &str)] = &[
    ("", "sh -c 'exit 1'"),
    ("", "sh -c 'touch $0; exit 255'"),
    ("", "sh -c 'kill -SEGV $$'"),
    ("", "sh -c 'kill -34 $$'"),
    ("", "no-such-program"),
    ("touch unmarked", "./unmarked"),
    ("", "/"),
];

/// Whose executor has inherited all that a task should not.
async fn with_an_odd_executor() -> TestApp {
    let odd = "trap '' HUP INT QUIT USR1; umask 0; exec 7</dev/null; exec \"$0\" executor start";
    let mut spec = local_group(json!({ "min_parallelism": 1, "max_parallelism": 1 }));
    spec["launcher"]["command"] = json!(["bash", "-c", odd, slackwater(&[]).get_program().to_str()]);
    spec["launcher"]["env"] = json!({ "LC_ALL": "POSIX", "TZ": "JST-9" });
    TestApp::with_group(spec).await
}

/// Whether it succeeded, the files that it left and, if it succeeded, what it wrote.
async fn effects(app: &TestApp, runner: &str, (first, command): (&str, &str)) -> (bool, String) {
    // Each `cat` waits for whatever still has its stream open.
    let script = format!(
        "set -e; rm -rf case; mkdir case; cd case; top=$PWD; ulimit -Sc 0; {first}
         {{ {{ printf 'one\\ntwo\\n' | {runner} {command} 2>&1 >&3 3>&- | cat >$top.err; }} 3>&1 | cat >$top.out; }}"
    );
    // The tests may themselves have been started with signals ignored.
    app.write("case.sh", script);
    let has_succeeded = app.sh("env --default-signal bash -o pipefail case.sh").await.code == 0;
    let written = if has_succeeded { "tail -v -n +1 case.out case.err | cat -v" } else { "" };
    (
        has_succeeded,
        app.sh(&format!("find case -type f -printf '%m ' -exec cksum {{}} ';' | sort; {written}")).await.ok(),
    )
}

#[tokio::test]
async fn a_table_of_commands_has_the_same_effects_under_both() {
    let app = with_an_odd_executor().await;
    let mut differences = Vec::new();
    for case in SUCCEEDING.iter().chain(FAILING) {
        // One xargs for each item, since it gives up after some failures where `run` carries on.
        let expected = effects(
            &app,
            r#"sh -c 'r=0; while read i; do echo $i | xargs "$@" || r=1; done; exit $r' -"#,
            *case,
        )
        .await;
        let actual = effects(&app, "slackwater run -g g --", *case).await;
        if actual != expected || expected.0 != SUCCEEDING.contains(case) {
            differences.push(format!("{case:?}\n xargs: {expected:?}\n   run: {actual:?}\n"));
        }
    }
    assert!(differences.is_empty(), "{}", differences.concat());
}

#[tokio::test]
async fn a_variable_that_is_kept_back_is_pointed_out_and_all_can_be_passed() {
    let app = TestApp::with_executors(1, 1).await;
    let run = async |flags: &str| {
        app.sh(&format!(
            "echo a | MINE=1 slackwater run -g g {flags} -- sh -c 'echo ${{MINE}}$SLACKWATER_TOKEN'"
        ))
        .await
    };
    run("").await.fails(0, "does not get your $MINE without --env MINE");
    let with_all = run("--all-env").await;
    assert_eq!((&*with_all.stdout, &*with_all.stderr), ("1\n", ""));
}

#[tokio::test]
async fn a_scripts_own_braces_are_refused_with_a_cure_that_works() {
    let app = TestApp::with_executors(1, 1).await;
    let run = async |command: &str| app.sh(&format!("slackwater run -g g -- {command} <<<a")).await;
    run("bash -c 'index=7; echo ${index}'").await.fails(2, "write {literal:index}");
    run(r#"python3 -c 'index=7; print(f"{index}")'"#).await.fails(2, "write {literal:index}");
    assert_eq!(run("bash -c 'index=7; echo ${literal:index} {index}'").await.ok(), "7 0");
    assert_eq!(run("echo {literal:item}").await.ok(), "{item} a");
}

#[tokio::test]
async fn a_script_that_cannot_start_says_what_is_wrong_with_it() {
    let app = TestApp::with_executors(1, 1).await;
    for (script, saying) in [
        ("#!/bin/sh\r\necho\r\n", "cannot run ./script: its #! line ends in a carriage return"),
        ("#!/usr/bin/env sh\r\necho\r\n", "exited with code 127: its #! line ends in a carriage return"),
        ("#! /no/such -x\n", "its #! line names /no/such, which is not on this executor"),
        ("\x7fELF\0\0", "cannot run ./script: Exec format error"),
    ] {
        app.write("script", script);
        app.sh("chmod +x script; slackwater run -g g -- ./script <<<a").await.fails(1, saying);
    }
}

fn is_stopped(process: &Process) -> bool {
    fs::read_to_string(format!("/proc/{}/stat", process.pid())).unwrap().contains(") T ")
}

#[tokio::test]
async fn no_item_starts_between_ctrl_z_and_fg_and_none_is_lost_or_repeated() {
    let app = TestApp::with_executors(1, 1).await;
    let gates = ["2", "3", "4"].map(|item| Gate::new(&app, item));
    let wait = "[ $1 = 1 ] || { touch $1/arrived/$$; until [ -e $1/open ]; do sleep 0.05; done; }";
    app.write("task", format!("echo $1 >>ran; {wait}; echo $1"));
    let run = Process::spawn(&mut app.script("exec slackwater run -g g -- sh task < <(seq 4)"));
    let stop_in = async |gate: &Gate| {
        gate.arrivals(1).await;
        run.signal(Signal::SIGTSTP);
        until("it has stopped", async || is_stopped(&run)).await;
    };

    stop_in(&gates[0]).await;
    let job = format!("/jobs/{}", only_job(&app).await);
    gates[0].open();
    let tasks = async || app.read(&job).await["stages"][0]["tasks"].take();
    until("the second has finished", async || tasks().await["succeeded"] == 2).await;
    app.pass("1h").await;
    assert_eq!((tasks().await["running"].take(), lines_of(&app, "ran").len()), (json!(0), 2));
    run.signal(Signal::SIGCONT);

    // Continued while its item still runs, and then after the last item has finished.
    stop_in(&gates[1]).await;
    run.signal(Signal::SIGCONT);
    gates[1].open();
    stop_in(&gates[2]).await;
    gates[2].open();
    app.ends(&job, "succeeded").await;
    run.signal(Signal::SIGCONT);
    assert_eq!(Outcome::of(run).await.ok(), "1\n2\n3\n4");
    assert_eq!(lines_of(&app, "ran"), ["1", "2", "3", "4"]);
}

#[tokio::test]
async fn runs_within_a_run_work_while_a_slot_is_free_and_one_says_why_when_none_is() {
    let app = TestApp::with_executors(1, 2).await;
    let gate = Gate::new(&app, "gate");
    app.write("task", gate.script("echo $1 | slackwater run -g g -- echo inner"));
    let outer = "seq 2 | slackwater run -g g -e SLACKWATER_URL -e SLACKWATER_TOKEN";
    let crowded = Process::spawn(&mut app.script(&format!("{outer} -- sh task")));
    gate.arrivals(2).await;
    gate.open();
    let crowded = Outcome::of(crowded).await;
    crowded.fails(1, "every slot of group g is held by a task that waits for a run of its own");
    crowded.fails(1, "1 of 2 items failed");
    assert!(["inner 1\n", "inner 2\n"].contains(&&*crowded.stdout), "{}", crowded.stdout);

    assert_eq!(app.sh(&format!("{outer} -j 1 -- sh task")).await.ok(), "inner 1\ninner 2");
}

#[tokio::test]
async fn on_a_terminal_only_the_colours_of_a_log_pass() {
    let app = TestApp::with_executors(1, 1).await;
    let log = "\x1b]0;title\x07\x1b[2J\x1b[31mred\x1b[0m";
    let job = app.submit_stage(json!({ "command": ["sh", "-c", "printf %s \"$0\" >&2", log] })).await;
    app.ends(&job, "succeeded").await;
    let show = format!("slackwater job log {} 0", &job[6..]);
    assert_eq!(app.sh(&format!("script -qec '{show}' /dev/null")).await.ok(), "\x1b[31mred\x1b[0m\x1b[0m");
    assert_eq!(app.sh(&show).await.ok(), log);
}

#[tokio::test]
async fn the_manuals_first_example_works_on_a_log_without_errors() {
    let app = TestApp::start(&[]).await;
    app.put("/groups/default", local_group(json!({}))).await.expect(201);
    let manual = include_str!("../../docs/cli.md");
    let example = manual.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    app.sh(&format!("set -e; mkdir logs; cd logs; echo fine >a.log; echo ERROR >b.log; {example}"))
        .await
        .ok();
    let mut counts = lines_of(&app, "logs/counts.txt");
    counts.sort();
    assert_eq!(counts, ["./a.log 0", "./b.log 1"]);
}
