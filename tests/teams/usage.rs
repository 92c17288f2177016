use std::collections::BTreeMap;

use slackwater_model::Time;

use crate::harness::*;

/// Worked, paid and cost of each row.
async fn rows(api: &Api, query: &str) -> BTreeMap<String, [f64; 3]> {
    let report = api.read(&format!("/usage?{query}")).await;
    let row = |row: &Value| {
        let amounts = ["worked_slot_hours", "paid_slot_hours", "cost"]
            .map(|it| row["usage"][it].as_f64().unwrap_or(0.0));
        (row["key"].as_str().unwrap_or("-").to_owned(), amounts)
    };
    report["items"].as_array().unwrap().iter().map(row).collect()
}

fn hours(from: &Value, to: &Value) -> f64 {
    let [from, to] = [from, to].map(|time| serde_json::from_value::<Time>(time.clone()).unwrap());
    to.0.duration_since(from.0).as_secs_f64() / 3600.0
}

async fn hours_of_attempts(api: &Api, job: &str) -> f64 {
    let tasks = api.list(&format!("{job}/tasks")).await;
    let attempts = tasks.iter().flat_map(|task| task["attempts"].as_array().unwrap());
    attempts.map(|attempt| hours(&attempt["started_at"], &attempt["finished_at"])).sum()
}

#[track_caller]
fn assert_near(measured: f64, right: f64) {
    assert!(right > 0.0 && (measured / right - 1.0).abs() < 0.001, "{measured} is not {right}");
}

#[tokio::test]
async fn usage_adds_up_to_the_attempts_own_times_also_once_history_is_pruned() {
    let mut app = TestApp::with_executors(2, 3).await;
    let (etl, vision) = (app.as_client("etl").await, app.as_client("vision").await);
    let fails_once = format!("sleep 0.1; mkdir {}/{{index}} && exit 1; true", app.path("").display());
    let stages = [
        (&etl, "a", 1, json!({ "command": ["true"], "count": 200 })),
        (&etl, "b", 1, json!({ "command": ["sh", "-c", fails_once], "count": 2, "max_attempts": 2 })),
        (&vision, "b", 3, json!({ "command": ["sleep", "0.2"], "count": 4 })),
    ];
    let mut right = BTreeMap::<String, f64>::new();
    for (owner, project, slots, mut stage) in stages {
        (stage["name"], stage["output"], stage["resources"]) =
            (json!("s"), json!(false), json!({ "slots": slots }));
        let job = owner.submit(json!({ "labels": { "project": project }, "stages": [stage] })).await;
        let name = text(&app.ends(&job, "succeeded").await["submitted_by"]).to_owned();
        let worked = f64::from(slots) * hours_of_attempts(&app, &job).await;
        for key in ["g".to_owned(), name, format!("project={project}")] {
            *right.entry(key).or_default() += worked;
        }
    }
    let check = async |api: &Api| {
        let mut all = BTreeMap::new();
        for by in ["group", "owner", "label"] {
            all.extend(rows(api, &format!("by={by}")).await);
        }
        right.iter().for_each(|(key, worked)| assert_near(all[key][0], *worked));
    };
    check(&app).await;
    assert_eq!(app.list("/jobs?label=project=b&owner=etl").await.len(), 1);

    app.delete("/groups/g?force=true").await.expect(204);
    app.settles_at(0).await;
    app.pass_in_outage("20d").await;
    app.restart().await;
    let attempts = "SELECT count(*)::text FROM closed_attempts";
    until("history is pruned", async || app.database.column(attempts).await == ["0"]).await;
    check(&app).await;
}

