//! How the nodes of a Slurm cluster reach a server that was not told how.
//!
//! A server that listens on loopback opens a second port for them when it is first needed. That port takes nothing but
//! executors' tokens, so the API and the dashboard stay private.

use std::{
    net::{Ipv4Addr, SocketAddr},
    path::{Path, PathBuf},
};

use axum::{
    extract::{Request, State},
    http::header,
    middleware::Next,
    response::{IntoResponse, Response},
};
use nix::{ifaddrs::getifaddrs, net::if_::InterfaceFlags};
use slackwater_launcher::Error;
use slackwater_model::Problem;
use tokio::{
    net::TcpListener,
    sync::{OnceCell, mpsc},
};

use crate::{app::App, http::extract::bearer_token};

/// Running executors know the port, so the next server must have the same.
const PORT_FILE: &str = "cluster-port";
/// Below those that the system gives to connections, one of which could take it during a restart.
const PORTS: std::ops::Range<u16> = 20_000..30_000;
const TRIES: usize = 20;

pub struct ClusterPort {
    port_file: PathBuf,
    urls: OnceCell<String>,
    opened: mpsc::Sender<TcpListener>,
}

impl ClusterPort {
    /// `given` is the server's URL, if a flag has said what that is. The receiver gets the second port to serve.
    pub fn new(
        given: Option<String>,
        address: SocketAddr,
        data_dir: &Path,
    ) -> (Self, mpsc::Receiver<TcpListener>) {
        let urls = given.or_else(|| match address.ip() {
            ip if ip.is_loopback() => None,
            ip if ip.is_unspecified() => Some(own_urls(address.port())),
            _ => Some(format!("http://{address}")),
        });
        let (opened, to_serve) = mpsc::channel(1);
        (Self { port_file: data_dir.join(PORT_FILE), urls: OnceCell::new_with(urls), opened }, to_serve)
    }

    /// Separated by commas. An executor takes the first that answers.
    pub async fn urls(&self) -> Result<String, Error> {
        let urls = self.urls.get_or_try_init(|| self.open()).await;
        urls.cloned().map_err(|error| Error(format!("cannot open a port for compute nodes: {error}")))
    }

    async fn open(&self) -> std::io::Result<String> {
        let earlier = std::fs::read_to_string(&self.port_file).ok().and_then(|port| port.trim().parse().ok());
        let choices = earlier.into_iter().chain((0..TRIES).map(|_| rand::random_range(PORTS)));
        let choices = Vec::from_iter(choices.map(|port| SocketAddr::from((Ipv4Addr::UNSPECIFIED, port))));
        let listener = TcpListener::bind(&choices[..]).await?;
        let port = listener.local_addr()?.port();
        if let Some(earlier) = earlier.filter(|earlier| *earlier != port) {
            tracing::warn!("port {earlier} is taken, so executors that Slurm was asked for earlier are lost");
        }
        std::fs::write(&self.port_file, format!("{port}\n"))?;
        self.opened.try_send(listener).map_err(std::io::Error::other)?;
        let urls = own_urls(port);
        tracing::info!(urls, "listening for the executors of Slurm");
        Ok(urls)
    }
}

/// Its name, and its addresses. Those of loopback and of containers' bridges would lead a node to itself.
fn own_urls(port: u16) -> String {
    let is_bridge = |name: &str| Path::new("/sys/class/net").join(name).join("bridge").exists();
    let interfaces = getifaddrs().into_iter().flatten();
    let in_use = interfaces
        .filter(|it| it.flags.contains(InterfaceFlags::IFF_RUNNING) && !is_bridge(&it.interface_name));
    let addresses = in_use.filter_map(|it| Some(it.address?.as_sockaddr_in()?.ip()));
    let mut hosts = Vec::from_iter(
        addresses.filter(|ip| !ip.is_loopback() && !ip.is_link_local()).map(|ip| ip.to_string()),
    );
    if hosts.is_empty() {
        // A machine without a network can only be its own cluster.
        hosts.push(Ipv4Addr::LOCALHOST.to_string());
    }
    let name = nix::unistd::gethostname().ok().and_then(|name| name.into_string().ok());
    let name = name.filter(|name| url::Host::parse(name).is_ok());
    Vec::from_iter(name.into_iter().chain(hosts).map(|host| format!("http://{host}:{port}"))).join(",")
}

pub async fn admit_only_executors(State(app): State<App>, request: Request, next: Next) -> Response {
    let (path, token) = (request.uri().path(), bearer_token(request.headers()));
    let is_executor =
        path.starts_with("/api/") && token.as_deref().is_some_and(|token| app.signer.verify(token).is_some());
    if is_executor || app.is_key_of_piece(path, token.as_deref()) {
        return next.run(request).await;
    }
    let refusal = Problem::new(401, "unauthorized", "This port is only for the executors of its server.");
    ([(header::CONNECTION, "close")], crate::error::Error(refusal)).into_response()
}
