//! A server that belongs to another program, and leaves nothing behind however that ends.

use std::io::{self, Write};

use anyhow::Context;
use slackwater_cli::demo::Demo;
use slackwater_client::Client;
use tokio::signal::unix::SignalKind;

use super::{Options, Server, bind, on_interrupt};

pub(super) async fn run(options: Options) -> anyhow::Result<()> {
    let ended = on_interrupt(Some(SignalKind::hangup()))?;
    let owner = ended.clone().drop_guard();
    // The kernel closes the pipe of a program that is killed. A read by tokio would hold up our own exit.
    std::thread::spawn(move || (io::copy(&mut io::stdin(), &mut io::sink()), drop(owner)));

    let listener = bind(&options.listen).await?;
    let dir = tempfile::Builder::new().prefix("slackwater-temporary-").tempdir();
    let dir = dir.context("cannot create a temporary directory")?;
    let server =
        Server::start(listener, Options { data_dir: Some(dir.path().to_owned()), ..options }).await?;
    let serve = async {
        let (url, file) = (&server.url, server.data_dir.admin_token_file());
        // If nobody reads this any more, standard input is closed too.
        let _ = writeln!(io::stdout(), "Slackwater is listening on {url}");
        if server.app.admin_token_from_environment.is_none() {
            let _ = writeln!(io::stdout(), "The admin token is in {}", file.display());
        }
        ended.cancelled().await;
        Demo::new(Client::new(url, &server.admin_token)?).clean_up(true).await
    };
    let outcome = serve.await;
    server.stop().await;
    outcome
}
