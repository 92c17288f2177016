//! Starting and stopping the server.

mod database;
mod first_start;

use std::{
    io::{self, IsTerminal},
    net::{Ipv4Addr, SocketAddr},
    path::PathBuf,
    sync::Arc,
};

use anyhow::{Context, anyhow, ensure};
use axum::serve::ListenerExt;
use slackwater_client::fetch::Fetcher;
use slackwater_launcher::LocalLauncher;
use slackwater_model::Duration;
use slackwater_store::Store;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    sync::mpsc,
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;

use crate::{
    api,
    app::App,
    data_dir::DataDir,
    dispatch::Dispatch,
    keeper::{self, Launchers},
    postgres::{self, PrivatePostgres},
    secrets::{self, Signer},
};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
/// How long requests in flight, such as downloads, may delay a shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);
const SHORTEST_HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(300);

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The address for the API and the dashboard
    #[arg(long, env = "SLACKWATER_LISTEN", default_value = DEFAULT_ADDRESS, value_name = "ADDRESS")]
    pub listen: String,

    /// Where to keep the admin token, local executors' files and the private Postgres [default: ~/.local/share/slackwater]
    #[arg(long, env = "SLACKWATER_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,

    /// A Postgres to use in place of the private one; add ?sslmode=verify-full for TLS
    #[arg(long, env = "SLACKWATER_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: Option<String>,

    /// The URL at which launched executors and browsers reach this server, if it is not --listen
    #[arg(long, env = "SLACKWATER_PUBLIC_URL", value_name = "URL")]
    pub public_url: Option<url::Url>,

    /// How long an executor may go without a sync before it is lost
    #[arg(long, env = "SLACKWATER_HEARTBEAT_TIMEOUT", default_value = "30s", value_name = "DURATION")]
    pub heartbeat_timeout: Duration,

    /// The admin token, in place of the one in the data directory. Prefer the variable: flags show in `ps`
    #[arg(long, env = "SLACKWATER_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub admin_token: Option<String>,

    #[command(flatten)]
    pub postgres: postgres::Options,
}

/// Serves until SIGINT or SIGTERM.
pub async fn run(options: Options) -> anyhow::Result<()> {
    let interrupted = on_interrupt(None)?;
    let listener = bind(&options.listen).await?;
    let Some(server) = interrupted.run_until_cancelled(Server::start(listener, options)).await.transpose()?
    else {
        return Ok(());
    };
    println!("Slackwater is listening on {}", server.url);
    if server.app.admin_token_from_environment.is_none() {
        println!("The admin token is in {}", server.data_dir.admin_token_file().display());
    }
    // On later starts only for a person to see, since a service's output ends up in logs.
    if server.is_first_start || io::stdout().is_terminal() {
        println!("Sign in once with {}", server.sign_in_link().await?);
    }

    interrupted.cancelled().await;
    tracing::info!("shutting down; local executors keep their tasks and data for an hour");
    server.stop().await;
    Ok(())
}

pub(crate) fn on_interrupt(also: Option<SignalKind>) -> io::Result<CancellationToken> {
    let interrupted = CancellationToken::new();
    for kind in [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(also) {
        let (mut signals, interrupted) = (signal(kind)?, interrupted.clone());
        tokio::spawn(async move {
            signals.recv().await;
            interrupted.cancel();
        });
    }
    Ok(interrupted)
}

pub(crate) async fn bind(address: &str) -> anyhow::Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        io::ErrorKind::AddrInUse => anyhow!(
            "{address} is already in use; stop what listens there, or choose another address with --listen"
        ),
        _ => anyhow!("cannot listen on {address} ({error}); give --listen an address like {DEFAULT_ADDRESS}"),
    })
}

pub(crate) struct Server {
    app: App,
    pub url: String,
    pub admin_token: String,
    is_first_start: bool,
    http: JoinHandle<io::Result<()>>,
    postgres: Option<PrivatePostgres>,
    data_dir: DataDir,
}

