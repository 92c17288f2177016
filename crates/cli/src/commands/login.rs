//! `slackwater login`, `logout` and `whoami`.
//!
//! The command line makes the token itself, and puts only its hash in the link. So the browser may be on any machine,
//! and neither sees the secret.

use std::{fs, io::Write, path::Path, time::Duration};

use anyhow::Context;
use serde_json::json;
use sha2::{Digest, Sha256};
use slackwater_client::{Client, Error, http_builder};
use slackwater_model::{Checksum, Identity};
use tokio::time::{Instant, sleep};

use crate::{
    Common,
    connection::read_line,
    failure::{Exit, note},
    session::{Session, Show},
    table::{self, when},
};

pub const EXAMPLES: &str = "\
Examples:
  export SLACKWATER_URL=https://slackwater.example
  slackwater login
  slackwater whoami
  slackwater logout";

const PATIENCE: Duration = Duration::from_secs(600);
const ASK_EVERY: Duration = Duration::from_secs(1);
const TIMEOUT: Duration = Duration::from_secs(30);

/// What both the terminal and the page show.
pub fn login_code(hash: Checksum) -> String {
    let digits = hash.to_string().to_uppercase();
    format!("{}-{}", &digits[..4], &digits[4..8])
}

pub async fn log_in(common: &Common, opens_browser: bool) -> anyhow::Result<()> {
    let (connection, token) = (&common.connection, format!("sw_{}", hex::encode(rand::random::<[u8; 24]>())));
    let session = common.session(Client::new(&connection.url, &token)?);
    let file = connection.login_file().context("there is no home directory to keep the token in")?;
    let hash = Checksum(Sha256::digest(&token).into());
    let link = format!("{}/login/{hash}", connection.first_url());
    let page = http_builder(link.starts_with("https:")).build()?.get(&link).timeout(TIMEOUT).send().await;
    if page.map_err(Error::from)?.status().as_u16() == 404 {
        return Err(Exit::Denied
            .with("this server has no single sign-on; ask its admin for a token, and set SLACKWATER_TOKEN"));
    }
    note(format!("open this link, and check that the page shows {}:\n{link}", login_code(hash)));
    if opens_browser {
        // A browser for the terminal keeps its caller waiting. If there is none at all, the link is enough.
        std::thread::spawn(move || webbrowser::open(&link));
    }
    let deadline = Instant::now() + PATIENCE;
    let identity = loop {
        match session.ask(session.client.api().get_identity()).await {
            Err(error) if !is_early(&error) => return Err(error),
            Err(_) if Instant::now() < deadline => sleep(ASK_EVERY).await,
            Err(_) => return Err(Exit::Denied.with("nobody has confirmed the login within ten minutes")),
            Ok(identity) => break identity,
        }
    };
    let earlier = read_line(&file);
    save(&file, &token).with_context(|| format!("cannot write {}", file.display()))?;
    if let Some(earlier) = earlier {
        // If this fails it has expired, or will.
        drop(session.client.with_token(earlier).api().log_out().await);
    }
    if connection.has_given_token() {
        note("SLACKWATER_TOKEN goes before this login; unset it");
    }
    session.show(&identity)
}

fn is_early(error: &anyhow::Error) -> bool {
    error
        .downcast_ref::<Error>()
        .is_some_and(|error| error.is_transient() || error.code() == Some("unauthorized"))
}

/// A temporary file is its user's alone.
fn save(file: &Path, token: &str) -> anyhow::Result<()> {
    let folder = file.parent().unwrap_or(file);
    fs::create_dir_all(folder)?;
    let mut draft = tempfile::NamedTempFile::new_in(folder)?;
    writeln!(draft, "{token}")?;
    Ok(draft.persist(file).map(drop)?)
}

pub async fn log_out(common: &Common) -> anyhow::Result<()> {
    let (url, file) = (common.connection.first_url(), common.connection.login_file());
    let login = file.and_then(|file| Some((read_line(&file)?, file)));
    let (token, file) =
        login.ok_or_else(|| Exit::NotFound.with(format!("you are not logged in to {url}")))?;
    let session = common.session(Client::new(&common.connection.url, token)?);
    match session.client.api().log_out().await {
        Err(error) if error.code() != Some("unauthorized") => return Err(error.into()),
        _ => fs::remove_file(&file).with_context(|| format!("cannot delete {}", file.display()))?,
    }
    session.say(&json!({ "url": url }), format!("Logged out of {url}."))
}

pub async fn whoami(session: &Session) -> anyhow::Result<()> {
    session.show(&session.ask(session.client.api().get_identity()).await?)
}

impl Show for Identity {
    fn text(&self) -> String {
        table::fields([
            ("Name", Some(self.name.clone())),
            ("Role", Some(self.role.to_string())),
            ("Groups", Some(table::or_all(&self.groups))),
            ("Expires", self.expires_at.map(when)),
        ])
    }
}
