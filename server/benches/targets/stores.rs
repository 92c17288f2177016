//! A real S3 server behind a group: the requests that tiny partitions take, and a large one beside rclone.

use std::{
    path::Path,
    process::Stdio,
    sync::{
        Arc,
        atomic::{AtomicU64, Ordering},
    },
    time::{Duration, Instant},
};

use anyhow::{Context, ensure};
use serde_json::json;
use slackwater_model::{
    DatasetId, ExecutorState, InputMode, InputSpec, JobSpec, JobState, Lifetime, StageSpec,
};
use tempfile::TempDir;
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{TcpListener, TcpStream},
    process::{Child, Command},
    time::sleep,
};

use super::{
    burst::living,
    report::{Report, Target},
};
use crate::server::{PROGRAM, Server, Settings, TOKEN, peak_megabytes};

const TINY_PARTITIONS: u32 = 100_000;
const LARGE_BYTES: u64 = 5 << 30;
const MOST_MEGABYTES: f64 = 150.0;
const LOOK_EVERY: Duration = Duration::from_millis(20);

struct S3 {
    address: String,
    _process: Child,
    dir: TempDir,
}

fn repository() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/.."))
}

fn variables(address: &str) -> Vec<(&'static str, String)> {
    let fixed =
        [("AWS_ACCESS_KEY_ID", "test"), ("AWS_SECRET_ACCESS_KEY", "test-secret"), ("AWS_ALLOW_HTTP", "true")];
    let fixed =
        fixed.into_iter().chain([("AWS_REGION", "us-east-1"), ("SLACKWATER_STORE", "s=s3://results")]);
    fixed
        .map(|(name, value)| (name, value.to_owned()))
        .chain([("AWS_ENDPOINT", format!("http://{address}"))])
        .collect()
}

impl S3 {
    /// It returns once the server has stopped holding up writes, which it does in its first 15 s.
    async fn start() -> anyhow::Result<Self> {
        let dir = tempfile::tempdir()?;
        let address = TcpListener::bind("127.0.0.1:0").await?.local_addr()?.to_string();
        let mut command = Command::new(repository().join("tests/s3-server.sh"));
        command
            .arg(dir.path())
            .arg(&address)
            .envs(variables(&address))
            .stderr(Stdio::null())
            .stdout(Stdio::null());
        let s3 = Self { address, _process: command.kill_on_drop(true).spawn()?, dir };
        sleep(Duration::from_secs(20)).await;
        finish(s3.rclone().arg("copyto").arg(repository().join("Cargo.toml")).arg("s:results/probe")).await?;
        Ok(s3)
    }

    /// With its defaults.
    fn rclone(&self) -> Command {
        let mut command = Command::new(repository().join("target/s3/bin/rclone"));
        command.env_clear().arg("--quiet").arg("--config").arg(self.dir.path().join("none.conf"));
        let settings = [
            ("TYPE", "s3"),
            ("PROVIDER", "SeaweedFS"),
            ("ACCESS_KEY_ID", "test"),
            ("SECRET_ACCESS_KEY", "test-secret"),
        ];
        command.envs(settings.map(|(name, value)| (format!("RCLONE_CONFIG_S_{name}"), value)));
        command.env("RCLONE_CONFIG_S_ENDPOINT", format!("http://{}", self.address));
        command
    }
}

/// Returns its seconds, and its peak memory.
async fn finish(command: &mut Command) -> anyhow::Result<(f64, u64)> {
    // So that nobody pays for what the one before has left to be written.
    nix::unistd::sync();
    let (began_at, mut child, mut peak) = (Instant::now(), command.spawn()?, 0);
    let pid = child.id().context("it has ended")?;
    loop {
        tokio::select! {
            status = child.wait() => {
                ensure!(status?.success(), "{command:?} failed");
                return Ok((began_at.elapsed().as_secs_f64(), peak));
            }
            () = sleep(LOOK_EVERY) => peak = peak.max(peak_megabytes(pid).unwrap_or(0)),
        }
    }
}

