//! Accepting readers: only so many at a time, and none for long that makes no progress.
//!
//! A reader that is cut off asks again for the range that it lacks. The one port takes TLS, and plain HTTP from readers
//! that know nothing of fingerprints.

use std::{
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use axum::{
    Router,
    http::{HeaderValue, header},
};
use hyper::{
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use tokio::{
    io::{AsyncRead, AsyncWrite},
    net::{TcpListener, TcpStream},
    task::JoinHandle,
    time::{Instant, sleep, timeout},
};
use tokio_io_timeout::TimeoutWriter;
use tokio_rustls::TlsAcceptor;
use tokio_util::io::InspectWriter;

/// For a request's headers to come, and for a reader to take any more of its answer.
const TIMEOUT: Duration = Duration::from_secs(20);
/// The same two, while another caller is waiting for a place.
const CROWDED_REQUEST_TIMEOUT: Duration = Duration::from_millis(100);
const CROWDED_ANSWER_TIMEOUT: Duration = Duration::from_secs(1);
const CROWDED_POLL: Duration = Duration::from_millis(5);
/// Accepting fails when there are no file descriptors left, and then only time helps.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// Bounds a request's headers, and what is read ahead of a slow reader.
const BUFFER_BYTES: usize = 64 << 10;
/// The first byte of a handshake, which begins no request.
const TLS_RECORD: u8 = 0x16;

/// Until when a connection keeps its place from a caller that is waiting.
struct Claim(Mutex<Instant>);

impl Claim {
    fn end(&self) -> Instant {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn renew(&self) {
        *self.0.lock().unwrap_or_else(PoisonError::into_inner) = Instant::now() + CROWDED_ANSWER_TIMEOUT;
    }
}

type Place = (Arc<Claim>, JoinHandle<()>);

pub(crate) async fn serve(listener: TcpListener, tls: Option<TlsAcceptor>, router: Router, places: usize) {
    let mut taken = Vec::new();
    loop {
        let Ok((stream, _)) = listener.accept().await else {
            sleep(ACCEPT_PAUSE).await;
            continue;
        };
        make_room(&mut taken, places).await;
        let claim = Arc::new(Claim(Mutex::new(Instant::now() + CROWDED_REQUEST_TIMEOUT)));
        // Connections that are kept for later leave half of the places to those that are needed now.
        let may_stay = taken.len() < places / 2;
        taken
            .push((claim.clone(), tokio::spawn(greet(stream, tls.clone(), router.clone(), claim, may_stay))));
    }
}

async fn make_room(taken: &mut Vec<Place>, places: usize) {
    loop {
        taken.retain(|(_, connection)| !connection.is_finished());
        if taken.len() < places {
            return;
        }
        match taken.iter_mut().min_by_key(|(claim, _)| claim.end()) {
            Some((claim, connection)) if claim.end() <= Instant::now() => {
                connection.abort();
                drop(connection.await);
            }
            _ => sleep(CROWDED_POLL).await,
        }
    }
}

async fn greet(
    stream: TcpStream,
    tls: Option<TlsAcceptor>,
    router: Router,
    claim: Arc<Claim>,
    may_stay: bool,
) {
    // Otherwise a small partition waits for the acknowledgement of its headers.
    drop(stream.set_nodelay(true));
    let mut first = [0];
    let Ok(Ok(1)) = timeout(TIMEOUT, stream.peek(&mut first)).await else { return };
    let Some(tls) = tls.filter(|_| first == [TLS_RECORD]) else {
        return converse(stream, router, claim, may_stay).await;
    };
    claim.renew();
    if let Ok(Ok(stream)) = timeout(TIMEOUT, tls.accept(stream)).await {
        converse(stream, router, claim, may_stay).await;
    }
}

async fn converse(
    stream: impl AsyncRead + AsyncWrite + Send,
    router: Router,
    claim: Arc<Claim>,
    may_stay: bool,
) {
    let mut stream = TimeoutWriter::new(InspectWriter::new(stream, |_| claim.renew()));
    stream.set_timeout(Some(TIMEOUT));
    let router = TowerToHyperService::new(router);
    let answer = service_fn(|request| async {
        claim.renew();
        router.call(request).await.map(|mut response| {
            // So a caller without the key gets one answer, and no more.
            if !(may_stay && response.status().is_success()) {
                response.headers_mut().insert(header::CONNECTION, HeaderValue::from_static("close"));
            }
            response
        })
    });
    let mut builder = http1::Builder::new();
    builder.timer(TokioTimer::new()).header_read_timeout(TIMEOUT).max_buf_size(BUFFER_BYTES);
    // A reader that hangs up or times out is no fault of ours.
    let _ = builder.serve_connection(TokioIo::new(Box::pin(stream)), answer).await;
}
