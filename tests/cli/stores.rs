//! Commands that use a store.

use crate::{harness::*, stores::app_with};

#[tokio::test]
async fn the_command_line_uploads_files_and_refuses_what_is_none() {
    let store = TestStore::in_folder();
    let app = app_with(&store, "idle").await;
    let script = "printf 'a\\r\\n\\377' > one; : > two; echo c > 'th ree'; slackwater dataset upload -g g --id d one two 'th ree'";
    for _ in 0..2 {
        assert_eq!(app.sh(script).await.ok(), "d");
    }
    app.sh("slackwater dataset read d > all; cat one two 'th ree' | cmp - all").await.ok();
    assert!(
        app.sh("slackwater dataset get d")
            .await
            .ok()
            .lines()
            .any(|line| line.starts_with("Stored") && line.ends_with("3 partitions"))
    );
    for (file, cause) in
        [("missing", "No such file"), (".", "it is a folder"), ("/dev/null", "not a plain file")]
    {
        app.sh(&format!("slackwater dataset upload -g g one {file}")).await.fails(2, cause);
    }
    assert_eq!(app.list("/datasets").await.len(), 1);
}

#[tokio::test]
async fn run_sends_each_file_to_its_task_and_again_when_resumed() {
    let store = TestStore::in_folder();
    let app = app_with(&store, "idle").await;
    app.sh("mkdir -p 'in/a b'; echo 1 > in/x.txt; echo 22 > 'in/a b/$(y).txt'; echo 333 > ./-z").await.ok();
    let list = "printf '%s\\n' in/x.txt 'in/a b/$(y).txt' ./-z";
    // A task sees its own file and no other.
    let run = format!(
        "{list} | slackwater run -g g --transfer -- sh -c 'cat \"$SLACKWATER_ITEM\" -; find . -type f'"
    );
    assert_eq!(app.sh(&run).await.ok(), "1\n./in/x.txt\n22\n./in/a b/$(y).txt\n333\n./-z");
    until("the files are released with the results", async || store.contents().await.is_empty()).await;

    let gate = app.path("gate").display().to_string();
    let run = format!(
        "{list} | slackwater run -g g --transfer -- sh -c 'test -e {gate} && wc -c < \"$SLACKWATER_ITEM\"'"
    );
    app.sh(&run).await.fails(1, "--transfer");
    let job = app.list("/jobs").await.remove(0)["id"].take();
    let resume = format!("rm -r in; touch {gate}; slackwater run --resume {} --transfer", text(&job));
    assert_eq!(app.sh(&resume).await.ok(), "2\n3\n4");
    until("they are released after that too", async || app.list("/datasets").await.is_empty()).await;

    for (item, cause) in [
        ("/etc/hostname", "go to a folder above"),
        ("../a", "go to a folder above"),
        ("gone", "No such file"),
    ] {
        app.sh(&format!("echo {item} | slackwater run -g g --transfer -- cat")).await.fails(2, cause);
    }
}

#[tokio::test]
async fn a_kept_run_keeps_no_executor_and_a_deleted_group_no_object() {
    let store = TestStore::in_folder();
    let app = app_with(&store, "idle").await;
    assert_eq!(app.sh("seq 3 | slackwater run -g g --keep -- echo").await.ok(), "1\n2\n3");
    app.settles_at(0).await;
    let (job, launched) = (app.list("/jobs").await.remove(0), app.list("/executors").await.len());
    assert_eq!(app.sh(&format!("slackwater run --keep --resume {}", text(&job["id"]))).await.ok(), "1\n2\n3");
    assert_eq!(app.list("/executors").await.len(), launched);

    assert!(!store.contents().await.is_empty());
    app.delete("/groups/g?force=true").await.expect(204);
    until("its objects are deleted", async || store.contents().await.is_empty()).await;
}
