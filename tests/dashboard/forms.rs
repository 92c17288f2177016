use crate::harness::*;

const MAXIMUM: &str = "dynamic_allocation.max_parallelism";

#[tokio::test]
async fn each_fault_is_shown_beside_its_field_and_nothing_typed_is_lost() {
    let app = TestApp::start(&[]).await;
    let mut browser = Browser::of_admin(&app).await;
    let entries = [
        ("name", "etl"),
        (MAXIMUM, "many"),
        ("data.result_ttl", "5"),
        ("launcher.env", "A=1\r\nB=two words"),
    ];
    let refused = browser.fill_in("/new/group", &entries).await;
    assert_eq!(refused.status, 422);
    assert_eq!(refused.attributes("[aria-invalid]", "name"), [MAXIMUM, "data.result_ttl"]);
    let errors = [
        "Maximum slots must be a whole number from 0 to 1000000.",
        "Keep results for needs a unit, such as \"5s\" or \"5ms\".",
    ];
    assert_eq!(refused.texts(".field .error"), errors);
    assert_eq!(refused.texts("details[open] summary"), ["Data"]);
    assert_eq!(app.list("/groups").await.len(), 0);
    let too_low =
        browser.submit(&refused, &[(MAXIMUM, "2"), ("dynamic_allocation.min_parallelism", "3")]).await;
    assert_eq!(too_low.texts(".field .error")[0], "Minimum slots must be at most the maximum slots (2).");

    let created = browser.submit(&refused, &[(MAXIMUM, " 8 "), ("data.result_ttl", "5m")]).await;
    assert_eq!(created.header("location"), "/groups/etl");
    let spec = json!({
        "launcher": { "kind": "local", "env": { "A": "1", "B": "two words" } },
        "dynamic_allocation": { "enabled": true, "preset": "responsive", "max_parallelism": 8 },
        "data": { "result_ttl": "5min" },
    });
    assert_eq!(app.read("/groups/etl").await["spec"], spec);

    for name in ["etl", "", "a/b"] {
        assert_eq!(
            browser.fill_in("/new/group", &[("name", name)]).await.attributes("[aria-invalid]", "name"),
            ["name"]
        );
    }
    assert_eq!(app.read("/groups/etl").await["spec"], spec);
    let both = browser.fill_in("/new/group", &[("name", "a b"), (MAXIMUM, "0")]).await;
    assert_eq!(both.attributes("[aria-invalid]", "name"), ["name", MAXIMUM]);
}

#[tokio::test]
async fn a_group_gains_and_loses_an_engine_in_its_form() {
    let app = TestApp::with_external_group().await;
    let (mut browser, url) = (Browser::of_admin(&app).await, format!("http://{}", free_address()));
    let refused = browser.fill_in("/groups/g/edit", &[("engine.kind", "spark")]).await;
    assert_eq!(refused.attributes("[aria-invalid]", "name"), ["engine.url"]);
    browser.submit(&refused, &[("engine.url", &url), ("engine.args", "--memory '2 g'")]).await.expect(303);
    let engine = json!({ "kind": "spark", "url": url, "args": ["--memory", "2 g"] });
    assert_eq!(app.read("/groups/g").await["spec"]["engine"], engine);
    assert_eq!(browser.page("/groups/g").await.attributes("#engine-pages", "href"), [url]);

    let none = ["engine.kind", "engine.url", "engine.args"].map(|field| (field, ""));
    browser.fill_in("/groups/g/edit", &none).await.expect(303);
    assert_eq!(app.read("/groups/g").await["spec"]["engine"], Value::Null);
}

#[tokio::test]
async fn saving_a_form_unchanged_changes_no_setting() {
    let launcher = json!({ "kind": "local", "command": ["sh", "-c", "echo 'a'\nexit", ""], "env": { "KEY": "line 1\nline 2 " } });
    let app =
        TestApp::with_group(json!({ "launcher": launcher, "paused": true, "data": { "on_idle": "hold" } }))
            .await;
    let before = app.read("/groups/g").await["effective"].take();
    let mut browser = Browser::of_admin(&app).await;
    browser.fill_in("/groups/g/edit", &[]).await.expect(303);
    assert_eq!(app.read("/groups/g").await["effective"], before);

    browser.fill_in("/groups/g/edit", &[("launcher.kind", "external")]).await.expect(303);
    assert_eq!(app.read("/groups/g").await["spec"]["launcher"], json!({ "kind": "external" }));
}

#[tokio::test]
async fn a_change_by_someone_else_is_not_overwritten_without_a_warning() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let mut browser = Browser::of_admin(&app).await;
    let form = browser.page("/groups/g/edit").await;
    let other = app.post("/tokens", json!({ "name": "deploy-bot", "role": "admin" })).await.expect(201);
    let patch = json!({ "paused": true, "dynamic_allocation": { "max_parallelism": 6 } });
    app.with_token(text(&other["token"])).patch("/groups/g", patch).await.expect(200);

    let warned = browser.submit(&form, &[(MAXIMUM, "9")]).await;
    assert_eq!(warned.status, 412);
    let warning = [
        "deploy-bot has changed this group since you opened the form.",
        "Paused is now on; that is kept.",
        "Maximum slots is now 6; you have 9.",
    ];
    assert_eq!(warned.texts("#warning p")[..3], warning);
    let maximum =
        async || app.read("/groups/g").await["spec"]["dynamic_allocation"]["max_parallelism"].take();
    assert_eq!(maximum().await, 6);
    browser.submit(&warned, &[]).await.expect(303);
    assert_eq!(maximum().await, 9);
    assert_eq!(app.read("/groups/g").await["spec"]["paused"], true);
}