#[tokio::test]
async fn an_executors_whole_life_is_paid_by_those_who_worked_and_a_running_attempt_counts_once() {
    let app = TestApp::start(&["--heartbeat-timeout", "1h"]).await;
    app.put("/groups/g", json!({ "launcher": { "kind": "external" }, "price_per_hour": 0.5 }))
        .await
        .expect(201);
    let (mut executor, mut jobs) = (Scripted::register(&app, 8).await, Vec::new());
    for (owner, count) in [("etl", 3), ("vision", 1)] {
        let stage = json!({ "command": ["true"], "count": count, "output": false });
        jobs.push(app.as_client(owner).await.submit_stage(stage).await);
    }
    let tasks = executor.take().await;
    // In steps, since of a longer gap between rounds only an hour is paid. The last has no round at its end.
    for _ in 0..59 {
        app.pass("50min").await;
    }
    app.pass_in_outage("50min").await;
    let [worked, paid, _] = rows(&app, "by=owner").await["etl"];
    assert_near(worked, 150.0);
    assert_near(paid, 300.0);

    executor.sync(json!({ "finished": Vec::from_iter(tasks.iter().map(Scripted::success)) })).await;
    app.delete(&executor.path).await;
    app.pass("5h").await;
    let by_owner = rows(&app, "by=owner").await;
    for (measured, right) in [by_owner["etl"], by_owner["vision"]]
        .concat()
        .into_iter()
        .zip([150.0, 300.0, 18.75, 50.0, 100.0, 6.25])
    {
        assert_near(measured, right);
    }

    let report = app.read("/usage").await;
    let middle = text(&report["points"][1]["at"]);
    let [before, after] =
        [rows(&app, &format!("to={middle}")).await, rows(&app, &format!("from={middle}")).await];
    assert_near(before["g"][1] + after["g"][1], report["total"]["paid_slot_hours"].as_f64().unwrap());
    let page = Browser::of_admin(&app).await.page("/usage?by=owner").await;
    assert!(page.one("#cost").starts_with("25.0") && !page.texts("#summary svg").is_empty());
    assert!(
        app.cli("usage --by owner")
            .await
            .ok()
            .lines()
            .any(|line| line.starts_with("etl") && line.contains(" 18.7"))
    );
}

#[tokio::test]
async fn text_stays_text_in_the_export() {
    let app = TestApp::with_executors(1, 1).await;
    let names = ["=1+1", "007", "a;=b,\"c\"", "Zoë", "@SUM(A1)", "-2"];
    for name in names {
        let owner = app.as_client(name).await;
        owner.ends(&owner.submit_stage(json!({ "command": ["true"] })).await, "succeeded").await;
    }
    let file = app.cli("usage --by owner --csv").await.ok();
    let mut cells = Vec::from_iter(file.lines().skip(1).map(|line| line.rsplitn(4, ',').last().unwrap()));
    cells.retain(|cell| *cell != r#""""#);
    cells.sort_unstable();
    assert_eq!(
        cells,
        [r#""'-2""#, r#""'007""#, r#""'=1+1""#, r#""'@SUM(A1)""#, r#""Zoë""#, r#""a;=b,""c""""#]
    );
    let download = Browser::of_admin(&app).await.page("/usage/csv?by=owner").await;
    assert!(download.text().starts_with("\u{feff}\"owner\",\"worked_slot_hours\""));
}

#[tokio::test]
async fn a_question_that_cannot_be_meant_names_its_field() {
    let app = TestApp::with_external_group().await;
    for (query, field) in [
        ("from=yesterday", "from"),
        ("from=2027-02-01&to=2027-01-01", "from"),
        ("to=2027-01-01T08:00", "to"),
        ("by=team", "by"),
        ("by=owner&label=project", "label"),
    ] {
        assert_eq!(app.get(&format!("/usage?{query}")).await.invalid_fields(), json!([field]), "{query}");
    }
    app.read("/usage?from=1970-01-01&to=9999-01-01").await;
    let labels = BTreeMap::from_iter((0..33).map(|number| (format!("l{number}"), "v")));
    let job = json!({ "group": "g", "labels": labels, "stages": [{ "name": "s", "command": ["true"] }] });
    assert_eq!(app.post("/jobs", job).await.invalid_fields(), json!(["labels"]));
}

#[tokio::test]
async fn labels_come_from_flags_files_and_the_form_and_stay_with_a_copy() {
    let app = TestApp::with_executors(1, 1).await;
    app.sh("echo a | slackwater run -g g --name first --label project=a=b --label cost.centre=7 -- echo")
        .await
        .ok();
    app.sh(
        "slackwater job get first --spec > job.json && slackwater job submit job.json --label cost.centre=8",
    )
    .await
    .ok();
    let first = app.list("/jobs").await.pop().unwrap();
    let copy = format!("/new/job?copy={}", text(&first["id"]));
    Browser::of_admin(&app).await.fill_in(&copy, &[]).await.expect(303);
    let labels = ["7", "8", "7"].map(|centre| json!({ "project": "a=b", "cost.centre": centre }));
    assert_eq!(each(app.list("/jobs").await, "labels"), json!(labels));
    assert_eq!(
        app.cli("job list --label cost.centre=8 --json").await.json()["items"].as_array().unwrap().len(),
        1
    );
    app.sh("echo a | slackwater run -g g --label project -- echo").await.fails(2, "--label");
}
