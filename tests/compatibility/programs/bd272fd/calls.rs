//! Every documented method of the client, against a server.

use std::{
    io::{BufRead, BufReader, Write},
    net::TcpListener,
};

use bytes::Bytes;
use futures_util::{Stream, TryStreamExt};
use slackwater_client::{Client, Result, model::*};

pub async fn make_each(client: &Client) -> Result<()> {
    let mut spec = GroupSpec::new(LauncherSpec::Local { command: None, env: None });
    let allocation = spec.dynamic_allocation.insert(AllocationSpec::default());
    (allocation.enabled, allocation.max_parallelism) = (Some(true), Some(1));
    let group: Group = client.put_group("local", &spec).await?;
    assert_eq!((&client.group("local").await?, &group.spec), (&group, &spec));
    assert!(client.groups().await?.contains(&group));

    let job = run_a_job(client).await?;
    read_and_release(client, job).await?;
    let executors: Vec<Executor> = client.executors("local").await?;
    assert_eq!(executors[0].origin, Origin::Launched);
    let events: Page<Event> = client.events("local").await?;
    assert!(events.items.iter().any(|event| event.kind == "job_succeeded"));

    client.put_group("own", &GroupSpec::new(LauncherSpec::External {})).await?;
    be_an_executor(client).await?;
    let () = client.delete_group("own", true).await?;
    assert_eq!(client.group("own").await.unwrap_err().code(), Some("not_found"));
    Ok(())
}

async fn run_a_job(client: &Client) -> Result<Job> {
    let stages = vec![
        StageSpec::new("say", ["echo", "{item}"]).with_items(["ebb", "flood"]),
        StageSpec::new("shout", ["tr", "a-z", "A-Z"]).with_input(InputSpec::stage("say", InputMode::Each)),
    ];
    let spec = JobSpec::new("local", stages);
    let job: Job = client.submit_once(&spec, "key").await?;
    assert_eq!(client.submit_once(&spec, "key").await?.id, job.id);
    assert_eq!(client.wait(job.id).await?.state, JobState::Succeeded);
    let tasks: Vec<Task> = client.tasks(job.id, Some(TaskState::Succeeded)).await?;
    assert_eq!(tasks.len(), 4);
    client.job(job.id).await
}

async fn text(bytes: impl Stream<Item = Result<Bytes>>) -> Result<String> {
    Ok(String::from_utf8(bytes.try_collect::<Vec<_>>().await?.concat()).unwrap())
}

async fn read_and_release(client: &Client, job: Job) -> Result<()> {
    let (id, minute) = (job.stages[1].dataset.clone().unwrap(), Duration::from_mins(1));
    let mut result = client.clone().client_side_cleanup(false).result(job.id).await?;
    assert_eq!(text(&mut result).await?, "EBB\nFLOOD\n");
    let () = result.close().await?;

    let mut partitions: Page<Partition> = client.partitions(&id, None).await?;
    assert_eq!(text(client.read_partition(&id, partitions.items.remove(1))).await?, "FLOOD\n");
    let dataset: Dataset = client.set_ttl(&id, Lifetime::Never).await?;
    assert_eq!((dataset.state, dataset.expires_at), (DatasetState::Complete, None));

    let hold: Hold = client.hold(&id, minute).await?;
    assert_eq!(client.renew_hold(&id, hold.id, Duration::from_mins(10)).await?.id, hold.id);
    assert!(client.release_dataset(&id).await?.release_pending);
    let () = client.end_hold(&id, hold.id).await?;
    let released: Vec<Dataset> = client.release_job_data(job.id).await?;
    assert!(released.iter().any(|dataset| dataset.id == id));
    while client.dataset(&id).await?.state != DatasetState::Released {
        tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    }
    Ok(())
}

/// Every partition is `abc`. Returns the URL.
fn serve_partitions() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    std::thread::spawn(move || {
        for mut stream in listener.incoming().flatten() {
            BufReader::new(&stream).lines().map_while(|line| line.ok()).find(String::is_empty);
            drop(stream.write_all(b"HTTP/1.1 200 OK\r\nContent-Length: 3\r\nConnection: close\r\n\r\nabc"));
        }
    });
    url
}

async fn be_an_executor(client: &Client) -> Result<()> {
    let mut first = StageSpec::default();
    (first.name, first.payload) = ("first".to_owned(), Some(serde_json::json!({ "rows": 3 })));
    let second = StageSpec::new("second", ["cat"]).with_input(InputSpec::stage("first", InputMode::All));
    let job = client.submit(&JobSpec::new("own", vec![first.clone(), second])).await?.id;
    assert_eq!(client.cancel(job).await?.state, JobState::Cancelled);
    assert_eq!(client.retry(job).await?.state, JobState::Running);
    let status: GroupStatus = client.group_status("own").await?;
    assert_eq!(status.slots, Slots { active: 0, booting: 0, draining: 0, busy: 0 });

    let data_url = Some(serve_partitions());
    let registration = Registration {
        group: "own".to_owned(),
        slots: 1,
        name: None,
        host: None,
        data_url,
        capabilities: None,
    };
    let registered: Registered = client.register(&registration).await?;
    let own = client.with_token(registered.token);
    let (mut seq, mut finished, mut stages) = (0, Vec::new(), Vec::new());
    while client.job(job).await?.state == JobState::Running {
        seq += 1;
        let request =
            SyncRequest { seq, wait_ms: 100, finished: std::mem::take(&mut finished), ..Default::default() };
        let answer: SyncAnswer =
            own.sync(registered.id, &request, std::time::Duration::from_secs(60)).await?;
        for task in answer.start {
            if task.has_inputs {
                let inputs: Page<Source> = own.inputs(task.attempt, None).await?;
                assert_eq!((inputs.items.len(), inputs.items[0].bytes), (1, 3));
            } else {
                assert_eq!(task.payload, first.payload);
            }
            let output = Some(Output { bytes: 3, sha256: None });
            finished.push(FinishedAttempt {
                output,
                ..FinishedAttempt::new(task.attempt, ReportedOutcome::Succeeded)
            });
            stages.push(task.stage);
        }
    }
    assert_eq!(
        (client.job(job).await?.state, stages.join(" ")),
        (JobState::Succeeded, "first second".into())
    );
    assert_eq!(text(client.result(job).await?).await?, "abc");
    Ok(())
}