impl Server {
    pub async fn start(listener: TcpListener, options: Options) -> anyhow::Result<Self> {
        ensure!(
            options.heartbeat_timeout >= SHORTEST_HEARTBEAT_TIMEOUT,
            "--heartbeat-timeout must be at least {SHORTEST_HEARTBEAT_TIMEOUT}"
        );
        let url = own_url(options.public_url.as_ref(), listener.local_addr()?)?;
        let data_dir = DataDir::open(options.data_dir.clone())?;
        let (store, postgres) = database::open(&options, &data_dir).await?;

        let candidate: [u8; 32] = rand::random();
        let secret = store.installation_secret(&candidate).await?;
        let admin_from_environment =
            options.admin_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let (signer, closing) = (Signer::new(&secret), CancellationToken::new());
        let server =
            slackwater_planner::Server { host: data_dir.host, heartbeat_timeout: options.heartbeat_timeout };
        let app = App {
            dispatch: start_keeper(&store, server, &data_dir, &url, &signer, &closing)?,
            store,
            signer,
            fetcher: Fetcher::default(),
            admin_token_from_environment: admin_from_environment.map(secrets::hash),
            url: url.clone(),
            closing: closing.clone(),
        };
        let admin_token = match admin_from_environment {
            Some(token) => token.to_owned(),
            None => first_start::admin_token(&app, &data_dir).await?,
        };
        let is_first_start = secret == candidate;
        if is_first_start && postgres.is_some() {
            first_start::create_default_group(&app).await?;
        }

        // Without this an answer can wait for the acknowledgement of the one before.
        let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
        let http =
            axum::serve(listener, api::router(app.clone())).with_graceful_shutdown(closing.cancelled_owned());
        let http = tokio::spawn(http.into_future());
        Ok(Self { app, url, admin_token, is_first_start, http, postgres, data_dir })
    }

    pub async fn sign_in_link(&self) -> anyhow::Result<String> {
        Ok(format!("{}/sign-in?code={}", self.url, self.app.sign_in_code(&self.admin_token).await?))
    }

    /// Answers what is parked, finishes what is in flight, then stops the private Postgres.
    pub async fn stop(mut self) {
        self.app.closing.cancel();
        let finish = async {
            // Serving only ends in an error if it panicked, which has been logged.
            let _ = (&mut self.http).await;
            self.app.dispatch.stop().await;
            self.app.store.close().await;
        };
        if tokio::time::timeout(SHUTDOWN_GRACE.to_std(), finish).await.is_err() {
            tracing::warn!("cutting off requests that did not finish within {SHUTDOWN_GRACE}");
        }
        if let Some(postgres) = self.postgres {
            postgres.stop().await;
        }
    }
}

fn start_keeper(
    store: &Store,
    server: slackwater_planner::Server,
    data_dir: &DataDir,
    url: &str,
    signer: &Signer,
    closing: &CancellationToken,
) -> anyhow::Result<Dispatch> {
    let program = std::env::current_exe().context("cannot find this program's own path")?;
    let (exits, exited) = mpsc::unbounded_channel();
    let bundled_command = vec![program.into(), "executor".into(), "start".into()];
    let local = Arc::new(LocalLauncher::new(data_dir.executors(), bundled_command, exits));
    local.announce(url).context("cannot write to the data directory")?;
    let launchers = Launchers { local: local.clone(), url: url.to_owned(), signer: signer.clone() };
    let dispatch = Dispatch::start(store.clone(), server, launchers, closing.clone());
    dispatch.spawn(keeper::record_exits(store.clone(), dispatch.clone(), exited));
    dispatch.spawn(keeper::sweep(store.clone(), local));
    Ok(dispatch)
}

fn own_url(public_url: Option<&url::Url>, mut address: SocketAddr) -> anyhow::Result<String> {
    if let Some(url) = public_url {
        ensure!(matches!(url.scheme(), "http" | "https"), "--public-url must start with http:// or https://");
        return Ok(url.as_str().trim_end_matches('/').to_owned());
    }
    if address.ip().is_unspecified() {
        address.set_ip(Ipv4Addr::LOCALHOST.into());
    }
    Ok(format!("http://{address}"))
}
