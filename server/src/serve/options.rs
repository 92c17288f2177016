//! The flags of `slackwater serve`.

use std::{net::IpAddr, path::PathBuf};

use anyhow::ensure;
use clap::builder::PossibleValuesParser;
use slackwater_model::{Duration, LauncherSpec};

use crate::{object_stores::StoreFlag, postgres, prune::SHORTEST_HISTORY, sign_on};

pub const DEFAULT_ADDRESS: &str = "127.0.0.1:7420";
const HEARTBEAT_TIMEOUT: Duration = Duration::from_secs(30);
const SHORTEST_HEARTBEAT_TIMEOUT: Duration = Duration::from_millis(300);
/// What the operators of clusters commonly ask for.
const LIST_EVERY: Duration = Duration::from_secs(30);
const SHORTEST_LIST_EVERY: Duration = Duration::from_millis(100);
const HISTORY: Duration = Duration::from_mins(7 * 24 * 60);
const USAGE_HISTORY: Duration = Duration::from_mins(1100 * 24 * 60);
/// Groups write in parallel, each over one connection; more than this only adds contention.
const DATABASE_CONNECTIONS: u32 = 20;

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The address for the API and the dashboard
    #[arg(long, env = "SLACKWATER_LISTEN", default_value = DEFAULT_ADDRESS, value_name = "ADDRESS")]
    pub listen: String,
    /// Where to keep the admin token, local executors' files, the store `local` and the private Postgres [default: ~/.local/share/slackwater]
    #[arg(long, env = "SLACKWATER_DATA_DIR", value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// A Postgres to use in place of the private one; add ?sslmode=verify-full for TLS
    #[arg(long, env = "SLACKWATER_DATABASE_URL", hide_env_values = true, value_name = "URL")]
    pub database_url: Option<String>,
    /// The most connections to use for statements. Half are kept for executors
    #[arg(long, env = "SLACKWATER_DATABASE_CONNECTIONS", default_value_t = DATABASE_CONNECTIONS, value_name = "COUNT")]
    pub database_connections: u32,
    /// The URL at which others reach this server, if it is not --listen
    #[arg(long, env = "SLACKWATER_PUBLIC_URL", value_name = "URL")]
    pub public_url: Option<url::Url>,
    /// The URL at which launched executors reach it, if that is not --public-url
    #[arg(long, env = "SLACKWATER_EXECUTOR_URL", value_name = "URL")]
    pub executor_url: Option<url::Url>,
    /// The address at which other replicas reach this one, if they all have the same URL
    #[arg(long, env = "SLACKWATER_REPLICA_IP", value_name = "IP")]
    pub replica_ip: Option<IpAddr>,
    /// Serve HTTPS with this PEM certificate chain, which is read again when it changes
    #[arg(long, env = "SLACKWATER_TLS_CERT", requires = "tls_key", value_name = "FILE")]
    pub tls_cert: Option<PathBuf>,
    /// The PEM private key of --tls-cert
    #[arg(long, env = "SLACKWATER_TLS_KEY", requires = "tls_cert", value_name = "FILE")]
    pub tls_key: Option<PathBuf>,
    /// The launchers that groups may have. Without `local`, `slurm` and `script`, nobody can run a command on this machine
    #[arg(long, env = "SLACKWATER_LAUNCHERS", value_delimiter = ',', value_name = "KINDS")]
    #[arg(value_parser = PossibleValuesParser::new(LauncherSpec::KINDS), default_values = LauncherSpec::KINDS)]
    pub launchers: Vec<String>,
    /// How often to ask Slurm, or a `list` script, about executors
    #[arg(long, env = "SLACKWATER_LIST_EVERY", default_value_t = LIST_EVERY, value_name = "DURATION")]
    pub list_every: Duration,
    /// An object store that groups may name: s3://, gs://, az:// or file://. Repeat it for several
    #[arg(long = "store", env = "SLACKWATER_STORE", value_delimiter = ',', value_name = "NAME=URL")]
    pub stores: Vec<StoreFlag>,
    /// How to reach Kubernetes [default: as kubectl does, or else as this pod's service account]
    #[arg(long, env = "SLACKWATER_KUBECONFIG", value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,
    /// How long an executor may go without a sync before it is lost
    #[arg(long, env = "SLACKWATER_HEARTBEAT_TIMEOUT", default_value_t = HEARTBEAT_TIMEOUT, value_name = "DURATION")]
    pub heartbeat_timeout: Duration,
    /// How long to keep jobs, attempts, executors and events that have ended
    #[arg(long, env = "SLACKWATER_HISTORY", default_value_t = HISTORY, value_name = "DURATION")]
    pub history: Duration,
    /// How long to keep the usage of each hour
    #[arg(long, env = "SLACKWATER_USAGE_HISTORY", default_value_t = USAGE_HISTORY, value_name = "DURATION")]
    pub usage_history: Duration,
    /// The admin token, in place of the one in the data directory. Prefer the variable: flags show in `ps`
    #[arg(long, env = "SLACKWATER_ADMIN_TOKEN", hide_env_values = true, value_name = "TOKEN")]
    pub admin_token: Option<String>,
    /// Keep nothing: use a temporary directory, and end with all executors and data when standard input is closed
    #[arg(long, conflicts_with_all = ["data_dir", "database_url", "public_url", "tls_cert"])]
    pub temporary: bool,
    #[command(flatten)]
    pub postgres: postgres::Options,
    #[command(flatten)]
    pub sign_on: sign_on::Options,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            listen: DEFAULT_ADDRESS.to_owned(),
            data_dir: None,
            database_url: None,
            database_connections: DATABASE_CONNECTIONS,
            public_url: None,
            executor_url: None,
            replica_ip: None,
            stores: Vec::new(),
            kubeconfig: None,
            tls_cert: None,
            tls_key: None,
            launchers: LauncherSpec::KINDS.iter().map(ToString::to_string).collect(),
            heartbeat_timeout: HEARTBEAT_TIMEOUT,
            list_every: LIST_EVERY,
            history: HISTORY,
            usage_history: USAGE_HISTORY,
            sign_on: sign_on::Options::default(),
            admin_token: None,
            temporary: false,
            postgres: postgres::Options::default(),
        }
    }
}

impl Options {
    pub(super) fn check(&self) -> anyhow::Result<()> {
        ensure!(
            self.heartbeat_timeout >= SHORTEST_HEARTBEAT_TIMEOUT,
            "--heartbeat-timeout must be at least {SHORTEST_HEARTBEAT_TIMEOUT}"
        );
        ensure!(
            self.list_every >= SHORTEST_LIST_EVERY,
            "--list-every must be at least {SHORTEST_LIST_EVERY}"
        );
        ensure!(self.history >= SHORTEST_HISTORY, "--history must be at least {SHORTEST_HISTORY}");
        ensure!(self.database_connections >= 2, "--database-connections must be at least 2");
        for (flag, url) in [("--public-url", &self.public_url), ("--executor-url", &self.executor_url)] {
            let Some(url) = url else { continue };
            ensure!(matches!(url.scheme(), "http" | "https"), "{flag} must start with http:// or https://");
            ensure!(
                !url.as_str().contains(','),
                "{flag} must be one URL; replicas learn each other's by themselves"
            );
        }
        Ok(())
    }
}
