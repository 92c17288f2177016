use std::os::unix::fs::PermissionsExt;

use super::provider::{CLIENT, Provider, SECRET, Signature, new_key};
use crate::harness::*;

struct Site {
    app: TestApp,
    provider: Provider,
}

impl Site {
    async fn start() -> Self {
        let provider = Provider::start().await;
        let flags = [
            ["--oidc-issuer", &provider.url],
            ["--oidc-client-id", CLIENT],
            ["--oidc-grant", "client:g if groups=data"],
            ["--oidc-grant", "admin if groups=platform"],
        ];
        let secret = vec![("SLACKWATER_OIDC_CLIENT_SECRET", SECRET.to_owned())];
        let app = TestApp::start_with(flags.as_flattened(), secret).await;
        for group in ["g", "other"] {
            app.put(&format!("/groups/{group}"), json!({ "launcher": { "kind": "external" } }))
                .await
                .expect(201);
        }
        Self { app, provider }
    }

    /// A browser that has been to the provider, and the path at which it is to come back.
    async fn leave(&self, next: &str, changes: &Value, signature: &Signature) -> (Browser, String) {
        let mut browser = Browser::new(&self.app);
        let sent = browser.open(&format!("/sign-on?next={next}")).await;
        let back = self.provider.authorize(sent.header("location"), changes, signature);
        (browser, back.strip_prefix(&self.app.url).unwrap().to_owned())
    }

    async fn sign_on(&self, changes: Value) -> Browser {
        let (mut browser, back) = self.leave("/jobs", &changes, &Signature::Right).await;
        let answer = browser.open(&back).await;
        answer.expect(303);
        assert_eq!(answer.header("location"), "/jobs");
        browser
    }

    async fn refusal(&self, changes: Value, signature: Signature) -> String {
        let (mut browser, back) = self.leave("/", &changes, &signature).await;
        let answer = browser.open(&back).await;
        assert!(matches!(answer.status, 401 | 403), "{changes}: {}", answer.status);
        assert_eq!(browser.open("/jobs").await.status, 303);
        answer.one("main")
    }
}

#[tokio::test]
async fn a_person_gets_the_role_and_groups_of_their_claims_and_events_name_them() {
    let site = Site::start().await;
    let mut analyst = site.sign_on(json!({})).await;
    analyst.page("/groups/g").await;
    for path in ["/groups/other", "/tokens"] {
        assert_eq!(analyst.open(path).await.status, 403);
    }
    let mut admin = site.sign_on(json!({ "email": "ops@example.org", "groups": ["data", "platform"] })).await;
    admin.fill_in("/groups/other/pause", &[]).await.expect(303);
    assert_eq!(site.app.list("/events?kind=group_changed").await[0]["actor"], "ops@example.org");

    site.app.pass("12h").await;
    assert_eq!(analyst.open("/jobs").await.status, 303);
}

#[tokio::test]
async fn every_wrong_answer_is_refused_with_its_cause() {
    let site = Site::start().await;
    for (changes, signature, cause) in [
        (json!({ "iss": "http://127.0.0.1:9" }), Signature::Right, "Invalid issuer"),
        (json!({ "aud": "another" }), Signature::Right, "Invalid audience"),
        (json!({ "aud": [CLIENT, "another"] }), Signature::Right, "Invalid audience"),
        (json!({ "nonce": "another" }), Signature::Right, "Invalid nonce"),
        (json!({ "nonce": null }), Signature::Right, "Invalid nonce"),
        (json!({ "exp": 1_700_000_000 }), Signature::Right, "Expired"),
        (json!({}), Signature::Of(new_key().into()), "Signature verification failed"),
        (json!({}), Signature::None, "Signature verification failed"),
        (json!({ "groups": ["sales"] }), Signature::Right, "no --oidc-grant gives you a role"),
        (json!({ "groups": null }), Signature::Right, "no --oidc-grant gives you a role"),
    ] {
        let said = site.refusal(changes, signature).await;
        assert!(said.contains(cause), "{cause}: {said}");
    }
    assert_eq!(site.app.list("/tokens").await.len(), 0);
}

