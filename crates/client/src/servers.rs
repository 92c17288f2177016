//! Sending a request to one of several servers, and to the next if that one fails.

use std::{
    sync::atomic::{AtomicUsize, Ordering},
    time::Duration,
};

use reqwest::{Method, Request, Response, Url};
use slackwater_model::Problem;

use crate::{Error, Result};

const IDEMPOTENCY_KEY: &str = "idempotency-key";
/// With another server to turn to, one that has not begun to answer by then is taken for frozen.
const PATIENCE: Duration = Duration::from_secs(8);
/// The same for a request that cannot be repeated, where giving up is final.
const LAST_PATIENCE: Duration = Duration::from_secs(30);
const SLOWEST_BYTES_PER_SECOND: u64 = 1 << 20;

/// Replicas of one installation. The one that answered last is tried first.
#[derive(Debug)]
pub(crate) struct Servers {
    pub urls: Vec<Url>,
    /// No proxy is to be used for them.
    pub are_direct: bool,
    current: AtomicUsize,
}

impl Servers {
    pub fn parse(list: &str) -> Result<Self> {
        let parse = |url: &str| {
            let parsed = Url::parse(url.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
            parsed.ok_or_else(|| Error::InvalidUrl(url.to_owned()))
        };
        Ok(Self {
            urls: list.split(',').map(parse).collect::<Result<_>>()?,
            are_direct: false,
            current: AtomicUsize::new(0),
        })
    }

    /// `request` is addressed to the first server. It goes to each at most once, and to another only if
    /// it cannot have arrived or may be repeated.
    pub async fn send(&self, http: &reqwest::Client, request: Request) -> Result<Response> {
        if self.urls.len() == 1 {
            return check(http.execute(request).await?).await;
        }
        let first = self.current.load(Ordering::Relaxed);
        let mut failure = Error::Transport("there is no server to ask".to_owned());
        for position in (first..first + self.urls.len()).map(|position| position % self.urls.len()) {
            let Some(own) = request.try_clone().map(|own| self.readdress(own, position)) else { break };
            let (outcome, has_arrived) = match tokio::time::timeout(patience(&request), http.execute(own))
                .await
            {
                Ok(Ok(response)) => (check(response).await, true),
                Ok(Err(error)) if error.is_connect() => (Err(error.into()), false),
                Ok(Err(error)) => (Err(error.into()), true),
                Err(_) => {
                    (Err(Error::Transport(format!("no answer from {} in time", self.urls[position]))), true)
                }
            };
            match outcome {
                Err(error) if is_the_servers_fault(&error) => failure = error,
                outcome => return outcome,
            }
            self.move_on_from(position);
            if has_arrived && !is_repeatable(&request) {
                break;
            }
        }
        Err(failure)
    }

    /// For a body that can only be read once. After a server's fault, the caller's next try goes to another.
    pub async fn send_once(&self, http: &reqwest::Client, request: Request) -> Result<Response> {
        let position = self.current.load(Ordering::Relaxed);
        let outcome = async { check(http.execute(self.readdress(request, position)).await?).await }.await;
        if outcome.as_ref().is_err_and(is_the_servers_fault) {
            self.move_on_from(position);
        }
        outcome
    }

    /// Unless another request has moved on already.
    fn move_on_from(&self, position: usize) {
        let next = (position + 1) % self.urls.len();
        let _ = self.current.compare_exchange(position, next, Ordering::Relaxed, Ordering::Relaxed);
    }

    fn readdress(&self, mut request: Request, position: usize) -> Request {
        let root = |position: usize| self.urls[position].path().trim_end_matches('/');
        let mut url = self.urls[position].clone();
        url.set_path(&request.url().path().replacen(root(0), root(position), 1));
        url.set_query(request.url().query());
        *request.url_mut() = url;
        request
    }
}

fn patience(request: &Request) -> Duration {
    let wait = request.url().query_pairs().find(|(name, _)| name == "wait");
    let wait = wait.and_then(|(_, wait)| wait.parse::<slackwater_model::Duration>().ok()).unwrap_or_default();
    let bytes = request.body().and_then(|body| body.as_bytes()).map_or(0, <[u8]>::len) as u64;
    let own = if is_repeatable(request) { PATIENCE } else { LAST_PATIENCE };
    request
        .timeout()
        .copied()
        .unwrap_or(own + wait.to_std() + Duration::from_secs(bytes / SLOWEST_BYTES_PER_SECOND))
}

fn is_repeatable(request: &Request) -> bool {
    request.method() != Method::POST
        || request.headers().contains_key(IDEMPOTENCY_KEY)
        || ["/cancel", "/retry"].iter().any(|action| request.url().path().ends_with(action))
}

fn is_the_servers_fault(error: &Error) -> bool {
    match error {
        // Another server would not get the data from its holder either.
        Error::Refused(problem) => {
            (502..=504).contains(&problem.status) && problem.code != "holder_unreachable"
        }
        _ => error.is_transient(),
    }
}

async fn check(response: Response) -> Result<Response> {
    let status = response.status();
    if status.is_success() {
        return Ok(response);
    }
    // A proxy in between answers in a format of its own.
    let foreign =
        |_| Problem::new(status.as_u16(), "unexpected_answer", format!("The server answered {status}."));
    Err(Error::Refused(response.json().await.unwrap_or_else(foreign)))
}
