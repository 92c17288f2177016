//! A form that is posted twice, late, or after its session has ended.

use super::{Scene, quiet_app};
use crate::harness::*;

#[tokio::test]
async fn a_post_that_is_repeated_at_once_or_later_does_one_thing_and_gives_one_answer() {
    let Scene { app, executor, job, .. } = &Scene::new().await;
    app.put("/groups/h", local_group(json!({ "enabled": false }))).await.expect(201);
    let revoke = format!("/tokens/{}/revoke", text(&app.list("/tokens").await[0]["id"]));
    let (mut first, (_replica, other_server)) = (Browser::of_admin(app).await, app.replica().await);
    let mut second = Browser::new(&other_server);
    second.cookie.clone_from(&first.cookie);

    for (path, entries, kind) in [
        ("/groups/h/launch".to_owned(), &[][..], "scaled_up"),
        ("/new/group".to_owned(), &[("name", "new")], "group_created"),
        ("/groups/new/edit".to_owned(), &[("data.result_ttl", "1h")], "group_changed"),
        ("/groups/new/delete".to_owned(), &[], "group_deleted"),
        ("/new/token".to_owned(), &[("name", "new")], "token_created"),
        (revoke, &[], "token_revoked"),
        (format!("{job}/cancel"), &[], "job_cancelled"),
        (format!("{job}/retry"), &[], "job_retried"),
        (format!("{}/stop", executor.path), &[], "executor_stopping"),
    ] {
        let count = async || app.list(&format!("/events?kind={kind}")).await.len();
        let (page, before) = (first.page(&path).await, count().await);
        let (a, b) = tokio::join!(first.submit(&page, entries), second.submit(&page, entries));
        for repeat in [b, first.submit(&page, entries).await] {
            assert_eq!((repeat.status, repeat.header("location")), (303, a.header("location")), "{path}");
        }
        assert_eq!(count().await, before + 1, "{path}");
    }
    first.fill_in("/groups/h/launch", &[]).await.expect(303);
    assert_eq!(app.list("/executors?group=h").await.len(), 2);
}

#[tokio::test]
async fn the_second_click_that_revokes_ones_own_token_does_not_say_that_nothing_was_changed() {
    let app = quiet_app().await;
    let token = app.post("/tokens", json!({ "name": "own", "role": "admin" })).await.expect(201);
    let mut browser = Browser::signed_in(&app, text(&token["token"])).await;
    let page = browser.page(&format!("/tokens/{}/revoke", text(&token["id"]))).await;
    for _ in 0..2 {
        assert_eq!(browser.submit(&page, &[]).await.header("location"), "/tokens");
    }
}

#[tokio::test]
async fn a_form_outlives_the_twelve_hours_of_its_session() {
    let app = quiet_app().await;
    let mut browser = Browser::of_admin(&app).await;
    let form = browser.page("/new/job").await;
    app.pass("11h 59min").await;
    browser.page("/").await;
    app.pass("2min").await;
    browser.open("/").await.expect(303);

    let sign_in =
        browser.submit(&form, &[("stages[0].command", "echo \"<b>\""), ("stages[0].items", "a\r\nb")]).await;
    assert_eq!(sign_in.status, 401);
    let mistyped = browser.submit(&sign_in, &[("token", "mistyped")]).await;
    assert!(!mistyped.text().contains("mistyped"));
    let back = browser.submit(&mistyped, &[("token", ADMIN_TOKEN)]).await;
    assert!(back.one("#warning").contains("nothing was changed") && !back.text().contains(ADMIN_TOKEN));
    assert_eq!(app.list("/jobs").await.len(), 0);

    let job = browser.submit(&back, &[]).await.header("location").to_owned();
    let stage = json!({ "name": "main", "command": ["echo", "<b>", "{item}"], "items": ["a", "b"] });
    assert_eq!(app.read(&format!("{job}/spec")).await["stages"], json!([stage]));
}

#[tokio::test]
async fn a_form_from_another_site_is_neither_done_nor_shown() {
    let app = quiet_app().await;
    let mut browser = Browser::of_admin(&app).await;
    let entries = [("form_key", "any"), ("name", "planted"), ("role", "admin")];
    for cookie in [browser.cookie.as_str(), ""] {
        let post = app.http.post(format!("{}/new/token", app.url)).form(&entries);
        let reply = Reply::to(post.header("cookie", cookie).header("sec-fetch-site", "same-site")).await;
        assert!(matches!(reply.status, 303 | 403) && !reply.text().contains("planted"));
    }
    // Without that header it may be the user's own, and is shown.
    assert_eq!(browser.post("/new/token", &entries).await.status, 403);
    assert_eq!(app.list("/tokens").await.len(), 0);
}

#[tokio::test]
async fn what_was_entered_for_a_group_that_is_deleted_meanwhile_is_kept() {
    let app = quiet_app().await;
    let mut browser = Browser::of_admin(&app).await;
    let (edit, job) = (browser.page("/groups/g/edit").await, browser.page("/new/job").await);
    app.delete("/groups/g").await.expect(204);

    let job = browser.submit(&job, &[("stages[0].command", "typed")]).await;
    assert!(job.one("#group-error").contains("there is no group g"));
    let edit = browser.submit(&edit, &[("data.result_ttl", "9h")]).await;
    assert!(edit.one("#warning").starts_with("Group g has been deleted"));
    browser.submit(&edit, &[]).await.expect(303);
    assert_eq!(app.read("/groups/g").await["spec"]["data"]["result_ttl"], "9h");
    let job = browser.submit(&job, &[]).await.header("location").to_owned();
    assert_eq!(app.read(&format!("{job}/spec")).await["stages"][0]["command"], json!(["typed"]));
}