#[tokio::test]
async fn a_new_key_works_at_once_and_the_old_one_does_not() {
    let site = Site::start().await;
    site.sign_on(json!({})).await;
    let old = site.provider.rotate_key();
    assert!(site.refusal(json!({}), Signature::Of(old.into())).await.contains("Signature"));
    site.sign_on(json!({})).await;
}

#[tokio::test]
async fn an_answer_counts_once_in_the_browser_that_asked_and_leads_to_no_other_site() {
    let site = Site::start().await;
    let (mut own, back) = site.leave("//example.org", &json!({}), &Signature::Right).await;
    let (mut stranger, strangers_back) = site.leave("/", &json!({}), &Signature::Right).await;
    assert!(stranger.open(&back).await.one("main").contains("was not begun in this browser"));

    let mut copy = Browser::new(&site.app);
    copy.cookie.clone_from(&own.cookie);
    assert_eq!(own.open(&back).await.header("location"), "/");
    assert_ne!(own.cookie, copy.cookie);
    assert!(copy.open(&back).await.one("main").contains("invalid_grant"));

    site.app.pass("30min").await;
    assert!(stranger.open(&strangers_back).await.one("main").contains("has taken too long"));
}

#[tokio::test]
async fn tokens_work_while_the_provider_is_down() {
    let Site { app, provider } = Site::start().await;
    drop(provider);
    let page = Browser::new(&app).open("/sign-on").await;
    assert!(page.one("main").contains("The provider of sign-on cannot be used"));
    Browser::of_admin(&app).await.page("/").await;
    assert!(app.cli("doctor").await.stdout.contains("The provider of sign-on cannot be used"));
}

async fn log_in(site: &Site) -> String {
    let mut login =
        Process::spawn(&mut site.app.script("unset SLACKWATER_TOKEN; slackwater login --no-browser"));
    let link = async || Some(login.stderr().split_once(&site.app.url)?.1.split_once('\n')?.0.to_owned());
    let link = eventually("it prints a link", link).await;
    assert_eq!(Browser::of_admin(&site.app).await.open(&link).await.status, 403);

    let mut browser = site.sign_on(json!({})).await;
    let question = browser.page(&link).await;
    let heading = question.one("h1");
    assert!(login.stderr().contains(heading.rsplit(' ').next().unwrap().trim_end_matches('?')), "{heading}");
    assert!(!login.has_ended());
    browser.submit(&question, &[]).await.expect(303);
    Outcome::of(login).await.ok()
}

#[tokio::test]
async fn the_command_line_logs_in_through_the_browser_until_it_logs_out_expires_or_is_revoked() {
    let site = Site::start().await;
    let app = &site.app;
    let own =
        async |arguments: &str| app.sh(&format!("unset SLACKWATER_TOKEN; slackwater {arguments}")).await;
    assert!(log_in(&site).await.contains("analyst@example.org"));
    assert_eq!(files_under(&app.path("config"))[0].metadata().unwrap().permissions().mode() & 0o777, 0o600);
    app.write("job.yaml", "{ group: g, stages: [{ name: s, command: ['true'] }] }");
    assert_eq!(own("job submit job.yaml --json").await.json()["submitted_by"], "analyst@example.org");
    own("token list").await.fails(4, "");

    app.pass("7d").await;
    own("whoami").await.fails(4, "`slackwater login` gets a new one");
    log_in(&site).await;
    app.cli("token revoke analyst@example.org").await.ok();
    own("whoami").await.fails(4, "revoked");
    assert_eq!(app.list("/tokens").await.len(), 0);

    log_in(&site).await;
    own("logout").await.ok();
    assert_eq!(each(app.list("/tokens").await, "origin"), json!(["sign_on"]));
    assert_eq!(files_under(&app.path("config")).len(), 0);
}

#[tokio::test]
async fn a_server_without_sign_on_says_so_and_half_of_the_settings_are_refused() {
    let app = TestApp::start(&[]).await;
    app.cli("login --no-browser").await.fails(4, "no single sign-on");
    assert_eq!(Browser::new(&app).page("/sign-in").await.texts("#sign-on"), [""; 0]);
    let serve =
        "serve --data-dir other --listen 127.0.0.1:0 --oidc-issuer http://127.0.0.1:9 --oidc-client-id a";
    app.cli(serve).await.fails(2, "--oidc-grant");
}
