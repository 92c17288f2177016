//! Finding the server, and a token for it.

use std::{
    fs,
    net::TcpStream,
    path::{Path, PathBuf},
    time::Duration,
};

use sha2::{Digest, Sha256};
use slackwater_client::Client;
use url::{Host, Url};

use crate::failure::Exit;

/// In the server's data directory.
pub const ADMIN_TOKEN_FILE: &str = "admin-token";

#[derive(clap::Args)]
pub struct Connection {
    /// The server, or several replicas separated by commas
    #[arg(long, global = true, env = "SLACKWATER_URL", default_value = "http://127.0.0.1:7420")]
    pub url: String,

    /// The token [default: that of `slackwater login`, or else the admin token of the server on this machine]
    #[arg(long, global = true, env = "SLACKWATER_TOKEN", hide_env_values = true)]
    token: Option<String>,

    /// The data directory in which to find that admin token
    #[arg(long, global = true, env = "SLACKWATER_DATA_DIR", value_name = "DIR")]
    data_dir: Option<PathBuf>,
}

impl Connection {
    pub fn client(&self) -> anyhow::Result<Client> {
        // The address is checked first, since a bad one would pass for a missing token.
        Ok(Client::new(&self.url, "")?.with_token(self.token()?))
    }

    /// The admin token of the server on this machine is never offered to another machine.
    pub fn token(&self) -> anyhow::Result<String> {
        if let Some(token) = self.token.as_deref().map(str::trim).filter(|token| !token.is_empty()) {
            return match token.bytes().all(|byte| byte.is_ascii_graphic()) {
                true => Ok(token.to_owned()),
                false => {
                    Err(Exit::Invalid
                        .with("the token has characters that no token has; check SLACKWATER_TOKEN"))
                }
            };
        }
        if let Some(token) = self.login_file().and_then(|file| read_line(&file)) {
            return Ok(token);
        }
        let Some(dir) = self.data_dir.clone().or_else(default_data_dir).filter(|_| self.is_local()) else {
            return Err(Exit::Denied
                .with("no token for this server; set SLACKWATER_TOKEN, or run `slackwater login`"));
        };
        read_line(&dir.join(ADMIN_TOKEN_FILE)).ok_or_else(|| {
            let cure = match self.is_listening() {
                true => "give the --data-dir that the server was started with",
                false => "start a server with `slackwater serve`",
            };
            let dir = dir.display();
            Exit::Denied
                .with(format!("no token for this server, and none in {dir}; {cure}, or set SLACKWATER_TOKEN"))
        })
    }

    pub(crate) fn has_given_token(&self) -> bool {
        self.token.as_ref().is_some_and(|token| !token.trim().is_empty())
    }

    pub(crate) fn first_url(&self) -> &str {
        self.url.split(',').next().unwrap_or_default().trim().trim_end_matches('/')
    }

    /// One for each server, so that no token is offered to another. The Python package reads it too.
    pub(crate) fn login_file(&self) -> Option<PathBuf> {
        Some(
            dirs::config_dir()?.join("slackwater/logins").join(hex::encode(Sha256::digest(self.first_url()))),
        )
    }

    /// Only for a server on this machine, which answers or refuses at once.
    fn is_listening(&self) -> bool {
        let addresses =
            self.url.split(',').filter_map(|url| Url::parse(url).ok()?.socket_addrs(|| None).ok());
        addresses
            .flatten()
            .any(|address| TcpStream::connect_timeout(&address, Duration::from_secs(1)).is_ok())
    }

    pub fn is_local(&self) -> bool {
        self.url.split(',').all(|url| match Url::parse(url).as_ref().map(Url::host) {
            Ok(Some(Host::Domain(name))) => name == "localhost",
            Ok(Some(Host::Ipv4(address))) => address.is_loopback(),
            Ok(Some(Host::Ipv6(address))) => address.is_loopback(),
            _ => false,
        })
    }
}

pub fn default_data_dir() -> Option<PathBuf> {
    dirs::data_local_dir().map(|dir| dir.join("slackwater"))
}

/// What a file of one line says, if there is one.
pub fn read_line(file: &Path) -> Option<String> {
    let text = fs::read_to_string(file).ok()?;
    Some(text.trim_start_matches('\u{feff}').trim().to_owned()).filter(|line| !line.is_empty())
}
