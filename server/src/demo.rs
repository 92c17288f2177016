//! `slackwater demo`: a server of its own, a word count on it, and nothing left afterwards.

use std::path::PathBuf;

use anyhow::{Context, anyhow};
use slackwater_cli::demo::{Corpus, Demo};
use slackwater_client::Client;
use tokio::signal::unix::SignalKind;
use tokio_util::sync::CancellationToken;

use crate::{
    postgres,
    serve::{self, DEFAULT_ADDRESS, Server},
};

#[derive(Clone, clap::Args)]
pub struct Options {
    /// The folder whose words to count
    #[arg(default_value = ".")]
    folder: PathBuf,

    /// End when the group is back at zero, instead of leaving the dashboard up
    #[arg(long)]
    exit: bool,

    /// How many of the most frequent words to print
    #[arg(long, default_value_t = 10, value_name = "COUNT")]
    top: usize,

    /// The address for the dashboard [default: 127.0.0.1:7420, or else a free port]
    #[arg(long, env = "SLACKWATER_LISTEN", value_name = "ADDRESS")]
    listen: Option<String>,

    /// Keep the server's files here [default: a temporary directory]
    #[arg(long, value_name = "DIR")]
    data_dir: Option<PathBuf>,

    /// A Postgres to use in place of the private one
    #[arg(long, value_name = "URL")]
    database_url: Option<String>,

    #[command(flatten)]
    postgres: postgres::Options,
}

pub async fn run(options: Options) -> anyhow::Result<()> {
    let corpus = Corpus::find(&options.folder)?;
    // Closing the terminal must clean up too.
    let interrupted = serve::on_interrupt(Some(SignalKind::hangup()))?;
    let listener =
        match (&options.listen, serve::bind(options.listen.as_deref().unwrap_or(DEFAULT_ADDRESS)).await) {
            (None, Err(_)) => serve::bind("127.0.0.1:0").await?,
            (_, listener) => listener?,
        };
    let scratch = tempfile::Builder::new()
        .prefix("slackwater-demo-")
        .tempdir()
        .context("cannot create a temporary directory")?;
    let server_options = serve::Options {
        data_dir: Some(options.data_dir.clone().unwrap_or(scratch.path().to_owned())),
        database_url: options.database_url.clone(),
        postgres: options.postgres.clone(),
        ..serve::Options::default()
    };

    let server = Server::start(listener, server_options).await?;
    let outcome = show(&server, &corpus, &options, &interrupted).await;
    server.stop().await;
    outcome
}

async fn show(
    server: &Server,
    corpus: &Corpus,
    options: &Options,
    interrupted: &CancellationToken,
) -> anyhow::Result<()> {
    let mut demo = Demo::new(Client::new(&server.url, &server.admin_token)?);
    let story = async {
        demo.say(format!("Slackwater is up. Watch it at {}", server.sign_in_link().await?))?;
        demo.count_words(corpus, options.top).await
    };
    let told = interrupted.run_until_cancelled(story).await;
    let mut outcome = told.unwrap_or_else(|| Err(anyhow!("the demo was interrupted, and has cleaned up")));
    if outcome.is_ok() && !options.exit {
        outcome = server
            .sign_in_link()
            .await
            .and_then(|link| Ok(demo.say(format!("The dashboard stays up until Ctrl-C, at {link}"))?));
        if outcome.is_ok() {
            interrupted.cancelled().await;
        }
    }
    // A temporary server has no successor to adopt its executors, in whatever group they are.
    let is_temporary = options.data_dir.is_none() && options.database_url.is_none();
    demo.clean_up(is_temporary).await.and(outcome)
}
