//! Where a server is reached, and by whom.

use std::net::{Ipv4Addr, SocketAddr};

use url::Url;

use super::Options;

pub(super) struct Urls {
    pub public: String,
    pub for_executors: String,
    pub for_replicas: String,
}

impl Urls {
    pub fn new(options: &Options, mut address: SocketAddr) -> Self {
        if address.ip().is_unspecified() {
            address.set_ip(Ipv4Addr::LOCALHOST.into());
        }
        let scheme = if options.tls_cert.is_some() { "https" } else { "http" };
        let text = |url: &Option<Url>| url.as_ref().map(|url| url.as_str().trim_end_matches('/').to_owned());
        let public = text(&options.public_url).unwrap_or_else(|| format!("{scheme}://{address}"));
        let for_executors = text(&options.executor_url).unwrap_or_else(|| public.clone());
        let for_replicas = (options.replica_ip).map_or_else(
            || for_executors.clone(),
            |ip| format!("{scheme}://{}", SocketAddr::new(ip, address.port())),
        );
        Self { public, for_executors, for_replicas }
    }
}
