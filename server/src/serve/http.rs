//! Accepting connections, with or without TLS. `axum::serve` has neither that nor a timeout for headers.

use std::time::Duration;

use axum::Router;
use tokio::{
    net::{TcpListener, TcpStream},
    time::{sleep, timeout},
};
use tokio_util::{sync::CancellationToken, task::TaskTracker};

use super::{connection::converse, tls::Tls};

const HANDSHAKE_TIMEOUT: Duration = Duration::from_secs(10);
/// Accepting fails when there are no file descriptors left, and then only time helps.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

/// Serves until `closing`, and then until the requests in flight are answered.
pub(super) async fn serve(
    listener: TcpListener,
    tls: Option<Tls>,
    router: Router,
    closing: CancellationToken,
) {
    let connections = TaskTracker::new();
    while let Some(accepted) = closing.run_until_cancelled(listener.accept()).await {
        match accepted {
            Ok((stream, _)) => {
                drop(connections.spawn(greet(stream, tls.clone(), router.clone(), closing.clone())))
            }
            Err(error) => {
                tracing::warn!(%error, "cannot accept a connection");
                sleep(ACCEPT_PAUSE).await;
            }
        }
    }
    drop(listener);
    connections.close();
    connections.wait().await;
}

async fn greet(stream: TcpStream, tls: Option<Tls>, router: Router, closing: CancellationToken) {
    // Without this an answer can wait for the acknowledgement of the one before.
    drop(stream.set_nodelay(true));
    match tls {
        None => converse(stream, router, closing).await,
        // Boxed, or every plain connection would have room for the state of a handshake too.
        Some(tls) => Box::pin(converse_in_tls(stream, tls, router, closing)).await,
    }
}

async fn converse_in_tls(stream: TcpStream, tls: Tls, router: Router, closing: CancellationToken) {
    match closing.run_until_cancelled(timeout(HANDSHAKE_TIMEOUT, tls.acceptor().accept(stream))).await {
        Some(Ok(Ok(stream))) => converse(stream, router, closing).await,
        Some(Ok(Err(error))) => tracing::debug!(%error, "a TLS handshake failed"),
        _ => {}
    }
}
