//! Calls to other people's services: a webhook's receiver, and the provider of sign-on.

use std::time::Duration;

use url::{Host, Url};

/// It follows no redirect, and takes the environment's proxy for anything but this machine.
pub fn client(url: &Url, timeout: Duration) -> Result<reqwest::Client, String> {
    let builder = slackwater_client::http_builder(url.scheme() == "https").timeout(timeout);
    if is_loopback(url) { builder.no_proxy() } else { builder }.build().map_err(describe)
}

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Domain(name)) => name == "localhost",
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        None => false,
    }
}

/// With its causes, and without the URL, which may have a secret in it.
pub fn describe(error: reqwest::Error) -> String {
    format!("{:#}", anyhow::Error::from(error.without_url()))
}
