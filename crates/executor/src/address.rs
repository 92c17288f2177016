//! Where an executor listens, and at which of its addresses it finds the server.

use std::{net::SocketAddr, str::FromStr, time::Duration};

use anyhow::bail;
use futures_util::{StreamExt, stream::FuturesUnordered};
use slackwater_model::Lifetime;
use tokio::{
    net::TcpStream,
    time::{Instant, sleep, timeout},
};
use url::Url;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(5);
/// Enough for a restart of the server. It is below the usual boot timeout, so that the group shows what was wrong.
const PATIENCE: Duration = Duration::from_secs(120);
const PAUSE: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, Debug)]
pub enum Listen {
    At(SocketAddr),
    /// Any free port, at the address from which it reaches the server.
    Auto,
}

impl FromStr for Listen {
    type Err = std::net::AddrParseError;

    /// Also takes an IPv6 address without its brackets, which is how a pod is told its own.
    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let bracketed = || text.rsplit_once(':').and_then(|(ip, port)| format!("[{ip}]:{port}").parse().ok());
        match text {
            "auto" => Ok(Self::Auto),
            _ => text.parse().or_else(|error| bracketed().ok_or(error)).map(Self::At),
        }
    }
}

impl Listen {
    /// Also returns the server's `urls`, with one that is known to answer first.
    pub(crate) async fn resolve(
        self,
        urls: &str,
        give_up_after: Lifetime,
    ) -> anyhow::Result<(SocketAddr, String)> {
        if let Self::At(address) = self {
            return Ok((address, urls.to_owned()));
        }
        let give_up_at =
            Instant::now() + give_up_after.duration().map_or(PATIENCE, |limit| limit.to_std().min(PATIENCE));
        loop {
            let mut tries = FuturesUnordered::from_iter(
                urls.split(',').map(async |url| (url, own_address_towards(url).await)),
            );
            let mut failures = Vec::new();
            while let Some((url, outcome)) = tries.next().await {
                match outcome {
                    Ok(own) => {
                        let others = urls.split(',').filter(|other| *other != url);
                        return Ok((
                            SocketAddr::new(own.ip(), 0),
                            Vec::from_iter([url].into_iter().chain(others)).join(","),
                        ));
                    }
                    Err(error) => failures.push(format!("{url} ({error})")),
                }
            }
            if Instant::now() > give_up_at {
                bail!(
                    "cannot reach the server at {}; if it runs, give it a --listen and an --executor-url that this machine can reach",
                    failures.join(" or ")
                );
            }
            sleep(PAUSE).await;
        }
    }
}

async fn own_address_towards(url: &str) -> anyhow::Result<SocketAddr> {
    let url = Url::parse(url.trim())?;
    let address =
        format!("{}:{}", url.host_str().unwrap_or_default(), url.port_or_known_default().unwrap_or(0));
    let Ok(stream) = timeout(CONNECT_TIMEOUT, TcpStream::connect(address)).await else {
        bail!("no answer in time")
    };
    Ok(stream?.local_addr()?)
}

#[cfg(test)]
mod tests {
    use super::Listen;

    #[test]
    fn a_pods_address_is_read_in_either_family() {
        let read =
            ["10.0.0.7:7421", "fd00::7:7421", "[fd00::7]:7421", "host:7421"].map(|text| match text.parse() {
                Ok(Listen::At(address)) => address.to_string(),
                _ => String::new(),
            });
        assert_eq!(read, ["10.0.0.7:7421", "[fd00::7]:7421", "[fd00::7]:7421", ""]);
    }
}
