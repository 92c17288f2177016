use std::collections::{BTreeMap, BTreeSet};

use super::Scene;
use crate::harness::*;

/// Every page that links lead to from the overview. Of those that differ only in their filters' values, one.
async fn crawl(browser: &mut Browser) -> BTreeMap<String, Reply> {
    let (mut pages, mut kinds, mut queue) = (BTreeMap::new(), BTreeSet::new(), vec!["/".to_owned()]);
    while let Some(address) = queue.pop() {
        let here = url::Url::parse(&format!("http://dashboard.invalid{address}")).unwrap();
        let names: BTreeSet<_> = here.query_pairs().map(|(name, _)| name.into_owned()).collect();
        let is_download = here.path().contains("/partitions/")
            || ["/spec", "/result", "/csv"].iter().any(|it| here.path().ends_with(it));
        if address == "/docs/" || is_download || !kinds.insert((here.path().to_owned(), names)) {
            continue;
        }
        let page = browser.page(&address).await;
        for link in page.attributes("a", "href") {
            queue.push(
                here.join(&link).unwrap()[url::Position::BeforePath..url::Position::AfterQuery].to_owned(),
            );
        }
        pages.insert(address, page);
    }
    pages
}

/// The last word of each address that has a form to post.
fn actions(pages: &BTreeMap<String, Reply>) -> BTreeSet<&str> {
    let dialogs = pages.iter().filter(|(_, page)| !page.texts("main form[method=post]").is_empty());
    dialogs.map(|(address, _)| address.split('?').next().unwrap().rsplit('/').next().unwrap()).collect()
}

/// Every address that takes a POST.
async fn all_actions(Scene { app, executor, job, dataset, .. }: &Scene) -> Vec<String> {
    let token = format!("/tokens/{}", text(&app.list("/tokens").await[0]["id"]));
    let all: [(&str, &[&str]); 7] = [
        ("/new", &["group", "job", "token", "webhook"]),
        ("/webhooks/w", &["delete"]),
        ("/groups/g", &["edit", "pause", "resume", "launch", "delete"]),
        (&executor.path, &["drain", "call-off", "stop"]),
        (job, &["cancel", "change", "retry", "release", "call-off", "extend"]),
        (
            dataset,
            &["release", "call-off", "extend", "hold", "holds/019b5673-2f40-7000-8000-8e3c41d2a7f0/end"],
        ),
        (&token, &["revoke"]),
    ];
    all.into_iter()
        .flat_map(|(subject, verbs)| verbs.iter().map(move |verb| format!("{subject}/{verb}")))
        .collect()
}

#[tokio::test]
async fn hostile_text_stays_text_on_every_page() {
    let hostile = r#""'><script>alert(1)</script><b data-injected onclick=x>&amp;</textarea></title>"#;
    let scene = Scene::with_name(hostile).await;
    let launcher = json!({ "kind": "local", "command": [hostile], "env": { "A": hostile } });
    scene.app.put("/groups/h", json!({ "launcher": launcher })).await.expect(201);
    let webhook = json!({ "name": "w", "url": format!("http://127.0.0.1:9/{hostile}") });
    scene.app.post("/webhooks", webhook).await.expect(201);
    let job = json!({ "labels": { "note": hostile }, "stages": [{ "name": "s", "command": ["true"] }] });
    scene.app.as_client(hostile).await.submit(job).await;
    scene.app.post("/groups/h/launch", json!({ "count": 1 })).await.expect(202);
    until("the launch fails", async || scene.app.read("/groups/h/status").await["launch_error"].is_string())
        .await;

    let pages = crawl(&mut Browser::of_admin(&scene.app).await).await;
    for (address, page) in &pages {
        assert_eq!(
            page.texts("script:not([src]), [data-injected], [onclick], [style]"),
            [""; 0],
            "{address}"
        );
        assert!(page.header("content-security-policy").starts_with("default-src 'none'"));
    }
    let shown = [
        (scene.job.as_str(), ["h1 bdi", "#task-s-0 code", "#failure-s-1 summary .quiet"]),
        (&scene.executor.path, ["h1 bdi", "#summary a[href*=host]", "#tasks tbody tr:first-child .text"]),
    ];
    for (address, selectors) in shown {
        assert_eq!(selectors.map(|selector| pages[address].one(selector)), [hostile; 3]);
    }
    assert_eq!(pages[&scene.job].one(".log"), format!("{hostile} secret-log"));
    assert!(pages["/"].one(".launches_fail").contains(hostile));

    Scripted::register_as(&scene.app, json!({ "group": "g", "slots": 1, "name": "a\u{202e}b" })).await;
    let events = Browser::of_admin(&scene.app).await.page("/events?group=g").await;
    assert_eq!(events.texts(".message")[0], "a\u{fffd}b registered with 1 slot.");
}