async fn serve(address: &str) -> anyhow::Result<Server> {
    let server = Server::start_as(Settings { variables: variables(address), ..Settings::default() }).await?;
    let allocation = json!({ "enabled": true, "max_parallelism": 4, "spare_executors": 0 });
    let spec = json!({ "launcher": { "kind": "local" }, "dynamic_allocation": allocation, "data": { "store": "s" } });
    server.client.put_group("default", &serde_json::from_value(spec)?).await?;
    Ok(server)
}

async fn run(server: &Server, stage: StageSpec) -> anyhow::Result<Option<DatasetId>> {
    let mut spec = JobSpec::new("default", vec![stage]);
    spec.result_ttl = Some(Lifetime::Never);
    let job = server.client.wait(server.client.submit(&spec).await?.id).await?;
    ensure!(job.state == JobState::Succeeded, "{job:?}");
    Ok(job.stages[0].dataset.clone())
}

/// Returns the peak memory of the executors meanwhile.
async fn reach_zero(server: &Server) -> anyhow::Result<u64> {
    let (homes, mut peak) = (server.data_dir.path().join("executors"), 0);
    while server
        .client
        .executors("default")
        .await?
        .iter()
        .any(|executor| executor.state != ExecutorState::Gone)
    {
        peak = living(&homes).into_iter().filter_map(|pid| peak_megabytes(pid).ok()).fold(peak, u64::max);
        sleep(LOOK_EVERY).await;
    }
    Ok(peak)
}

pub async fn measure(report: &mut Report) -> anyhow::Result<()> {
    tiny_partitions(report).await?;
    let dir = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR"))?;
    let (file, copy) = (dir.path().join("large"), dir.path().join("copy"));
    let mut random = Command::new("head");
    finish(
        random.args(["-c", &LARGE_BYTES.to_string(), "/dev/urandom"]).stdout(std::fs::File::create(&file)?),
    )
    .await?;
    for _ in 0..report.runs {
        large_partition(report, &file, &copy).await?;
    }
    Ok(())
}

/// Passes everything on to `address`, and counts the requests.
async fn count_requests(listener: TcpListener, address: String, count: Arc<AtomicU64>) -> anyhow::Result<()> {
    loop {
        let (client, store) = (listener.accept().await?.0, TcpStream::connect(&address).await?);
        client.set_nodelay(true).and(store.set_nodelay(true))?;
        let ((mut from_client, mut to_client), (mut from_store, mut to_store)) =
            (client.into_split(), store.into_split());
        let count = count.clone();
        tokio::spawn(async move { tokio::io::copy(&mut from_store, &mut to_client).await });
        tokio::spawn(async move {
            let mut buffer = vec![0; 64 << 10];
            while let length @ 1.. = from_client.read(&mut buffer).await? {
                let requests = String::from_utf8_lossy(&buffer[..length]).matches(" HTTP/1.1\r\n").count();
                count.fetch_add(requests as u64, Ordering::Relaxed);
                to_store.write_all(&buffer[..length]).await?;
            }
            anyhow::Ok(())
        });
    }
}

