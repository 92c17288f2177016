//! The `slackwater` command.

use std::{
    io::{self, IsTerminal, Write},
    process::ExitCode,
};

use clap::{
    CommandFactory, Parser, Subcommand, ValueEnum,
    error::{ContextKind, ContextValue},
};
use slackwater::{backup, demo, serve, simulate};
use slackwater_cli::{Common, failure};
use slackwater_executor::minder;
use tracing_subscriber::EnvFilter;

const EXAMPLES: &str = "\
Examples:
  slackwater demo
  slackwater serve
  ls *.csv | slackwater run -- wc -l {item}";

const START_EXAMPLES: &str = "\
Examples:
  slackwater executor start --slots 4
  SLACKWATER_TOKEN=… slackwater executor start --url http://server:7420 --group big --listen 0.0.0.0:7421";

const COMPLETIONS_EXAMPLES: &str = "\
Examples:
  slackwater completions bash > ~/.local/share/bash-completion/completions/slackwater
  slackwater completions fish > ~/.config/fish/completions/slackwater.fish";

/// A control plane for elastic batch executors that keep results on local disk
#[derive(Parser)]
#[command(name = "slackwater", version, after_help = format!("{EXAMPLES}\n\n{}", failure::EXIT_CODES))]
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
    #[command(after_help = "Examples:\n  slackwater demo\n  slackwater demo ~/notes --exit")]
    Demo(demo::Options),
    /// Run the server: the API, the dashboard and the scale keeper
    #[command(
        after_help = "Examples:\n  slackwater serve\n  slackwater serve --listen 0.0.0.0:7420 --database-url postgres://db/slackwater"
    )]
    Serve(Box<serve::Options>),
    #[command(flatten)]
    Client(slackwater_cli::Command),
    /// Start, look at, drain and stop executors
    #[command(after_help = slackwater_cli::ExecutorCommand::EXAMPLES)]
    Executor {
        #[command(subcommand)]
        command: ExecutorCommand,
        #[command(flatten)]
        common: Common,
    },
    /// Write the database, the store `local` and the admin token to one file, whether or not the server runs
    #[command(after_help = backup::EXAMPLES)]
    Backup(backup::Options),
    /// Fill an empty data directory or database from a backup
    #[command(after_help = backup::EXAMPLES)]
    Restore(backup::Options),
    /// Replay a workload under some scaling policies, to see what each costs and how long tasks wait
    #[command(after_help = simulate::EXAMPLES)]
    Simulate(simulate::Options),
    /// Print a script that completes this command in a shell
    #[command(after_help = COMPLETIONS_EXAMPLES)]
    Completions { shell: clap_complete::Shell },
    /// Print the OpenAPI document
    #[command(after_help = "Examples:\n  slackwater openapi > openapi.json")]
    Openapi,
}

#[derive(Subcommand)]
enum ExecutorCommand {
    /// Run an executor on this machine until it is drained
    #[command(after_help = START_EXAMPLES)]
    Start(Box<slackwater_executor::Options>),
    #[command(flatten)]
    Client(slackwater_cli::ExecutorCommand),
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
    // It would report a log that cannot be written in that very log, and panic on failing again.
    let logs = logs.log_internal_errors(false);
    match format {
        LogFormat::Text => logs.with_ansi(std::io::stderr().is_terminal()).init(),
        LogFormat::Json => logs.json().flatten_event(true).init(),
    }
}

async fn run(command: Command) -> anyhow::Result<()> {
    match command {
        Command::Demo(options) => demo::run(options).await.map_err(on_one_line),
        Command::Serve(options) => serve::run(*options).await.map_err(on_one_line),
        Command::Executor { command: ExecutorCommand::Start(options), common: Common { connection, .. } } => {
            let run =
                async { slackwater_executor::run(&connection.url, &connection.token()?, *options).await };
            run.await.map_err(on_one_line)
        }
        Command::Executor { command: ExecutorCommand::Client(command), common } => command.run(&common).await,
        Command::Client(command) => command.run().await,
        Command::Backup(options) => options.backup().await,
        Command::Restore(options) => options.restore().await,
        Command::Simulate(options) => simulate::run(options).await,
        Command::Completions { shell } => {
            // Into memory first, since the generator panics on a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Arguments::command(), "slackwater", &mut script);
            Ok(io::stdout().write_all(&script)?)
        }
        Command::Openapi => Ok(io::stdout().write_all(slackwater::openapi_json()?.as_bytes())?),
    }
}

/// The failure of something that runs as a service ends up in a log, and always exits with 1.
fn on_one_line(error: anyhow::Error) -> anyhow::Error {
    if failure::is_closed_pipe(&error) {
        error
    } else {
        anyhow::anyhow!(format!("{error:#}").replace('\n', " "))
    }
}

fn main() -> ExitCode {
    if std::env::args_os().next().is_some_and(|name| name == minder::NAME) {
        return if minder::run().is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE };
    }
    command_line()
}

#[tokio::main]
async fn command_line() -> ExitCode {
    let Arguments { command, log_format } =
        Arguments::try_parse().unwrap_or_else(|error| with_plain_usage(error).exit());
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
    // Not for `run`, whose tasks get the limits that it has.
    if !matches!(command, Command::Client(_)) {
        raise_open_file_limit();
    }
    match run(command).await {
        Err(error) if !failure::is_closed_pipe(&error) => {
            let (exit, message) = failure::explain(&error);
            failure::note(message);
            ExitCode::from(exit as u8)
        }
        _ => ExitCode::SUCCESS,
    }
}

/// clap writes every flag that was given into the usage line, even by a variable, as if it were required.
fn with_plain_usage(mut error: clap::Error) -> clap::Error {
    let mut command = Arguments::command();
    command.build();
    for word in std::env::args_os().skip(1).take_while(|word| word != "--") {
        command = command.find_subcommand(word).cloned().unwrap_or(command);
    }
    if error.get(ContextKind::Usage).is_some() {
        error.insert(ContextKind::Usage, ContextValue::StyledStr(command.render_usage()));
    }
    error
}

/// Every parked sync is a connection and every task has pipes, which the usual 1,024 cannot cover.
fn raise_open_file_limit() {
    use nix::sys::resource::{Resource::RLIMIT_NOFILE, getrlimit, setrlimit};
    if let Ok((soft, hard)) = getrlimit(RLIMIT_NOFILE) {
        // Where it is refused, the lower limit only matters at scale.
        let _ = setrlimit(RLIMIT_NOFILE, hard.min(131_072).max(soft), hard);
    }
}
