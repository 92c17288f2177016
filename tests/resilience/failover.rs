use slackwater_client::Client;
use slackwater_model::{JobSpec, JobState, Registration, StageSpec};

use crate::harness::*;

fn job() -> JobSpec {
    JobSpec::new("g", vec![StageSpec::new("s", ["echo", "hi"])])
}

#[tokio::test]
async fn a_submit_whose_answer_is_lost_goes_to_the_next_server_and_makes_one_job() {
    let app = TestApp::with_external_group().await;
    let proxy = Proxy::to(&app.url).await;
    let client = Client::new(&format!("{}, {}/", proxy.url, app.url), ADMIN_TOKEN).unwrap();
    proxy.cut_at("201 Created", 1);
    let submitted = client.submit(&job()).await.unwrap();
    assert!(proxy.has_cut());
    assert_eq!(each(app.list("/jobs").await, "id"), json!([submitted.id]));

    // It stays with the server that answered.
    proxy.cut_at("200 OK", 1);
    client.job(submitted.id).await.unwrap();
    assert!(!proxy.has_cut());
}

#[tokio::test]
async fn a_call_that_is_not_safe_to_repeat_only_goes_on_if_it_never_arrived() {
    let app = TestApp::with_external_group().await;
    let (proxy, registration) =
        (Proxy::to(&app.url).await, Registration { group: "g".into(), slots: 1, ..Default::default() });
    proxy.cut_at("201 Created", 1);
    let client = Client::new(&format!("{},{}", proxy.url, app.url), ADMIN_TOKEN).unwrap();
    assert!(client.register(&registration).await.is_err_and(|error| error.is_transient()));
    assert_eq!(app.list("/executors").await.len(), 1);

    // Bound but not listening, so that connections are refused and nobody else can take the port.
    let closed = tokio::net::TcpSocket::new_v4().unwrap();
    closed.bind("127.0.0.1:0".parse().unwrap()).unwrap();
    let client =
        Client::new(&format!("http://{},{}", closed.local_addr().unwrap(), app.url), ADMIN_TOKEN).unwrap();
    client.register(&registration).await.ok().unwrap();
    assert_eq!(app.list("/executors").await.len(), 2);
}

#[tokio::test]
async fn an_executor_and_a_client_leave_a_server_that_has_gone_silent() {
    let app = TestApp::with_external_group().await;
    let proxy = Proxy::to(&app.url).await;
    let urls = format!("{},{}", proxy.url, app.url);
    let (_executor, _) = app.start_executor(&mut app.executor_command(&urls, "e")).await;
    proxy.set(Weather::Stalled);
    let client = Client::new(&urls, ADMIN_TOKEN).unwrap();
    let ended = client.wait(client.submit(&job()).await.unwrap().id).await.unwrap();
    assert_eq!(ended.state, JobState::Succeeded);
    assert_eq!(app.outcomes(&format!("/jobs/{}", ended.id)).await, json!([["succeeded"]]));
}

#[tokio::test]
async fn waiting_for_a_job_outlasts_a_restart() {
    let mut app = TestApp::with_external_group().await;
    let client = Client::new(&app.url, ADMIN_TOKEN).unwrap();
    let id = client.submit(&job()).await.unwrap().id;
    let proxy = Proxy::to(&app.url).await;
    proxy.stall_at("wait=", 1);
    let through_proxy = Client::new(&proxy.url, ADMIN_TOKEN).unwrap();
    let waiting = tokio::spawn(async move { through_proxy.wait(id).await });
    until("it waits", async || proxy.has_stalled()).await;
    proxy.set(Weather::Cut);
    app.restart().await;
    proxy.set(Weather::Clear);
    client.cancel(id).await.unwrap();
    assert_eq!(waiting.await.unwrap().unwrap().state, JobState::Cancelled);
}
