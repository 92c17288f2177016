//! The bundled executor: runs commands, keeps their output on local disk and serves it.

mod agent;
mod data_server;
mod hand_off;
mod inputs;
mod process;
mod shelf;
mod task;
mod tether;
mod work_dir;

use std::{
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::{Arc, Mutex, PoisonError},
};

use anyhow::{Context as _, bail};
use backon::{BackoffBuilder, ExponentialBackoff, ExponentialBuilder};
use bytesize::ByteSize;
use slackwater_client::{Client, fetch::Fetcher};
use slackwater_model::{Duration, JobSpec, Lifetime, Registered, Registration};
pub use tether::Tether;
use tokio::{net::TcpListener, sync::mpsc, time::Instant};

use crate::{
    agent::{Agent, Signals},
    shelf::Shelf,
    work_dir::WorkDir,
};

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The group to join
    #[arg(long, env = "SLACKWATER_GROUP", default_value = JobSpec::DEFAULT_GROUP)]
    pub group: String,

    /// How many tasks to run at a time [default: the number of cores]
    #[arg(long, env = "SLACKWATER_SLOTS")]
    pub slots: Option<u32>,

    /// The name to show for this executor
    #[arg(long, env = "SLACKWATER_NAME")]
    pub name: Option<String>,

    /// Where to keep results, in a folder of its own [default: the temporary directory]
    #[arg(long, env = "SLACKWATER_WORK_DIR", value_name = "DIR")]
    pub work_dir: Option<PathBuf>,

    /// Where to serve results. The server and the group's other executors must reach it
    #[arg(long, env = "SLACKWATER_LISTEN", default_value = "127.0.0.1:0", value_name = "ADDRESS")]
    pub listen: SocketAddr,

    /// The URL at which others reach --listen, if it is not that address
    #[arg(long, env = "SLACKWATER_DATA_URL", value_name = "URL")]
    pub data_url: Option<String>,

    /// Disk space to leave free
    #[arg(long, env = "SLACKWATER_DISK_RESERVE", default_value = "128MiB", value_name = "SIZE")]
    pub disk_reserve: ByteSize,

    /// How long it has to finish its tasks and hand over its data after SIGTERM
    #[arg(long, env = "SLACKWATER_LEAVE_WITHIN", default_value = "15min", value_name = "DURATION")]
    pub leave_within: Duration,

    /// Exit after this long without reaching the server
    #[arg(long, env = "SLACKWATER_GIVE_UP_AFTER", default_value = "never", value_name = "DURATION")]
    pub give_up_after: Lifetime,

    /// A file with the server's URL, read again whenever the server does not answer
    #[arg(long, env = "SLACKWATER_URL_FILE", hide = true)]
    pub url_file: Option<PathBuf>,
}

/// What tasks need in order to run.
struct Context {
    client: Mutex<Client>,
    token: String,
    fetcher: Fetcher,
    shelf: Arc<Shelf>,
    scratch: PathBuf,
}

impl Context {
    fn client(&self) -> Client {
        self.client.lock().unwrap_or_else(PoisonError::into_inner).clone()
    }

    /// Follows a server that was started again at another address.
    fn follow_server(&self, url_file: &Path) {
        if let Some(client) =
            std::fs::read_to_string(url_file).ok().and_then(|url| Client::new(url.trim(), &self.token).ok())
        {
            *self.client.lock().unwrap_or_else(PoisonError::into_inner) = client;
        }
    }
}

/// Runs until the executor is told to stop. Its tasks and files end with it.
pub async fn run(client: Client, options: Options) -> anyhow::Result<()> {
    let mut signals = Signals::new()?;
    let work_dir = WorkDir::create(&options.work_dir.clone().unwrap_or_else(std::env::temp_dir))?;
    let listener = TcpListener::bind(options.listen).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {}; choose another with --listen", options.listen))?;

    let registration = registration(&options, listener.local_addr()?)?;
    let registered = tokio::select! {
        registered = register(&client, &registration, options.give_up_after) => registered?,
        () = signals.next() => return Ok(()),
    };
    tracing::info!(executor = %registered.id, group = options.group, slots = registration.slots, "registered");

    let (news, inbox) = mpsc::unbounded_channel();
    let shelf = Arc::new(Shelf::new(work_dir.subdirectory("partitions")?, options.disk_reserve.as_u64()));
    tokio::spawn(data_server::serve(listener, shelf.clone(), registered.data_key.clone(), news.clone()));
    let context = Context {
        client: Mutex::new(client.with_token(&registered.token)),
        token: registered.token.clone(),
        fetcher: Fetcher::default(),
        shelf,
        scratch: work_dir.subdirectory("scratch")?,
    };
    Agent::new(Arc::new(context), &registered, options, news).run(inbox, signals).await
}

fn registration(options: &Options, address: SocketAddr) -> anyhow::Result<Registration> {
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let own_url = match address.ip().is_unspecified() {
        true => format!("http://{host}:{}", address.port()),
        false => format!("http://{address}"),
    };
    Ok(Registration {
        group: options.group.clone(),
        slots: options
            .slots
            .unwrap_or_else(|| std::thread::available_parallelism().map_or(1, |n| n.get() as u32)),
        name: options.name.clone(),
        host: Some(host),
        data_url: Some(options.data_url.clone().unwrap_or(own_url)),
        capabilities: Some(vec![Registration::COPY.to_owned()]),
    })
}

async fn register(
    client: &Client,
    registration: &Registration,
    give_up_after: Lifetime,
) -> anyhow::Result<Registered> {
    let mut retries = Retries::new(std::time::Duration::from_secs(2), give_up_after);
    loop {
        match client.register(registration).await {
            Ok(registered) => return Ok(registered),
            Err(error) if error.is_transient() => tokio::time::sleep(retries.pause_after(&error)?).await,
            Err(error) => bail!("cannot register: {error}"),
        }
    }
}

/// One spell of failing to reach the server.
struct Retries {
    pauses: ExponentialBackoff,
    since: Option<Instant>,
    give_up_after: Lifetime,
}

impl Retries {
    fn new(longest_pause: std::time::Duration, give_up_after: Lifetime) -> Self {
        let first_pause = longest_pause.min(std::time::Duration::from_millis(50));
        let pauses = ExponentialBuilder::new().with_min_delay(first_pause).with_max_delay(longest_pause);
        Self { pauses: pauses.without_max_times().with_jitter().build(), since: None, give_up_after }
    }

    /// How long to wait before trying again, or the error to give up with.
    fn pause_after(&mut self, error: &slackwater_client::Error) -> anyhow::Result<std::time::Duration> {
        let since = *self.since.get_or_insert_with(|| {
            tracing::warn!(%error, "cannot reach the server; retrying");
            Instant::now()
        });
        if self.give_up_after.duration().is_some_and(|limit| since.elapsed() > limit.to_std()) {
            bail!("gave up after {} without the server: {error}", self.give_up_after);
        }
        Ok(self.pauses.next().unwrap_or_default())
    }
}
