//! The Rust client of Slackwater: submit a job, wait for it, and stream its result.
//!
//! ```no_run
#![doc = include_str!("../examples/line_counts.rs")]
//! ```
//!
//! Reading a result frees it: see [`ResultStream`]. Every call needs a Tokio runtime. The wire
//! types are in [`model`], and [`Client::register`] and [`Client::sync`] are what an executor calls.
//! [`Client`] has a method for each usual call, and [`api`] has every route with all of its options.
//!
//! A new program should turn on the feature `latest`. With it the wire types have every field of
//! today's API, keep the words that a newer server adds, and are `non_exhaustive`. Without it they
//! keep the shapes that they were first released with.

#![warn(missing_docs)]

pub mod api;
mod call;
mod data;
mod error;
mod executors;
#[cfg(feature = "latest")]
#[doc(hidden)]
pub mod fetch;
mod groups;
mod jobs;
mod pieces;
mod range;
mod results;
mod servers;
mod uploads;

use std::{fmt, sync::Arc, time::Duration};

pub use error::{Error, Result};
use reqwest::{Method, RequestBuilder, Url};
pub use results::ResultStream;
use servers::Servers;
pub use slackwater_model as model;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than the server ever keeps a request waiting.
const SILENCE_TIMEOUT: Duration = Duration::from_secs(90);
const OUTAGE_PAUSE: Duration = Duration::from_millis(500);

/// A connection to one installation with one token. Cheap to clone.
#[derive(Clone)]
pub struct Client {
    http: reqwest::Client,
    /// It has no limit on silence, since no answer comes while a body is being sent.
    http_for_uploads: Arc<tokio::sync::OnceCell<reqwest::Client>>,
    servers: Arc<Servers>,
    token: String,
    client_side_cleanup: bool,
}

impl Client {
    /// `url` is the server's root, such as `http://127.0.0.1:7420`, or those of several replicas separated by
    /// commas. A call that one of them fails goes to the next, if it is safe to repeat. Nothing is sent yet.
    pub fn new(url: &str, token: impl Into<String>) -> Result<Self> {
        Self::of(Servers::parse(url)?, token.into())
    }

    /// The same, but it uses no proxy, whatever the environment says.
    #[doc(hidden)]
    pub fn direct(url: &str, token: impl Into<String>) -> Result<Self> {
        let mut servers = Servers::parse(url)?;
        servers.are_direct = true;
        Self::of(servers, token.into())
    }

    fn of(servers: Servers, token: String) -> Result<Self> {
        let (http, http_for_uploads) = (connect(&servers)?, Arc::default());
        Ok(Self { http, http_for_uploads, servers: Arc::new(servers), token, client_side_cleanup: true })
    }

    /// The same server, as someone else.
    #[must_use]
    pub fn with_token(&self, token: impl Into<String>) -> Self {
        Self { token: token.into(), ..self.clone() }
    }

    /// Whether dropping a [`ResultStream`] releases its job's data, which it does by default. With
    /// `false` the data stays until it is released by hand or its `result_ttl` has passed.
    #[must_use]
    pub fn client_side_cleanup(self, is_enabled: bool) -> Self {
        Self { client_side_cleanup: is_enabled, ..self }
    }

    /// Each part of `path` is escaped, so a name can never reach another route.
    fn request(&self, method: Method, path: &[String]) -> RequestBuilder {
        let mut url = self.servers.urls[0].clone();
        if let Ok(mut segments) = url.path_segments_mut() {
            segments.pop_if_empty().extend(["api", "v1"]).extend(path);
        }
        self.http.request(method, url).bearer_auth(&self.token)
    }

    /// The same client with connections of its own, for use on another runtime.
    fn reconnected(&self) -> Result<Self> {
        Ok(Self { http: connect(&self.servers)?, ..self.clone() })
    }
}

impl fmt::Debug for Client {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter
            .debug_struct("Client")
            .field("urls", &Vec::from_iter(self.servers.urls.iter().map(Url::as_str)))
            .finish_non_exhaustive()
    }
}

/// The pauses of a caller that waits for the server as long as executors would, counted from now.
#[doc(hidden)]
pub fn through_outage() -> impl backon::Backoff {
    let since = tokio::time::Instant::now();
    std::iter::repeat(OUTAGE_PAUSE).take_while(move |_| since.elapsed() < model::limits::OUTAGE.to_std())
}

/// Without `needs_tls` no root certificates are loaded, which is quicker and works where there are none.
#[doc(hidden)]
pub fn http_builder(needs_tls: bool) -> reqwest::ClientBuilder {
    // An error only says that the program has chosen a provider already.
    #[allow(deprecated, reason = "sqlx uses ring too, and one TLS stack is enough")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let builder = reqwest::Client::builder()
        .user_agent(concat!("slackwater/", env!("CARGO_PKG_VERSION")))
        .connect_timeout(CONNECT_TIMEOUT)
        .redirect(reqwest::redirect::Policy::none());
    if needs_tls { builder } else { builder.tls_certs_only([]) }
}

fn connect(servers: &Servers) -> Result<reqwest::Client> {
    Ok(builder_for(servers).read_timeout(SILENCE_TIMEOUT).build()?)
}

fn builder_for(Servers { urls, are_direct, .. }: &Servers) -> reqwest::ClientBuilder {
    let builder = http_builder(urls.iter().any(|url| url.scheme() == "https"));
    let is_local = |url: &Url| {
        url.host_str().is_some_and(|host| matches!(host, "localhost" | "[::1]") || host.starts_with("127."))
    };
    if *are_direct || urls.iter().all(is_local) { builder.no_proxy() } else { builder }
}
