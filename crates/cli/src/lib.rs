//! The subcommands that only talk to a server, and the files that they read.

mod answer;
mod commands;
pub mod connection;
pub mod demo;
pub mod failure;
pub mod files;
mod job_ref;
mod labels;
mod needs;
mod run;
mod session;
mod stage_files;
pub mod table;
mod upload;

use clap::{Args, Subcommand};
use commands::{datasets, doctor, events, groups, jobs, login, tokens, usage, webhooks};
pub use commands::{executors::Command as ExecutorCommand, login::login_code, tasks::cursor_before};
use connection::Connection;
use session::Session;
pub use session::print;

/// The flags that every one of these subcommands takes.
#[derive(Args)]
#[command(next_help_heading = "Server and output", next_display_order = 50)]
pub struct Common {
    #[command(flatten)]
    pub connection: Connection,

    /// Print JSON, as the API sends it
    #[arg(long, global = true)]
    json: bool,
}

impl Common {
    fn open(&self) -> anyhow::Result<Session> {
        Ok(self.session(self.connection.client()?))
    }

    fn session(&self, client: slackwater_client::Client) -> Session {
        Session { client, is_json: self.json, is_server_local: self.connection.is_local() }
    }
}

#[derive(Subcommand)]
pub enum Command {
    /// Run a command for each line of standard input, and write the results in order
    #[command(after_help = run::EXAMPLES)]
    Run {
        #[command(flatten)]
        options: Box<run::Options>,
        #[command(flatten)]
        common: Common,
    },
    /// Create, change and look at groups of executors
    #[command(after_help = groups::EXAMPLES)]
    Group {
        #[command(subcommand)]
        command: groups::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Submit jobs, follow them and read their results
    #[command(after_help = jobs::EXAMPLES)]
    Job {
        #[command(subcommand)]
        command: Box<jobs::Command>,
        #[command(flatten)]
        common: Common,
    },
    /// Read, hold and release data
    #[command(after_help = datasets::EXAMPLES)]
    Dataset {
        #[command(subcommand)]
        command: datasets::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Create and revoke tokens
    #[command(after_help = tokens::EXAMPLES)]
    Token {
        #[command(subcommand)]
        command: tokens::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Get a token through the browser, from a server that has single sign-on
    #[command(after_help = login::EXAMPLES)]
    Login {
        /// Only print the link, to open on any machine
        #[arg(long)]
        no_browser: bool,
        #[command(flatten)]
        common: Common,
    },
    /// Revoke that token, and forget it
    #[command(after_help = login::EXAMPLES)]
    Logout(Common),
    /// Show the name, role and groups of the token in use
    #[command(after_help = login::EXAMPLES)]
    Whoami(Common),
    /// Show who has used how many slot-hours, and what those cost
    #[command(after_help = usage::EXAMPLES)]
    Usage {
        #[command(flatten)]
        options: usage::Options,
        #[command(flatten)]
        common: Common,
    },
    /// Have events posted to other programs
    #[command(after_help = webhooks::EXAMPLES)]
    Webhook {
        #[command(subcommand)]
        command: webhooks::Command,
        #[command(flatten)]
        common: Common,
    },
    /// Show what happened and who did it
    #[command(after_help = events::EXAMPLES)]
    Events {
        #[command(flatten)]
        options: events::Options,
        #[command(flatten)]
        common: Common,
    },
    /// Check the database, launchers, stores and clocks, and that executors and the server reach each other
    #[command(after_help = "Examples:\n  slackwater doctor")]
    Doctor(Common),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Run { options, common } => options.run(&common.open()?).await,
            Self::Group { command, common } => command.run(&common.open()?).await,
            Self::Job { command, common } => command.run(&common.open()?).await,
            Self::Dataset { command, common } => command.run(&common.open()?).await,
            Self::Token { command, common } => command.run(&common.open()?).await,
            Self::Login { no_browser, common } => login::log_in(&common, !no_browser).await,
            Self::Logout(common) => login::log_out(&common).await,
            Self::Whoami(common) => login::whoami(&common.open()?).await,
            Self::Usage { options, common } => options.run(&common.open()?).await,
            Self::Webhook { command, common } => command.run(&common.open()?).await,
            Self::Doctor(common) => doctor::run(&common.open()?).await,
            Self::Events { options, common } => options.run(&common.open()?).await,
        }
    }
}
