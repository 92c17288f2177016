//! The bundled executor: runs commands, keeps their output on local disk and serves it.

mod address;
mod agent;
mod ahead;
mod caller;
mod certificate;
mod data_server;
mod engine;
mod failure;
mod family;
mod files;
mod gauge;
mod hand_off;
mod inputs;
mod link;
mod logs;
mod memory;
pub mod minder;
mod minders;
mod news;
mod open_files;
mod outputs;
mod partition_writer;
mod partitions;
mod process;
mod process_group;
mod push;
mod reserve;
mod slot;
mod stock;
mod task;
mod tree;
mod upload;
mod work_dir;
mod worker;
mod workers;

use std::{
    net::{IpAddr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

pub use address::Listen;
use anyhow::{Context as _, bail, ensure};
pub use caller::Caller;
pub use certificate::Encryption;
pub use process_group::ProcessGroupGuard;
pub use reserve::Reserve;
use slackwater_client::fetch::Fetcher;
use slackwater_engines::Seat;
use slackwater_model::{Duration, JobSpec, Lifetime, Registered, Registration};
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::{Semaphore, mpsc},
    time::Instant,
};

use crate::{
    agent::{Agent, Signals},
    ahead::Ahead,
    certificate::Certificate,
    engine::Engine,
    files::Files,
    link::{Link, Retries},
    logs::Logs,
    minders::Minders,
    open_files::Shares,
    outputs::Folders,
    partitions::PartitionStore,
    stock::Stock,
    work_dir::WorkDir,
    workers::Workers,
};

#[derive(Clone, Debug, clap::Args)]
pub struct Options {
    /// The group to join
    #[arg(long, env = "SLACKWATER_GROUP", default_value = JobSpec::DEFAULT_GROUP)]
    pub group: String,

    /// How many tasks to run at a time [default: the number of cores]
    #[arg(long, env = "SLACKWATER_SLOTS")]
    pub slots: Option<u32>,

    #[command(flatten)]
    resources: stock::Options,

    /// The name to show for this executor
    #[arg(long, env = "SLACKWATER_NAME")]
    pub name: Option<String>,

    /// The machine to say that it is on, by which all of its executors can be drained [default: the host's name]
    #[arg(long, env = "SLACKWATER_HOST")]
    pub host: Option<String>,
    /// Where to keep results, in a folder of its own [default: the temporary directory]
    #[arg(long, env = "SLACKWATER_WORK_DIR", value_name = "DIR")]
    pub work_dir: Option<PathBuf>,

    /// Where to serve results, for the server and the group's other executors. With `auto`, at the address from which
    /// it reaches the server
    #[arg(long, env = "SLACKWATER_LISTEN", default_value = "127.0.0.1:0", value_name = "ADDRESS|auto")]
    pub listen: Listen,

    /// The URL at which others reach --listen, if it is not that address
    #[arg(long, env = "SLACKWATER_DATA_URL", value_name = "URL")]
    pub data_url: Option<String>,

    /// Whether others fetch from it over TLS, with a certificate that it makes itself. `auto` is on unless there is a
    /// --data-url, which may lead through an HTTP proxy
    #[arg(long, env = "SLACKWATER_ENCRYPTION", default_value = "auto")]
    pub encryption: Encryption,

    /// Send each task's output to the group's store, even if the server seems to reach --listen
    #[arg(long, env = "SLACKWATER_PUSH_OUTPUT")]
    pub push_output: bool,

    /// How long it can stay. It gets no task whose timeout would outlast that, and is drained before
    #[arg(long, env = "SLACKWATER_TIME_LIMIT", value_name = "DURATION")]
    pub time_limit: Option<Duration>,

    /// Disk space to leave free, as a size or a percentage
    #[arg(long, env = "SLACKWATER_DISK_RESERVE", default_value = "128MiB", value_name = "SIZE")]
    pub disk_reserve: Reserve,

    /// How long it has to finish its tasks and hand over its data after SIGTERM
    #[arg(long, env = "SLACKWATER_LEAVE_WITHIN", default_value = "15min", value_name = "DURATION")]
    pub leave_within: Duration,

    /// Exit after this long without reaching the server
    #[arg(long, env = "SLACKWATER_GIVE_UP_AFTER", default_value = "never", value_name = "DURATION")]
    pub give_up_after: Lifetime,

    /// If another installation answers at the server's address, keep tasks and data for this long before exiting
    #[arg(long, env = "SLACKWATER_KEEP_DATA_FOR", default_value_t = slackwater_model::limits::OUTAGE, value_name = "DURATION")]
    pub keep_data_for: Duration,

    /// End a warm worker that has had no task for this long
    #[arg(long, env = "SLACKWATER_KEEP_WORKERS_FOR", default_value = "1min", value_name = "DURATION")]
    pub keep_workers_for: Duration,

    /// A file with more of the server's URLs, read again whenever none answers
    #[arg(long, env = "SLACKWATER_URL_FILE", hide = true)]
    pub url_file: Option<PathBuf>,
}

/// What tasks need in order to run.
struct Context {
    link: Link,
    fetcher: Fetcher,
    partitions: Arc<PartitionStore>,
    scratch: PathBuf,
    work_dir: WorkDir,
    minders: Minders,
    logs: Arc<Logs>,
    ahead: Ahead,
    files: Files,
    workers: Workers,
    stock: Arc<Stock>,
    folders: Folders,
    /// One for each task that the limit on open files has room for.
    turns: Semaphore,
    pushes_output: bool,
}

/// Runs until the executor is told to stop. Its tasks and files end with it.
///
/// The program must call [`minder::run`] when it is started under [`minder::NAME`].
pub async fn run(url: &str, token: &str, options: Options) -> anyhow::Result<()> {
    let ends_at = options.time_limit.map(|limit| Instant::now() + limit.to_std());
    let (listen, urls) = options.listen.resolve(url, options.give_up_after).await?;
    let link = Link::new(&urls, options.url_file.clone(), token, matches!(options.listen, Listen::Auto))?;
    let mut signals = Signals::new()?;
    // Once this is caught, a write beyond `ulimit -f` fails instead of ending the process.
    drop(signal(SignalKind::from_raw(nix::libc::SIGXFSZ))?);
    let work_dir = WorkDir::create(&options.work_dir.clone().unwrap_or_else(std::env::temp_dir))?;
    let listener = TcpListener::bind(listen).await;
    let listener =
        listener.with_context(|| format!("cannot listen on {listen}; choose another with --listen"))?;

    let cores = || std::thread::available_parallelism().map_or(1, |cores| cores.get() as u32);
    let shares = Shares::for_slots(options.slots.unwrap_or_else(cores))?;
    let stock = Arc::new(Stock::new(&options.resources)?);
    let is_encrypted = options.encryption == Encryption::On
        || (options.encryption == Encryption::Auto && options.data_url.is_none());
    let certificate = is_encrypted.then(Certificate::new).transpose().context("cannot make a certificate")?;
    let registration = Registration {
        fingerprint: certificate.as_ref().map(|certificate| certificate.fingerprint),
        ..registration(&options, shares.slots, &stock, listener.local_addr()?)?
    };
    let registered = tokio::select! {
        registered = register(&link, registration.clone(), options.give_up_after, ends_at) => registered?,
        () = signals.next() => return Ok(()),
    };
    tracing::info!(executor = %registered.id, group = options.group, slots = registration.slots, resources = %stock, "registered");

    let (news, inbox) = mpsc::unbounded_channel();
    let partitions = Arc::new(PartitionStore::new(work_dir.partitions(), options.disk_reserve));
    let logs = Arc::<Logs>::default();
    let router = data_server::router(partitions.clone(), logs.clone(), &registered.data_key, news.clone());
    tokio::spawn(data_server::serve(listener, certificate.map(|it| it.acceptor), router, shares.readers));
    let context = Context {
        link: link.with_token(&registered.token),
        fetcher: Fetcher::default(),
        partitions,
        scratch: work_dir.scratch(),
        folders: Folders::new(work_dir.outputs()),
        work_dir,
        stock,
        minders: Minders::new(shares.tasks_with_daemons),
        logs,
        ahead: Ahead::default(),
        files: Files::default(),
        workers: Workers::new(shares.slots as usize, options.keep_workers_for.to_std()),
        turns: Semaphore::new(shares.tasks),
        pushes_output: registered.pushes_output,
    };
    let seat = Seat {
        executor: registered.id,
        slots: shares.slots,
        ip: listen.ip(),
        host: reachable_host(listen.ip())?,
        folder: context.scratch.clone(),
    };
    let engine = registered.engine.clone().map(|spec| Engine::start(spec, seat, news.clone()));
    Agent::new(Arc::new(context), &registered, shares.slots, options, news, engine)
        .run(inbox, signals, ends_at)
        .await
}

fn reachable_host(ip: IpAddr) -> nix::Result<String> {
    Ok(if ip.is_unspecified() {
        nix::unistd::gethostname()?.to_string_lossy().into_owned()
    } else {
        ip.to_string()
    })
}

fn registration(
    options: &Options,
    slots: u32,
    stock: &Stock,
    address: SocketAddr,
) -> anyhow::Result<Registration> {
    let host = nix::unistd::gethostname()?.to_string_lossy().into_owned();
    let own_url = match address.ip().is_unspecified() {
        true => format!("http://{host}:{}", address.port()),
        false => format!("http://{address}"),
    };
    Ok(Registration {
        group: options.group.clone(),
        slots,
        resources: Some(stock.amounts().clone()),
        name: options.name.clone(),
        host: options.host.clone().or(Some(host)),
        data_url: (!options.push_output).then(|| options.data_url.clone().unwrap_or(own_url)),
        time_limit_ms: None,
        fingerprint: None,
        capabilities: Some(
            [
                Registration::COPY,
                "ahead",
                "batch",
                "logs",
                "upload",
                "files",
                "exit_codes",
                "workers",
                "engines",
                "resources",
                "parts",
                "push",
            ]
            .map(String::from)
            .into(),
        ),
    })
}

async fn register(
    link: &Link,
    mut registration: Registration,
    give_up_after: Lifetime,
    ends_at: Option<Instant>,
) -> anyhow::Result<Registered> {
    let mut retries = Retries::new(std::time::Duration::from_secs(2), give_up_after);
    loop {
        link.look_for_servers();
        let left = ends_at.map(|at| at.saturating_duration_since(Instant::now()));
        ensure!(
            left.is_none_or(|left| !left.is_zero()),
            "its --time-limit has run out before it could register"
        );
        registration.time_limit_ms = left.map(|left| left.as_millis() as u64);
        match link.client().api().register_executor(&registration).await {
            Ok(registered) => return Ok(registered),
            Err(error) if error.is_transient() => tokio::time::sleep(retries.pause_after(&error)?).await,
            Err(error) => bail!("cannot register: {error}"),
        }
    }
}