#[tokio::test]
async fn a_job_that_is_posted_twice_is_submitted_once_and_its_result_downloads() {
    let app = TestApp::with_group(local_group(json!({}))).await;
    let mut browser = Browser::of_admin(&app).await;
    assert_eq!(browser.page("/new/job?group=deleted").await.texts("#group [selected]"), ["deleted"]);
    let form = browser.page("/new/job").await;
    assert_eq!(browser.submit(&form, &[]).await.attributes("[aria-invalid]", "name"), ["stages[0].command"]);
    let entries = [
        ("stages[0].command", "echo 'got:' {item}"),
        ("stages[0].items", "\u{feff}café $HOME \r\n\r\nb; c\r\n"),
    ];
    let job = browser.submit(&form, &entries).await.header("location").to_owned();
    assert_eq!(browser.submit(&form, &entries).await.header("location"), job);
    assert_ne!(browser.submit(&form, &[("stages[0].command", "true")]).await.header("location"), job);

    app.ends(&job, "succeeded").await;
    let link = browser.page(&job).await.attributes("#download", "href").remove(0);
    let result = browser.page(&link).await;
    assert_eq!(result.text(), "got: café $HOME\ngot: b; c\n");
    assert!(result.header("content-disposition").starts_with("attachment"));
}

#[tokio::test]
async fn a_job_of_several_stages_is_submitted_as_json() {
    let app = TestApp::with_external_group().await;
    let mut browser = Browser::of_admin(&app).await;
    let broken = browser.fill_in("/new/job?as=json", &[("job", "{\n\"stages\": ]")]).await;
    assert!(broken.one("#job-error").contains("line 2"));
    let misspelt = browser
        .submit(&broken, &[("job", r#"{"group": "g", "stages": [{"name": "s", "comand": []}]}"#)])
        .await;
    assert!(misspelt.one("[role=alert]").contains("stages[0].comand is not a known field"));
    let example = browser.fill_in("/new/job?as=json", &[]).await;
    assert_eq!(
        each(app.read(example.header("location")).await["stages"].take(), "name"),
        json!(["count", "rank"])
    );
}

#[tokio::test]
async fn two_admins_variables_are_merged_and_a_clash_is_called_one() {
    let app =
        TestApp::with_group(json!({ "launcher": { "kind": "local", "env": { "A": "1", "B": "1" } } })).await;
    let (mut first, mut second) = (Browser::of_admin(&app).await, Browser::of_admin(&app).await);
    let late = second.page("/groups/g/edit").await;
    first.fill_in("/groups/g/edit", &[("launcher.env", "A=2\r\nC=first")]).await.expect(303);

    let clash = second.submit(&late, &[("launcher.env", "A=3\r\nB=1")]).await;
    assert!(clash.one("#warning").contains("the form has yours in place of theirs"));
    let merged = second.submit(&late, &[("launcher.env", "A=1\r\nB=1\r\nD=second")]).await;
    assert!(merged.one("#warning").contains("The form now has both"));
    second.submit(&merged, &[]).await.expect(303);
    assert_eq!(
        app.read("/groups/g").await["spec"]["launcher"]["env"],
        json!({ "A": "2", "C": "first", "D": "second" })
    );
}

#[tokio::test]
async fn switching_between_the_form_and_json_keeps_what_was_typed() {
    let app = TestApp::with_external_group().await;
    let mut browser = Browser::of_admin(&app).await;
    let switch = ("switch", "true");
    let json = browser
        .fill_in("/new/job", &[("stages[0].command", "wc -l"), ("stages[0].items", "a"), switch])
        .await;
    let job = json!({ "group": "g", "stages": [{ "name": "main", "command": ["wc", "-l", "{item}"], "items": ["a"] }] });
    assert_eq!(json.one("#job").parse::<Value>().unwrap(), job);
    assert_eq!(browser.submit(&json, &[switch]).await.attributes("input.code", "value"), ["wc -l {item}"]);

    let more = r#"{"stages": [{"name": "s", "payload": 1}]}"#;
    let stays = browser.submit(&json, &[("job", more), switch]).await;
    assert_eq!((stays.one("#job"), stays.texts("#warning p").len()), (more.to_owned(), 1));
    assert_eq!(app.list("/jobs").await.len(), 0);
}

#[tokio::test]
async fn a_command_in_the_form_does_what_it_would_under_run_or_is_refused_with_the_cure() {
    let app = TestApp::with_executors(1, 2).await;
    let mut browser = Browser::of_admin(&app).await;
    let (command, items) = ("stages[0].command", ("stages[0].items", "/dev/null"));
    for (typed, result) in [
        ("wc -l", "0 /dev/null\n"),
        ("echo issue '#12' {item}", "issue #12 /dev/null\n"),
        ("sh -c 'echo $A $1'", "1 /dev/null\n"),
    ] {
        let job =
            browser.fill_in("/new/job", &[(command, typed), items, ("stages[0].env", "export A=1")]).await;
        assert_eq!(app.result(job.header("location")).await, result);
    }
    for (typed, cure) in [
        ("echo {}", "write {item}"),
        ("echo a; echo b", "sh -c"),
        ("ls 2>&1", "sh -c"),
        ("echo issue #12 {item}", "single quotes"),
    ] {
        assert!(
            browser.fill_in("/new/job", &[(command, typed), items]).await.one(".field .error").contains(cure),
            "{typed}"
        );
    }
    let executor = browser.fill_in("/groups/g/edit", &[("launcher.command", "worker --tag #1")]).await;
    assert!(executor.one(".field .error").contains("single quotes"));
}