#[tokio::test]
async fn each_role_is_offered_only_what_it_may_do_and_refused_the_rest() {
    let scene = Scene::new().await;
    scene.app.put("/groups/h", local_group(json!({}))).await.expect(201);
    let client = ["cancel", "change", "extend", "hold", "job", "release"];
    let operator = [&client[..], &["drain", "launch", "stop"]].concat();
    for (role, groups, offered) in [
        ("viewer", &[][..], &[][..]),
        ("reader", &["g"], &[]),
        ("client", &["g"], &client),
        ("operator", &[], &operator),
    ] {
        let mut browser = scene.browser_of(role, groups).await;
        let pages = crawl(&mut browser).await;
        assert_eq!(actions(&pages), offered.iter().copied().collect(), "{role}");
        let mentions = |secret: &str| pages.values().any(|page| page.text().contains(secret));
        assert_eq!([mentions("secret-log"), mentions("secret-argument")], [role != "viewer"; 2]);
        assert_eq!(pages[&scene.job].texts("#task-s-0 code").len(), usize::from(role != "viewer"));

        let (csrf_token, events) = (browser.csrf_token().await, scene.app.list("/events").await);
        for address in all_actions(&scene).await {
            let verb = address.rsplit('/').next().unwrap();
            let like_one_offered = [
                ("retry", "cancel"),
                ("end", "hold"),
                ("call-off", if address.starts_with("/executors") { "drain" } else { "release" }),
            ]
            .into_iter()
            .find(|(own, _)| *own == verb);
            if !offered.contains(&like_one_offered.map_or(verb, |(_, other)| other)) {
                assert_eq!(
                    browser.post(&address, &[("csrf_token", &csrf_token), ("form_key", "any")]).await.status,
                    403,
                    "{role} {address}"
                );
            }
        }
        assert_eq!(scene.app.list("/events").await, events);
    }
    scene.browser_of("viewer", &[]).await.open(&format!("{}/result", scene.job)).await.expect(403);
}

#[tokio::test]
async fn a_token_for_another_group_sees_nothing_of_this_one() {
    let scene = Scene::with_name("belongs-to-g").await;
    scene.app.put("/groups/h", local_group(json!({}))).await.expect(201);
    let mut browser = scene.browser_of("client", &["h"]).await;
    assert!(crawl(&mut browser).await.values().all(|page| !page.text().contains("belongs-to-g")));
    let attempt = format!("/attempts/{}", text(&scene.running[0]));
    let pages = ["/groups/g", "/jobs?group=g", &scene.job, &scene.dataset, &scene.executor.path, &attempt]
        .map(str::to_owned);
    for address in pages.into_iter().chain(all_actions(&scene).await).filter(|address| address != "/new/job")
    {
        assert_eq!(browser.open(&address).await.status, 403, "{address}");
    }
    assert_eq!(
        browser.fill_in("/new/job", &[("group", "g"), ("stages[0].command", "true")]).await.status,
        403
    );
}

#[tokio::test]
async fn no_action_is_taken_without_the_sessions_own_csrf_token() {
    let scene = Scene::new().await;
    let (mut browser, mut other) = (Browser::of_admin(&scene.app).await, Browser::of_admin(&scene.app).await);
    scene.app.post("/webhooks", json!({ "name": "w", "url": "http://127.0.0.1:9" })).await.expect(201);
    let (foreign, events) = (other.csrf_token().await, scene.app.list("/events").await);
    for address in all_actions(&scene).await {
        for entries in
            [&[][..], &[("csrf_token", "")], &[("csrf_token", foreign.as_str()), ("form_key", "any")]]
        {
            assert_eq!(browser.post(&address, entries).await.status, 403, "{address}");
        }
        // Looking at a confirmation does nothing either.
        browser.page(&address).await;
        assert!(
            Browser::new(&scene.app).post(&address, &[]).await.header("location").starts_with("/sign-in")
        );
    }
    assert_eq!(scene.app.list("/events").await, events);
}
