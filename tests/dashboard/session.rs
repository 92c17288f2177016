use crate::harness::*;

#[tokio::test]
async fn nothing_is_shown_before_signing_in_or_after_signing_out() {
    let app = TestApp::start(&[]).await;
    let mut browser = Browser::new(&app);
    assert_eq!(browser.open("/").await.header("location"), "/sign-in");
    let refused = browser.fill_in("/sign-in", &[("token", "guess")]).await;
    assert_eq!((refused.status, refused.texts("[role=alert]").len()), (401, 1));
    browser.post("/sign-in", &[("csrf_token", "forged"), ("token", ADMIN_TOKEN)]).await.expect(403);

    let signed_in = browser.fill_in("/sign-in", &[("token", ADMIN_TOKEN)]).await;
    assert!(signed_in.header("set-cookie").contains("HttpOnly; SameSite=Lax"));
    assert_eq!(browser.page("/").await.one("#account"), "admin");
    browser.post("/sign-out", &[("csrf_token", "forged")]).await.expect(403);

    let (session, csrf_token) = (browser.cookie.clone(), browser.csrf_token().await);
    browser.post("/sign-out", &[("csrf_token", &csrf_token)]).await.expect(303);
    browser.cookie = session;
    browser.open("/").await.expect(303);
}

#[tokio::test]
async fn signing_in_leads_to_the_page_that_was_asked_for_and_never_to_another_site() {
    let app = TestApp::start(&[]).await;
    let mut browser = Browser::new(&app);
    let sign_in = browser.open("/jobs?state=failed").await.header("location").to_owned();
    assert_eq!(
        browser.fill_in(&sign_in, &[("token", ADMIN_TOKEN)]).await.header("location"),
        "/jobs?state=failed"
    );
    for next in ["//other.invalid", "https://other.invalid", "/\\other.invalid", "/\t/other.invalid", "/\n"] {
        let signed_in = browser.fill_in("/sign-in", &[("token", ADMIN_TOKEN), ("next", next)]).await;
        assert_eq!(signed_in.header("location"), "/");
    }
}

#[tokio::test]
async fn the_printed_link_signs_in_once() {
    let mut app = TestApp::start(&[]).await;
    let link = app.server.says("Sign in once with ").await.replace(&app.url, "");
    let (mut first, mut second) = (Browser::new(&app), Browser::new(&app));
    first.open(&link).await.expect(303);
    first.open("/").await.expect(200);
    second.open(&link).await.expect(401);
    second.open("/").await.expect(303);
}

#[tokio::test]
async fn a_token_is_shown_briefly_to_one_session_and_revoking_it_ends_its_session() {
    let app = TestApp::start(&[]).await;
    let mut admin = Browser::of_admin(&app).await;
    let refused = admin.fill_in("/new/token", &[("name", "guest"), ("role", "client")]).await;
    assert_eq!(refused.one("#groups-error"), "Groups must list at least one group for the role client.");
    let warned = admin.submit(&refused, &[("groups", "a, b")]).await;
    let address = admin.submit(&warned, &[]).await.header("location").to_owned();
    let secret = admin.page(&address).await.one("#secret");
    assert_eq!(Browser::of_admin(&app).await.page(&address).await.texts("#secret").len(), 0);
    app.pass_in_outage("3min").await;
    assert_eq!(admin.page(&address).await.texts("#secret").len(), 0);
    let mut guest = Browser::signed_in(&app, &secret).await;
    assert_eq!(guest.page("/").await.one("#account"), "guest (client)");
    assert_eq!(guest.page("/").await.one(".empty"), "This token is for a, b, and there is no such group.");

    let tokens = admin.page("/tokens").await;
    assert_eq!(tokens.texts("#tokens tbody tr > *")[..3], ["guest", "client", "a, b"]);
    assert!(!tokens.text().contains(&secret));
    admin.fill_in(&tokens.attributes("#tokens a", "href")[0], &[]).await.expect(303);
    guest.open("/").await.expect(303);
}