async fn tiny_partitions(report: &mut Report) -> anyhow::Result<()> {
    let (s3, listener, count) = (S3::start().await?, TcpListener::bind("127.0.0.1:0").await?, Arc::default());
    let address = listener.local_addr()?.to_string();
    let counting = tokio::spawn(count_requests(listener, s3.address.clone(), Arc::clone(&count)));
    let (server, mut stage) =
        (serve(&address).await?, StageSpec::new("tiny", ["printf", "%099d\n", "{index}"]));
    stage.count = Some(TINY_PARTITIONS);
    let dataset = run(&server, stage).await?.context("it has no output")?;
    reach_zero(&server).await?;
    let stored = server.client.dataset(&dataset).await?;
    ensure!((stored.stored_partitions, stored.bytes) == (TINY_PARTITIONS, u64::from(TINY_PARTITIONS) * 100));
    let requests = count.swap(0, Ordering::Relaxed) as f64;
    report.note("Requests to store 100,000 partitions of 100 bytes", requests, Target::AtMost(200.0));

    let began_at = Instant::now();
    let result = server.client.api().read_job_result(stored.job.context("it has no job")?).text().await?;
    report.note("Reading them as one result, s", began_at.elapsed().as_secs_f64(), Target::None);
    ensure!(result == String::from_iter((0..TINY_PARTITIONS).map(|index| format!("{index:099}\n"))));
    server.stop().await.map(|()| counting.abort())
}

async fn large_partition(report: &mut Report, file: &Path, copy: &Path) -> anyhow::Result<()> {
    let s3 = S3::start().await?;
    let (their_up, _) = finish(s3.rclone().arg("copyto").arg(file).arg("s:results/large")).await?;
    let (their_down, _) = finish(s3.rclone().args(["copyto", "s:results/large"]).arg(copy)).await?;
    std::fs::remove_file(copy)?;

    let server = serve(&s3.address).await?;
    let slackwater = |arguments: &[&str]| {
        let mut command = Command::new(PROGRAM);
        command.args(arguments).envs([("SLACKWATER_URL", &*server.url), ("SLACKWATER_TOKEN", TOKEN)]);
        command
    };
    let (upload, sender) =
        finish(slackwater(&["dataset", "upload", "--id", "large"]).arg(file).stdout(Stdio::null())).await?;
    let (download, reader) =
        finish(slackwater(&["dataset", "read", "large"]).stdout(std::fs::File::create(copy)?)).await?;
    finish(Command::new("cmp").args([file, copy])).await?;
    std::fs::remove_file(copy)?;

    nix::unistd::sync();
    let (began_at, input) =
        (Instant::now(), InputSpec::dataset("large".parse().map_err(anyhow::Error::msg)?, InputMode::Each));
    run(&server, StageSpec::new("fetch", ["true"]).with_input(input)).await?;
    let (fetch, fetcher) = (began_at.elapsed().as_secs_f64(), reach_zero(&server).await?);

    let dataset = run(&server, StageSpec::new("write", ["cat", &file.to_string_lossy()]))
        .await?
        .context("it has no output")?;
    server
        .client
        .api()
        .patch_group("default", &json!({ "dynamic_allocation": { "enabled": false } }))
        .await?;
    nix::unistd::sync();
    let began_at = Instant::now();
    for executor in
        server.client.executors("default").await?.iter().filter(|it| it.state == ExecutorState::Active)
    {
        server.client.api().drain_executor(executor.id, &Default::default()).await?;
    }
    let (storer, store) = (reach_zero(&server).await?, began_at.elapsed().as_secs_f64());
    ensure!(server.client.dataset(&dataset).await?.stored_partitions == 1);

    let speed = |seconds: f64| LARGE_BYTES as f64 / 1e6 / seconds;
    for (what, ours, theirs) in [
        ("from an executor to the store", store, their_up),
        ("from the store to an executor", fetch, their_down),
        ("up with `dataset upload`", upload, their_up),
        ("down with `dataset read`", download, their_down),
    ] {
        report.compare(
            &format!("5 GiB {what} against rclone, MB/s"),
            speed(ours),
            Some(speed(theirs)),
            Target::AtLeast(0.7),
        );
    }
    let peaks = [
        ("command line", sender.max(reader)),
        ("server", peak_megabytes(server.process.id())?),
        ("executor", storer.max(fetcher)),
    ];
    for (what, peak) in peaks {
        report.note(
            &format!("Peak memory of the {what} meanwhile, MB"),
            peak as f64,
            Target::AtMost(MOST_MEGABYTES),
        );
    }
    server.stop().await
}
