use crate::harness::*;

#[tokio::test]
async fn on_a_real_day_responsive_is_cheaper_and_quicker_than_amoros_defaults() {
    let (dir, day) = (tempfile::tempdir().unwrap(), repository().join("benchmarks/facebook-2009.csv"));
    let amoro = dir.path().join("<amoro>.properties");
    let properties = ["enabled=true", "max-parallelism=128", "executor-parallelism=4"]
        .map(|line| format!("dynamic-allocation.{line}\n"));
    std::fs::write(&amoro, properties.concat()).unwrap();
    let mut command = slackwater(&[
        "simulate",
        "--boot",
        "10s",
        "--json",
        "--policy",
        "benchmarks/responsive.yaml",
        "--policy",
    ]);
    command.arg(amoro).arg(day).arg("--svg").arg(dir.path().join("day.svg")).current_dir(repository());
    let results = Outcome::of(Process::spawn(&mut command)).await.json();

    let figure = |policy: usize, name: &str| results[policy][name].as_f64().unwrap();
    let cost = |policy| figure(policy, "slot_seconds") / figure(policy, "work_seconds");
    assert!(cost(0) <= 1.5 && figure(0, "mean_wait_seconds") <= 19.5, "{results}");
    // Amoro's own class, replayed in steps of a second, pays 4.58 and waits 31.1 s with 429 launches.
    for (simulated, amoros) in
        [(cost(1), 4.58), (figure(1, "mean_wait_seconds"), 31.1), (figure(1, "launches"), 429.0)]
    {
        assert!((simulated / amoros - 1.0).abs() < 0.1, "{results}");
    }
    assert!(
        figure(0, "p95_wait_seconds") > figure(0, "mean_wait_seconds")
            && results[0]["policy"] == "benchmarks/responsive.yaml"
    );

    let picture =
        scraper::Html::parse_fragment(&std::fs::read_to_string(dir.path().join("day.svg")).unwrap());
    assert_eq!(picture.select(&scraper::Selector::parse("path.load, path.capacity").unwrap()).count(), 4);
    assert!(picture.root_element().text().any(|text| text.contains("<amoro>.properties: 4.")));
    for axis in ["Slots", "Time since the start"] {
        assert_eq!(picture.root_element().text().filter(|text| *text == axis).count(), 2);
    }
}

#[tokio::test]
async fn a_live_groups_jobs_are_replayed_under_its_own_policy_or_another() {
    let app = TestApp::with_external_group().await;
    app.write("two.yaml", "dynamic_allocation: {enabled: true, max_parallelism: 2}");
    app.cli("simulate --group g --policy two.yaml").await.fails(3, "has finished no task");
    let mut executor = Scripted::register(&app, 3).await;
    app.submit_stage(json!({ "command": ["true"], "count": 3 })).await;
    let tasks = executor.take().await;
    app.pass("10min").await;
    executor.sync(json!({ "finished": Vec::from_iter(tasks.iter().map(Scripted::success)) })).await;

    let result = app.cli("simulate --group g --policy two.yaml --boot 0s --json").await.json()[0].take();
    let minutes = |name: &str| (result[name].as_f64().unwrap() / 600.0).round() * 10.0;
    assert_eq!(
        (minutes("work_seconds"), minutes("p95_wait_seconds"), &result["launches"]),
        (30.0, 10.0, &json!(2))
    );

    app.cli("simulate --group g").await.fails(2, "g: dynamic_allocation.enabled: must be true");
    app.cli("simulate --group g --policy two.yaml --boot 1h").await.fails(2, "boot_timeout: is 3min");
    app.put("/groups/g", local_group(json!({}))).await.expect(200);
    assert!(app.cli("simulate --group g").await.ok().lines().nth(1).unwrap().starts_with("g  "));
}

/// Of the group's history, on ten slots that are always there.
async fn minutes_worked_and_paid(app: &TestApp) -> [f64; 2] {
    app.write("ten.yaml", "dynamic_allocation: {enabled: true, min_parallelism: 10, max_parallelism: 10}");
    let result = app.cli("simulate --group g --policy ten.yaml --boot 0s --json").await.json()[0].take();
    [("work_seconds", 1.0), ("slot_seconds", 10.0)]
        .map(|(name, slots)| (result[name].as_f64().unwrap() / slots / 600.0).round() * 10.0)
}

#[tokio::test]
async fn a_cancelled_job_is_replayed_with_what_it_finished_and_its_retry_when_that_came() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 4).await;
    let job = app.submit_stage(json!({ "command": ["true"], "count": 4, "output": false })).await;
    let tasks = executor.take().await;
    app.pass("10min").await;
    let finished = Vec::from_iter(tasks[2..].iter().map(Scripted::success));
    executor.sync(json!({ "finished": finished, "running": each(&tasks[..2], "attempt") })).await;
    app.post(&format!("{job}/cancel"), json!({})).await.expect(200);
    assert_eq!(minutes_worked_and_paid(&app).await, [20.0, 10.0]);

    app.pass("5h").await;
    app.post(&format!("{job}/retry"), json!({})).await.expect(200);
    let tasks = executor.take().await;
    app.pass("20min").await;
    executor.sync(json!({ "finished": Vec::from_iter(tasks.iter().map(Scripted::success)) })).await;
    assert_eq!(minutes_worked_and_paid(&app).await, [4.0 * 10.0 + 2.0 * 20.0, 10.0 + 300.0 + 20.0]);
}

#[tokio::test]
async fn a_large_stage_is_sampled_from_all_over() {
    let app = TestApp::with_external_group().await;
    let mut executor = Scripted::register(&app, 1000).await;
    app.submit_stage(json!({ "command": ["true"], "count": 2000, "output": false })).await;
    let mut tasks = executor.take().await;
    for span in ["1h", "3h"] {
        app.pass(span).await;
        let finished = Vec::from_iter(tasks.iter().map(Scripted::success));
        tasks = executor.sync(json!({ "finished": finished })).await["start"].as_array().unwrap().clone();
    }
    let [worked, _] = minutes_worked_and_paid(&app).await;
    assert_eq!((worked / 60.0 / 1000.0).round(), 1.0 + 3.0);
}
