//! Job files that can be committed, and files that are sent along.

use crate::{harness::*, stores::app_with};

#[tokio::test]
async fn paths_are_relative_to_the_file_and_tasks_get_the_path_of_the_caller() {
    let app = TestApp::with_executors(1, 2).await;
    let files = "mkdir -p p/data/old p/bin tools; cd p; echo 1 > data/b.txt; echo 22 > 'data/a $(x).txt'; echo 3 > data/.hidden.txt
        echo 4444 > data/old/c.txt; printf '\\xef\\xbb\\xbfx\\r\\n\\r\\ny\\r\\n' > list.txt; printf 'n;m\\n1;2\\n' > rows.CSV
        echo 'wc -c \"$1\"' > bin/size; echo 'echo mine' > ../tools/mine; chmod +x bin/size ../tools/mine";
    app.sh(files).await.ok();
    for (stage, result) in [
        (r#"command: [bin/size, "{item}"], items: {glob: "data/*.txt"}"#, "3 data/a $(x).txt\n2 data/b.txt"),
        (r#"command: [cat, "{item}"], items: {glob: "**/c.txt"}"#, "4444"),
        (r#"command: [cat, "{item}"], items: {glob: data/b*}, cwd: bin"#, "1"),
        (r#"command: [cat, b.txt], cwd: data"#, "1"),
        (r#"command: [echo, "{item}"], items: {file: list.txt}"#, "x\ny"),
        (r#"command: [echo, "{m}{n}"], items: {file: rows.CSV}"#, "21"),
        (
            r#"command: [echo, "{a}{b}"], items: {product: {b: [x, 0.5], a: {from: 1, to: 2}}}"#,
            "1x\n10.5\n2x\n20.5",
        ),
        (r#"command: [mine]"#, "mine"),
        (r#"command: [mine], env: {PATH: /bin}, max_attempts: 1, tolerate: 1}, {name: t, command: [ls]"#, ""),
    ] {
        app.write("p/job.yaml", format!("group: g\nstages: [{{name: s, {stage}}}]"));
        let script = "cd tools; PATH=$PWD:$PATH slackwater job submit ../p/job.yaml | xargs slackwater job result --wait";
        assert_eq!(app.sh(script).await.ok(), result, "{stage}");
    }
    assert_eq!(app.list("/jobs").await[0]["is_partial"], true);

    let submit = "slackwater job submit p/job.yaml --idempotency-key k";
    assert_eq!(app.sh(submit).await.ok(), app.sh(&format!("PATH=$PATH:/other {submit}")).await.ok());
    app.write("p/job.yaml", "group: g\nstages: [{name: s, command: [cat, list.txt]}]");
    app.cli("job submit p/job.yaml").await.fails(0, "without list.txt; `cwd: .`");
    for (items, cause) in [
        ("{glob: '*.png'}", "matches nothing in"),
        ("{glob: '[a'}", "bad glob"),
        ("{file: none.txt}", "cannot read"),
        ("{product: {a: []}}", "must give a a list"),
        ("{product: {a: {from: 1, to: 9999}, b: {from: 1, to: 9999}}}", "at most 2000000 points"),
        ("{globs: a}", "must be a list, or have one of"),
    ] {
        app.write("p/job.yaml", format!("group: g\nstages: [{{name: s, command: [echo], items: {items}}}]"));
        app.cli("job submit p/job.yaml").await.fails(2, cause);
    }
    app.write("p/titled.csv", "Report,\nrate,seed\n1,2\n");
    for (items, cause) in [("{file: titled.csv}", "only Report"), ("{product: {rat: [1]}}", "only rat")] {
        app.write(
            "p/job.yaml",
            format!("stages: [{{name: s, command: [echo, '{{rate}}'], items: {items}}}]"),
        );
        app.cli("job submit p/job.yaml").await.fails(2, &format!("has no column rate, {cause}"));
    }
}

#[tokio::test]
async fn a_parameter_is_data_wherever_it_stands() {
    let app = TestApp::with_external_group().await;
    let job = r#"
group: g
params: {tries: 2, label: 1.5, sizes: [1, 2]}
name: "run {params.label}"
stages:
  - name: s
    command: [echo, "{params.sizes}", "-l={params.label}", "{literal:params.label}"]
    env: {count: "{params.tries}"}
    max_attempts: {params.tries}
    items: "{params.sizes}"
"#;
    app.write("job.yaml", job);
    let spec = async |flags: &str| {
        let spec = app
            .sh(&format!("slackwater job submit job.yaml {flags} | xargs slackwater job spec"))
            .await
            .json();
        let stage = &spec["stages"][0];
        json!([spec["name"], stage["command"], stage["env"], stage["max_attempts"], stage["items"]])
    };
    assert_eq!(
        spec("").await,
        json!(["run 1.5", ["echo", "1", "2", "-l=1.5", "{params.label}"], { "count": "2" }, 2, ["1", "2"]])
    );
    assert_eq!(
        spec("--set tries=5 --set 'label={item} $(a)=1' --set sizes=3.10").await,
        json!(["run {item} $(a)=1", ["echo", "3.10", "-l={literal:item} $(a)=1", "{params.label}"], { "count": "5" }, 5, ["3.10"]])
    );
    app.cli("job submit job.yaml --set trys=1").await.fails(2, "only label, sizes, tries");
    app.cli("job submit job.yaml --set tries=many").await.fails(2, "max_attempts: must be a whole number");
    for (old, new, cause) in [
        (r#"[echo, "{params.sizes}""#, r#"[sh, -c, "{params.label}""#, "command[2]: is a script"),
        (r#"[echo, "{params.sizes}""#, r#"[sh, -c, {params.label}"#, "command[2]"),
        ("-l={params.label}", "{params.lable}", "no parameter lable"),
        ("-l={params.label}", "-l={params.sizes}", "since that is a list"),
    ] {
        app.write("job.yaml", job.replace(old, new));
        app.cli("job submit job.yaml").await.fails(2, cause);
    }
    // Without `params`, a file means what it always did.
    app.write("job.yaml", r#"{group: g, stages: [{name: s, command: [echo, "{params.x}"]}]}"#);
    assert_eq!(spec("").await[1], json!(["echo", "{params.x}"]));
}

#[tokio::test]
async fn files_go_up_once_and_each_task_has_its_own() {
    let store = TestStore::in_folder();
    let app = app_with(&store, "idle").await;
    let files = "mkdir -p lib/empty lib/.git; echo old > lib/word; head -c 2000000 /dev/zero > lib/big; ln -s word lib/link
        echo 'echo $(cat lib/word lib/link; ls -A lib; wc -c < lib/big) $1; echo changed > lib/word; grep -q new lib/link' > go; chmod +x go";
    app.sh(files).await.ok();
    let run = "seq 3 | slackwater run -g g --with go --with lib/ --keep-failed-output -- ./go";
    let expected = |word: &str| {
        Vec::from_iter((1..4).map(|item| format!("{word} {word} big empty link word 2000000 {item}")))
            .join("\n")
    };
    let sent = async || {
        app.list("/datasets").await.iter().filter(|it| text(&it["id"]).starts_with("files-")).count()
    };
    for _ in 0..2 {
        let failed = app.sh(&format!("touch go; {run}")).await;
        failed.fails(1, "3 of 3 items failed");
        assert_eq!((failed.stdout.trim_end(), sent().await), (&*expected("old"), 1));
    }
    let job = app.list("/jobs").await.remove(0)["id"].take();
    let resume = format!("echo new > lib/word; slackwater run --resume {} --with go --with lib", text(&job));
    assert_eq!(app.sh(&resume).await.ok(), expected("new"));

    let release =
        "slackwater dataset list | grep -o '^files-[^ ]*' | xargs -n 1 slackwater dataset release --wait";
    app.sh(release).await.ok();
    assert_eq!(app.sh(run).await.ok(), expected("new"));
    app.sh("echo 1 > in; echo in | slackwater run -g g --transfer --with go -- ls go").await.ok();

    for (flags, cause) in [
        ("--with none", "No such file"),
        ("--with /dev/null", "neither a plain file"),
        ("--with go --with lib/../go", "would be at go too"),
    ] {
        app.sh(&format!("echo 1 | slackwater run -g g {flags} -- true")).await.fails(2, cause);
    }
    app.patch("/groups/g", json!({ "data": { "store": null } })).await.expect(200);
    app.sh("echo other > go; echo 1 | slackwater run -g g --with go -- true").await.fails(5, "has no store");
}
