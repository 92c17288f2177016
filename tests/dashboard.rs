use scraper::{Html, Selector};

use crate::harness::*;

/// Keeps one cookie, and follows no redirect.
struct Browser<'a> {
    app: &'a TestApp,
    cookie: String,
}

impl Browser<'_> {
    async fn send(&mut self, request: reqwest::RequestBuilder) -> Reply {
        let reply = Reply::to(request.header("cookie", &self.cookie)).await;
        if reply.headers.contains_key("set-cookie") {
            self.cookie = reply.header("set-cookie").split(';').next().unwrap().to_owned();
        }
        reply
    }

    async fn open(&mut self, path: &str) -> Reply {
        self.send(self.app.http.get(format!("{}{path}", self.app.url))).await
    }

    async fn post(&mut self, path: &str, csrf_token: &str, token: &str) -> Reply {
        self.send(
            self.app
                .http
                .post(format!("{}{path}", self.app.url))
                .form(&[("csrf_token", csrf_token), ("token", token)]),
        )
        .await
    }

    async fn csrf_token(&mut self, path: &str) -> String {
        let page = Html::parse_document(self.open(path).await.text());
        page.select(&Selector::parse("[name=csrf_token]").unwrap())
            .next()
            .unwrap()
            .attr("value")
            .unwrap()
            .to_owned()
    }

    async fn sign_in(&mut self, token: &str) -> Reply {
        let csrf_token = self.csrf_token("/sign-in").await;
        self.post("/sign-in", &csrf_token, token).await
    }
}

fn browser(app: &TestApp) -> Browser<'_> {
    Browser { app, cookie: String::new() }
}

fn texts(page: &Reply, selector: &str) -> Vec<String> {
    let (page, selector) = (Html::parse_document(page.text()), Selector::parse(selector).unwrap());
    page.select(&selector).map(|node| node.text().collect::<String>().trim().to_owned()).collect()
}

#[tokio::test]
async fn the_overview_shows_groups_executors_and_datasets_with_names_as_text() {
    let app = TestApp::start(&[]).await;
    let mut browser = browser(&app);
    browser.sign_in(ADMIN_TOKEN).await;
    assert_eq!(texts(&browser.open("/").await, ".empty").len(), 3);

    app.put("/groups/g", json!({ "launcher": { "kind": "external" } })).await.expect(201);
    let hostile = "<script>alert(1)</script>";
    let mut executor =
        Scripted::register_as(&app, json!({ "group": "g", "slots": 2, "name": hostile })).await;
    app.submit_stage(json!({ "command": ["true"], "count": 5 })).await;
    let tasks = executor.take().await;
    executor
        .sync(json!({ "running": [tasks[1]["attempt"]], "finished": [Scripted::success(&tasks[0])] }))
        .await;
    app.round().await;

    let page = browser.open("/").await;
    assert_eq!(texts(&page, "#groups tbody tr > *")[..8], ["g", "external", "2", "2", "0", "0", "–", "2"]);
    assert_eq!(texts(&page, "#executors tbody tr > *")[..6], [hostile, "g", "active", "2 of 2", "1", "1 B"]);
    assert_eq!(texts(&page, "#datasets tbody td")[..5], ["g", "s", "filling", "1 of 5", "1 B"]);
    assert_eq!(texts(&page, "script:not([src])").len(), 0);
    assert!(page.header("content-security-policy").starts_with("default-src 'none'"));
}

#[tokio::test]
async fn nothing_is_shown_before_signing_in_or_after_signing_out() {
    let app = TestApp::start(&[]).await;
    let mut browser = browser(&app);
    assert_eq!(browser.open("/").await.header("location"), "/sign-in");
    let refused = browser.sign_in("guess").await;
    assert_eq!((refused.status, texts(&refused, "[role=alert]").len()), (401, 1));
    browser.post("/sign-in", "forged", ADMIN_TOKEN).await.expect(403);

    let signed_in = browser.sign_in(ADMIN_TOKEN).await;
    assert!(signed_in.header("set-cookie").contains("HttpOnly; SameSite=Lax"));
    assert_eq!(texts(&browser.open("/").await, "#account"), ["admin (admin)"]);
    browser.post("/sign-out", "forged", "").await.expect(403);

    let (session, csrf_token) = (browser.cookie.clone(), browser.csrf_token("/").await);
    browser.post("/sign-out", &csrf_token, "").await.expect(303);
    browser.cookie = session;
    browser.open("/").await.expect(303);
}

#[tokio::test]
async fn the_printed_link_signs_in_once() {
    let mut app = TestApp::start(&[]).await;
    let link = app.server.says("Sign in once with ").await.replace(&app.url, "");
    let (mut first, mut second) = (browser(&app), browser(&app));
    first.open(&link).await.expect(303);
    first.open("/").await.expect(200);
    second.open(&link).await.expect(401);
    second.open("/").await.expect(303);
}

#[tokio::test]
async fn revoking_a_token_ends_its_session() {
    let app = TestApp::start(&[]).await;
    let created = app.post("/tokens", json!({ "name": "guest", "role": "viewer" })).await.expect(201);
    let mut browser = browser(&app);
    browser.sign_in(text(&created["token"])).await;
    browser.open("/").await.expect(200);
    app.delete(&format!("/tokens/{}", text(&created["id"]))).await.expect(204);
    browser.open("/").await.expect(303);
}
