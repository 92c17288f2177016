//! The Rust client, and reads that are shared, abandoned or broken.

use futures_util::TryStreamExt;
use reqwest::Method;
use slackwater_client::{Client, Error, ResultStream};
use slackwater_model::{InputMode, InputSpec, JobId, JobSpec, JobState, StageSpec};

use crate::harness::*;

/// Far more than the buffers between an executor and a reader hold.
const LINES: u32 = 3_000_000;

/// Two large partitions with a marker between them, and a second dataset beside the result.
async fn large_job(client: &Client) -> JobId {
    let large = StageSpec::new("large", ["sh", "-c", &format!("seq {LINES}; echo marker {{index}}")])
        .with_items(["a", "b"]);
    let job =
        client.submit(&JobSpec::new("g", vec![StageSpec::new("beside", ["echo"]), large])).await.unwrap();
    assert_eq!(client.wait(job.id).await.unwrap().state, JobState::Succeeded);
    job.id
}

fn large_result() -> Vec<u8> {
    let numbers = std::process::Command::new("seq").arg(LINES.to_string()).output().unwrap().stdout;
    [&numbers, &b"marker 0\n"[..], &numbers, b"marker 1\n"].concat()
}

async fn read_rest(stream: &mut ResultStream) -> Result<Vec<u8>, Error> {
    Ok(stream.try_collect::<Vec<_>>().await?.concat())
}

async fn start() -> (TestApp, Client) {
    let app = TestApp::with_executors(1, 2).await;
    app.patch("/groups/g", json!({ "data": { "result_ttl": "1h" } })).await.expect(200);
    let client = Client::new(&app.url, ADMIN_TOKEN).unwrap();
    (app, client)
}

#[tokio::test]
async fn dropping_a_stream_frees_the_jobs_data_whether_it_was_finished_abandoned_or_failed() {
    let (app, client) = start().await;
    for ending in ["finished", "abandoned", "never polled", "failed"] {
        let job = large_job(&client).await;
        let mut stream = client.result(job).await.unwrap();
        match ending {
            "finished" => assert!(read_rest(&mut stream).await.unwrap() == large_result()),
            "abandoned" => assert!(stream.try_next().await.unwrap().is_some()),
            "failed" => {
                std::fs::remove_file(
                    app.partition_files()
                        .iter()
                        .find(|file| file.to_str().unwrap().contains("-1@1@"))
                        .unwrap(),
                )
                .unwrap();
                assert!(read_rest(&mut stream).await.is_err());
            }
            _ => {}
        }
        assert!(!app.partition_files().is_empty());
        drop(stream);
        until(&format!("the data of the {ending} stream is gone"), async || {
            app.list("/datasets").await.is_empty()
        })
        .await;
        assert_eq!(
            (app.partition_files().len(), client.job(job).await.unwrap().state),
            (0, JobState::Succeeded)
        );
    }
}

#[tokio::test]
async fn without_client_side_cleanup_the_data_stays_until_its_ttl() {
    let (app, client) = start().await;
    let client = client.client_side_cleanup(false);
    let stages = vec![
        StageSpec::new("a", ["echo", "kept"]),
        StageSpec::new("b", ["cat"]).with_input(InputSpec::stage("a", InputMode::All)),
    ];
    let job = client.wait(client.submit(&JobSpec::new("g", stages)).await.unwrap().id).await.unwrap();
    let dataset = app.dataset_of(&format!("/jobs/{}", job.id), 1).await;
    for _twice in 0..2 {
        assert_eq!(read_rest(&mut client.result(job.id).await.unwrap()).await.unwrap(), b"kept\n");
        until("its holds have ended", async || app.list(&format!("{dataset}/holds")).await.is_empty()).await;
    }
    app.pass("50min").await;
    assert_eq!(app.read(&dataset).await["state"], "complete");
    app.pass("10min").await;
    assert_eq!(app.reaches(&dataset, "released").await["release_reason"], "expired");
}

