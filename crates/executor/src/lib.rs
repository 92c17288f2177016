//! The bundled executor: runs commands, keeps their output on local disk and serves it.

mod agent;
mod data_server;
mod hand_off;
mod inputs;
mod link;
mod process;
mod reserve;
mod shelf;
mod task;
mod tether;
mod work_dir;

use std::{net::SocketAddr, path::PathBuf, sync::Arc};

use anyhow::{Context as _, bail};
pub use reserve::Reserve;
use slackwater_client::fetch::Fetcher;
use slackwater_model::{Duration, JobSpec, Lifetime, Registered, Registration};
pub use tether::Tether;
use tokio::{net::TcpListener, sync::mpsc};

use crate::{
    agent::{Agent, Signals},
    link::{Link, Retries},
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

    /// The machine to say that it is on, by which all of its executors can be drained [default: the host's name]
    #[arg(long, env = "SLACKWATER_HOST")]
    pub host: Option<String>,
    /// Where to keep results, in a folder of its own [default: the temporary directory]
    #[arg(long, env = "SLACKWATER_WORK_DIR", value_name = "DIR")]
    pub work_dir: Option<PathBuf>,

    /// Where to serve results. The server and the group's other executors must reach it
    #[arg(long, env = "SLACKWATER_LISTEN", default_value = "127.0.0.1:0", value_parser = socket_address, value_name = "ADDRESS")]
    pub listen: SocketAddr,

    /// The URL at which others reach --listen, if it is not that address
    #[arg(long, env = "SLACKWATER_DATA_URL", value_name = "URL")]
    pub data_url: Option<String>,

    /// Disk space to leave free, as a size or a percentage
    #[arg(long, env = "SLACKWATER_DISK_RESERVE", default_value = "128MiB", value_name = "SIZE")]
    pub disk_reserve: Reserve,

    /// How long it has to finish its tasks and hand over its data after SIGTERM
    #[arg(long, env = "SLACKWATER_LEAVE_WITHIN", default_value = "15min", value_name = "DURATION")]
    pub leave_within: Duration,

    /// Exit after this long without reaching the server
    #[arg(long, env = "SLACKWATER_GIVE_UP_AFTER", default_value = "never", value_name = "DURATION")]
    pub give_up_after: Lifetime,

    /// A file with more of the server's URLs, read again whenever none answers
    #[arg(long, env = "SLACKWATER_URL_FILE", hide = true)]
    pub url_file: Option<PathBuf>,
}

/// Also takes an IPv6 address without its brackets, which is how a pod is told its own.
fn socket_address(text: &str) -> Result<SocketAddr, std::net::AddrParseError> {
    let bracketed = || text.rsplit_once(':').and_then(|(ip, port)| format!("[{ip}]:{port}").parse().ok());
    text.parse().or_else(|error| bracketed().ok_or(error))
}

/// What tasks need in order to run.
struct Context {
    link: Link,
    fetcher: Fetcher,
    shelf: Arc<Shelf>,
    scratch: PathBuf,
}

/// Runs until the executor is told to stop. Its tasks and files end with it.
pub async fn run(url: &str, token: &str, options: Options) -> anyhow::Result<()> {
    let link = Link::new(url, options.url_file.clone(), token)?;
    let mut signals = Signals::new()?;
    let work_dir = WorkDir::create(&options.work_dir.clone().unwrap_or_else(std::env::temp_dir))?;
    let listener = TcpListener::bind(options.listen).await;
    let listener = listener
        .with_context(|| format!("cannot listen on {}; choose another with --listen", options.listen))?;

    let registration = registration(&options, listener.local_addr()?)?;
    let registered = tokio::select! {
        registered = register(&link, &registration, options.give_up_after) => registered?,
        () = signals.next() => return Ok(()),
    };
    tracing::info!(executor = %registered.id, group = options.group, slots = registration.slots, "registered");

    let (news, inbox) = mpsc::unbounded_channel();
    let shelf = Arc::new(Shelf::new(work_dir.subdirectory("partitions")?, options.disk_reserve));
    tokio::spawn(data_server::serve(listener, shelf.clone(), registered.data_key.clone(), news.clone()));
    let context = Context {
        link: link.with_token(&registered.token),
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
        host: options.host.clone().or(Some(host)),
        data_url: Some(options.data_url.clone().unwrap_or(own_url)),
        capabilities: Some(vec![Registration::COPY.to_owned()]),
    })
}

async fn register(
    link: &Link,
    registration: &Registration,
    give_up_after: Lifetime,
) -> anyhow::Result<Registered> {
    let mut retries = Retries::new(std::time::Duration::from_secs(2), give_up_after);
    loop {
        link.look_for_servers();
        match link.client().register(registration).await {
            Ok(registered) => return Ok(registered),
            Err(error) if error.is_transient() => tokio::time::sleep(retries.pause_after(&error)?).await,
            Err(error) => bail!("cannot register: {error}"),
        }
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_pods_address_is_read_in_either_family() {
        let read = ["10.0.0.7:7421", "fd00::7:7421", "[fd00::7]:7421", "host:7421"]
            .map(|text| super::socket_address(text).ok());
        assert_eq!(
            read.map(|address| address.map(|it| it.to_string()).unwrap_or_default()),
            ["10.0.0.7:7421", "[fd00::7]:7421", "[fd00::7]:7421", ""]
        );
    }
}
