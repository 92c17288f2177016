//! The `slackwater` command.

use std::{
    io::{self, IsTerminal, Write},
    path::PathBuf,
    process::ExitCode,
};

use anyhow::Context;
use clap::{Args, Parser, Subcommand, ValueEnum};
use slackwater::{data_dir, demo, serve};
use tracing_subscriber::EnvFilter;

/// A control plane for elastic batch executors that keep results on local disk
#[derive(Parser)]
#[command(name = "slackwater", version)]
struct Arguments {
    #[command(subcommand)]
    command: Command,

    /// How to write logs to standard error. SLACKWATER_LOG sets the level
    #[arg(long, global = true, env = "SLACKWATER_LOG_FORMAT", default_value = "text", display_order = 100)]
    log_format: LogFormat,
}

#[derive(Subcommand)]
enum Command {
    /// Start everything, count the words in a folder, and leave the dashboard up
    Demo(demo::Options),
    /// Run the server: the API, the dashboard and the scale keeper
    Serve(serve::Options),
    /// Work with executors
    #[command(subcommand)]
    Executor(ExecutorCommand),
    /// Print the OpenAPI document
    Openapi,
}

#[derive(Subcommand)]
enum ExecutorCommand {
    /// Run an executor on this machine until it is drained
    Start {
        #[command(flatten)]
        server: ServerAddress,
        #[command(flatten)]
        options: slackwater_executor::Options,
    },
}

#[derive(Args)]
struct ServerAddress {
    /// The server, or several replicas separated by commas
    #[arg(long, env = "SLACKWATER_URL", default_value = "http://127.0.0.1:7420")]
    url: String,

    /// The token [default: the admin token of the server on this machine]
    #[arg(long, env = "SLACKWATER_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// The data directory in which to find that admin token
    #[arg(long, env = "SLACKWATER_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl ServerAddress {
    fn token(&self) -> anyhow::Result<String> {
        let found = || data_dir::admin_token_for(&self.url, self.data_dir.clone());
        let token =
            self.token.clone().or_else(found).context("no token for this server; set SLACKWATER_TOKEN")?;
        Ok(token.trim().to_owned())
    }
}

#[derive(Clone, Copy, ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

fn start_logging(format: LogFormat, default_filter: &str) {
    let filter = EnvFilter::try_from_env("SLACKWATER_LOG").unwrap_or_else(|_| EnvFilter::new(default_filter));
    let logs =
        tracing_subscriber::fmt().with_env_filter(filter).with_writer(std::io::stderr).with_target(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(options) => demo::run(options).await,
        Command::Serve(options) => serve::run(options).await,
        Command::Executor(ExecutorCommand::Start { server, options }) => {
            slackwater_executor::run(&server.url, &server.token()?, options).await
        }
        Command::Openapi => Ok(io::stdout().write_all(slackwater::openapi_json()?.as_bytes())?),
    }
}

#[tokio::main]
async fn main() -> ExitCode {
    let Arguments { command, log_format } = Arguments::parse();
    // The libraries that are off log errors that they also return, and that we say better.
    // The demo tells its own story.
    start_logging(
        log_format,
        if matches!(command, Command::Demo(_)) {
            "warn"
        } else {
            "warn,slackwater=info,sqlx=off,kube_client=off,kube_runtime=error"
        },
    );
    raise_open_file_limit();
    match run(command).await {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever read the output has seen enough, as `head` does.
        Err(error)
            if error
                .downcast_ref::<io::Error>()
                .is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            // There is nowhere to report a failure to report.
            let _ = writeln!(io::stderr(), "slackwater: {}", format!("{error:#}").replace('\n', " "));
            ExitCode::FAILURE
        }
    }
}

/// Every parked sync is a connection and every task has pipes, which the usual 1,024 cannot cover.
fn raise_open_file_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        // Where it is refused, the lower limit only matters at scale.
        let _ = setrlimit(RLIMIT_NOFILE, hard.min(65_536).max(soft), hard);
    }
}