/// Fault 12, with a plain HTTP reader, whose only protection is the hold of its read in flight.
#[tokio::test]
async fn a_second_reader_in_mid_stream_gets_all_its_bytes() {
    let (app, client) = start().await;
    let job = large_job(&client).await;
    let second = app.request(Method::GET, &format!("/jobs/{job}/result")).send().await.unwrap();

    let mut first = client.result(job).await.unwrap();
    read_rest(&mut first).await.unwrap();
    first.close().await.unwrap();
    assert_eq!(app.read(&app.dataset_of(&format!("/jobs/{job}"), 1).await).await["release_pending"], true);

    assert!(second.bytes().await.unwrap() == large_result());
    until("the data is gone", async || app.partition_files().is_empty()).await;
}

/// Fault 12: the download is cut, and by then another reader has asked for the release.
#[tokio::test]
async fn a_download_that_is_cut_resumes_even_though_another_reader_has_finished() {
    let (app, client) = start().await;
    let (job, proxy) = (large_job(&client).await, Proxy::to(&app.url).await);
    let mut stream = Client::new(&proxy.url, ADMIN_TOKEN).unwrap().result(job).await.unwrap();
    client.result(job).await.unwrap().close().await.unwrap();

    proxy.cut_at("\n20000", 1);
    assert!(read_rest(&mut stream).await.unwrap() == large_result());
    assert!(proxy.has_cut());
}

#[tokio::test]
async fn a_read_survives_a_hand_off_and_a_restart_of_the_server() {
    let (mut app, client) = start().await;
    let job = large_job(&client).await;
    let (mut stream, plain) = (
        client.result(job).await.unwrap(),
        app.request(Method::GET, &format!("/jobs/{job}/result")).send().await.unwrap(),
    );
    let first = stream.try_next().await.unwrap().unwrap();

    let holder = app.settles_at(1).await.remove(0);
    app.launch(1).await;
    app.post(&format!("{holder}/drain"), json!({})).await.expect(202);
    app.reaches(&holder, "gone").await;
    assert!(plain.bytes().await.unwrap() == large_result());
    app.restart().await;
    assert!([&first[..], &read_rest(&mut stream).await.unwrap()].concat() == large_result());
}

#[tokio::test]
async fn a_result_resumes_from_any_byte_but_not_across_a_retry() {
    let (app, _) = start().await;
    let job =
        app.submit_stage(json!({ "command": ["printf", "{item}"], "items": ["abc", "", "defg"] })).await;
    app.ends(&job, "succeeded").await;
    let etag = app.get(&format!("{job}/result")).await.header("etag").to_owned();
    let part = |range: String| {
        Reply::to(
            app.request(Method::GET, &format!("{job}/result"))
                .header("range", range)
                .header("if-range", &etag),
        )
    };
    for start in 0..7 {
        assert_eq!(part(format!("bytes={start}-")).await.text(), &"abcdefg"[start..]);
    }
    assert_eq!(part("bytes=2-4".into()).await.text(), "cde");

    app.delete(&format!("{job}/data?wait=1min")).await.expect(202);
    app.post(&format!("{job}/retry"), json!({})).await.expect(200);
    app.ends(&job, "succeeded").await;
    assert_eq!(part("bytes=2-".into()).await.status, 200);
}

#[tokio::test]
async fn the_result_of_a_failed_job_is_an_error_that_says_why_and_releases_nothing() {
    let (app, client) = start().await;
    let job = app.submit(json!({ "on_failure": "continue", "stages": [{ "name": "s", "command": ["test", "{index}", "=", "0"], "count": 2, "max_attempts": 1 }] })).await;
    let id = text(&app.ends(&job, "failed").await["id"]).parse().unwrap();
    let error = client.result(id).await.unwrap_err();
    assert!(
        error.code() == Some("job_not_succeeded") && error.to_string().contains("task 1 of stage s failed"),
        "{error}"
    );
    assert_eq!(each(app.list("/datasets").await, "state"), json!(["filling"]));
}
