use std::{fs, path::Path, process::Command};

use nix::sys::signal::Signal;

use crate::harness::*;

fn demo(folder: &Path, temporary: &Path, flags: &[&str]) -> Process {
    let mut command = slackwater(&["demo", "--listen", "127.0.0.1:0"]);
    Process::spawn(command.args(flags).current_dir(folder).env("TMPDIR", temporary))
}

fn counts(output: &str) -> Vec<(&str, u64)> {
    let rows =
        output.lines().filter_map(|line| line.trim().split_once(' ')).filter(|(_, word)| !word.contains(' '));
    let mut counts: Vec<_> = rows.filter_map(|(count, word)| Some((word, count.parse().ok()?))).collect();
    counts.sort_unstable();
    counts
}

fn assert_nothing_is_left(temporary: &Path) {
    assert_eq!(processes_mentioning(temporary), [0; 0]);
    assert_eq!(fs::read_dir(temporary).unwrap().count(), 0);
}

#[tokio::test]
async fn the_demos_counts_are_those_of_coreutils_and_it_leaves_nothing() {
    let (folder, temporary) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::create_dir(folder.path().join("more")).unwrap();
    for (name, content) in [
        ("LICENSE.txt", include_str!("../LICENSE")),
        ("more/it's $(a) file.txt", "The café's naïve\r\nEND without a newline"),
        ("-dash.txt", "the end"),
        ("empty.txt", ""),
        ("binary.dat", "skipped\0"),
        (".hidden", "skipped"),
    ] {
        fs::write(folder.path().join(name), content).unwrap();
    }
    let mut demo = demo(folder.path(), temporary.path(), &["--exit", "--top", "100000"]);
    assert!(demo.exit().await.success());

    let pipeline = r#"for f in ./*.txt more/*; do cat "$f"; echo; done | tr -cs A-Za-z '\n' | tr A-Z a-z | sort | uniq -c"#;
    let reference =
        Command::new("sh").args(["-c", pipeline]).env("LC_ALL", "C").current_dir(&folder).output().unwrap();
    let (told, reference) = (demo.stdout(), String::from_utf8(reference.stdout).unwrap());
    assert!(counts(&told).len() > 400);
    assert_eq!(counts(&told), counts(&reference));
    let mut rest = told.as_str();
    for step in [
        "4 text files",
        "Launching 4 executors",
        "The job succeeded",
        "Stored the output of stage rank",
        "is gone",
        "from the store, with no executor started",
        "Back at zero",
    ] {
        rest = rest.split_once(step).unwrap_or_else(|| panic!("no {step:?} in order in {told}")).1;
    }
    assert_nothing_is_left(temporary.path());
}

#[tokio::test]
async fn without_exit_the_dashboard_stays_up_until_ctrl_c() {
    let (folder, temporary) = (tempfile::tempdir().unwrap(), tempfile::tempdir().unwrap());
    fs::write(folder.path().join("a.txt"), "one").unwrap();
    let mut demo = demo(folder.path(), temporary.path(), &[]);
    let link = demo.says("The dashboard stays up until Ctrl-C, at ").await;
    Api::new(&link, "").visit("").await.expect(303);
    assert!(cfg!(not(target_os = "linux")) || !processes_mentioning(temporary.path()).is_empty());

    demo.signal(Signal::SIGINT);
    assert!(demo.exit().await.success());
    assert_nothing_is_left(temporary.path());
}

#[tokio::test]
async fn a_folder_without_text_is_refused_before_anything_starts() {
    let folder = tempfile::tempdir().unwrap();
    assert!(Process::refusal(slackwater(&["demo"]).arg(folder.path())).await.contains("has no text files"));
}
