use crate::harness::*;

#[tokio::test]
async fn a_full_disk_fails_the_attempt_with_a_clear_reason_and_publishes_nothing() {
    let app = TestApp::with_external_group().await;
    // The reserve leaves it 300 MB, whatever the size of the disk.
    let disk = nix::sys::statvfs::statvfs(&app.path("")).unwrap();
    let free = u128::from(disk.blocks_available()) * u128::from(disk.fragment_size());
    let reserve = free.saturating_sub(300_000_000).to_string();
    let _executor =
        app.start_executor(app.executor_command(&app.url, "small").args(["--disk-reserve", &reserve])).await;

    // It would exit with 0 even after its output has been cut off.
    let job =
        app.submit_stage(json!({ "command": ["sh", "-c", "cat /dev/zero; true"], "max_attempts": 1 })).await;
    assert!(
        text(&app.ends(&job, "failed").await["error"]).contains("cannot write the output: the disk is full")
    );
    assert_eq!(app.read(&app.dataset_of(&job, 0).await).await["registered"], 0);
    assert_eq!(files_under(&app.path("small")).len(), 1, "only its lock is left");
    assert_eq!(app.result(&app.submit_stage(json!({ "command": ["echo", "fits"] })).await).await, "fits\n");
}

#[tokio::test]
async fn slots_short_of_disk_get_no_task_with_output_and_a_job_that_they_block_fails_in_time() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 2).await;
    let blocked = app.submit_stage(json!({ "command": ["true"] })).await;
    let free = app.submit_stage(json!({ "command": ["true"], "output": false })).await;
    let started = executor.sync(json!({ "disk_free_bytes": 1000 })).await["start"].take();
    assert_eq!(each(started, "job"), json!([free.replace("/jobs/", "")]));

    app.round().await;
    assert!(
        text(&app.read("/groups/g/status").await["explanation"])
            .starts_with("2 slots (1 short of disk) for 2 tasks")
    );
    app.pass("12min").await;
    assert_eq!(app.read(&blocked).await["state"], "running");
    app.pass("3min").await;
    assert!(
        text(&app.ends(&blocked, "failed").await["error"])
            .starts_with("every executor has been short of disk for 15min")
    );
    assert_eq!(app.read(&free).await["state"], "running");
}

#[tokio::test]
async fn slots_short_of_disk_meet_no_demand() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    Scripted::register(&app, 2).await.sync(json!({ "disk_free_bytes": 0 })).await;
    assert_eq!(
        app.result(&app.submit_stage(json!({ "command": ["echo", "elsewhere"] })).await).await,
        "elsewhere\n"
    );
}
