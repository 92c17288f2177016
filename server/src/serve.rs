//! Starting and stopping the server.

mod background;
mod connection;
pub(crate) mod database;
mod first_start;
mod http;
mod options;
mod pod_watches;
mod temporary;
mod tls;
mod urls;
mod wire;

use std::io::{self, IsTerminal};

use anyhow::{anyhow, ensure};
use axum::middleware::from_fn_with_state;
pub use options::{DEFAULT_ADDRESS, Options};
use slackwater_client::fetch::Fetcher;
use slackwater_model::Duration;
use tls::Tls;
use tokio::{
    net::TcpListener,
    signal::unix::{SignalKind, signal},
    task::JoinHandle,
};
use tokio_util::sync::CancellationToken;
use urls::Urls;

use crate::{
    app::{App, Parts},
    chores::Background,
    cluster_port::{ClusterPort, admit_only_executors},
    data_dir::DataDir,
    postgres::PrivatePostgres,
    router::router,
    secrets::{self, Signer},
    sign_on::SignOn,
};

/// How long requests in flight, such as downloads, may delay a shutdown.
const SHUTDOWN_GRACE: Duration = Duration::from_secs(10);

/// Serves until SIGINT or SIGTERM.
pub async fn run(options: Options) -> anyhow::Result<()> {
    if options.temporary {
        return temporary::run(options).await;
    }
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
    first_start::finish(&server.data_dir)?;

    // Only a newer version's migration closes a server that was not interrupted.
    let is_superseded = interrupted.run_until_cancelled(server.app.closing.cancelled()).await.is_some();
    tracing::info!("shutting down; local executors keep their tasks and data for an hour");
    server.stop().await;
    ensure!(!is_superseded, "a newer Slackwater has migrated the database; upgrade this Slackwater");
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
    http: JoinHandle<()>,
    postgres: Option<PrivatePostgres>,
    data_dir: DataDir,
}

impl Server {
    pub async fn start(listener: TcpListener, options: Options) -> anyhow::Result<Self> {
        options.check()?;
        let tls = options
            .tls_cert
            .clone()
            .zip(options.tls_key.clone())
            .map(|(cert, key)| Tls::load(cert, key))
            .transpose()?;
        let sign_on = SignOn::new(&options.sign_on)?;
        let data_dir = DataDir::open(options.data_dir.clone())?;
        let (store, postgres) = database::open(&options, &data_dir).await?;

        let (secret, mut is_first_start) = first_start::secret(&store, &data_dir).await?;
        let admin_from_environment =
            options.admin_token.as_deref().map(str::trim).filter(|token| !token.is_empty());
        let (signer, closing, background) =
            (Signer::new(&secret), CancellationToken::new(), Background::default());
        let urls = Urls::new(&options, listener.local_addr()?);
        let has_executor_url = options.executor_url.is_some() || options.public_url.is_some();
        // A certificate is for a name that only a flag can give.
        let given = (has_executor_url || tls.is_some()).then(|| urls.for_executors.clone());
        let (cluster_port, mut second_listener) =
            ClusterPort::new(given, listener.local_addr()?, data_dir.path());
        let (dispatch, relay) = background::start(
            &options,
            &store,
            &data_dir,
            (&urls, cluster_port),
            &signer,
            &closing,
            &background,
        )
        .await?;
        let (url, executor_url) = (urls.public, has_executor_url.then_some(urls.for_executors));
        let app = App::from(Parts {
            dispatch,
            relay,
            background,
            launchers: options.launchers.clone(),
            store,
            signer,
            sign_on,
            fetcher: Fetcher::default(),
            admin_token_from_environment: admin_from_environment.map(secrets::hash),
            url: url.clone(),
            executor_url,
            closing: closing.clone(),
        });
        let admin_token = match admin_from_environment {
            Some(token) => token.to_owned(),
            None => first_start::admin_token(&app, &data_dir).await?,
        };
        if postgres.is_some() && options.launchers.iter().any(|kind| kind == "local") {
            is_first_start |= first_start::create_default_group(&app, is_first_start).await?;
        }

        background::sweep_stores(&options, &app);
        tls.iter().for_each(|tls| app.background.repeat(tls.clone()));
        let routes = router(app.clone());
        let (first, gate) = (http::serve(listener, tls, routes.clone(), closing.clone()), app.clone());
        let second = async move {
            if let Some(Some(listener)) = closing.run_until_cancelled(second_listener.recv()).await {
                http::serve(
                    listener,
                    None,
                    routes.layer(from_fn_with_state(gate, admit_only_executors)),
                    closing,
                )
                .await;
            }
        };
        let http = tokio::spawn(async { tokio::join!(first, second).0 });
        Ok(Self { app, url, admin_token, is_first_start, http, postgres, data_dir })
    }

    pub async fn sign_in_link(&self) -> anyhow::Result<String> {
        Ok(format!("{}/sign-in?code={}", self.url, self.app.sign_in_code(&self.admin_token).await?))
    }

    /// Answers what is parked, finishes what is in flight, then stops the private Postgres.
    pub async fn stop(mut self) {
        self.app.closing.cancel();
        // The demo's has lasted until now.
        if let Err(error) = first_start::finish(&self.data_dir) {
            tracing::warn!("{error:#}");
        }
        let finish = async {
            // Serving only ends in an error if it panicked, which has been logged.
            let _ = (&mut self.http).await;
            self.app.background.stop().await;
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
