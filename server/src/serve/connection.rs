//! Serving one connection.
//!
//! hyper keeps 16 KB of buffers or more for each, which would be most of what a parked executor costs. So while a
//! request waits, hyper's side is dropped. A new one is then fed a stand-in request, and sends the real one's answer.

use std::{
    convert::Infallible,
    future::{poll_fn, ready},
    pin::Pin,
    sync::{
        Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
    task::{Context, Poll},
    time::Duration,
};

use axum::{
    Router,
    http::{Request, Version, header},
    response::Response,
};
use futures_util::{FutureExt, future::BoxFuture};
use hyper::{
    body::Incoming,
    server::conn::http1,
    service::{Service, service_fn},
};
use hyper_util::{
    rt::{TokioIo, TokioTimer},
    service::TowerToHyperService,
};
use slackwater_model::limits;
use tokio::{
    io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt},
    time::timeout,
};
use tokio_io_timeout::TimeoutWriter;
use tokio_util::sync::CancellationToken;

use super::wire::Wire;
use crate::http::long_wait::LongWait;

/// It also ends idle connections, so it is longer than the ten minutes for which some load balancers keep those.
const HEADER_TIMEOUT: Duration = Duration::from_secs(620);
/// Of a request's headers, and of an answer that waits to be sent.
const BUFFER_BYTES: usize = 128 << 10;
const LINGER: Duration = Duration::from_secs(5);

type Answer = Result<Response, Infallible>;

struct Connection {
    router: TowerToHyperService<Router>,
    closing: CancellationToken,
    under_way: Mutex<Option<Exchange>>,
    long_wait: LongWait,
    has_asked: AtomicBool,
    is_flushed: AtomicBool,
}

/// A request that has no answer yet.
struct Exchange {
    answer: BoxFuture<'static, Answer>,
    version: Version,
    is_last: bool,
}

pub(super) async fn converse(
    stream: impl AsyncRead + AsyncWrite,
    router: Router,
    closing: CancellationToken,
) {
    let connection = Connection {
        router: TowerToHyperService::new(router),
        closing,
        under_way: Mutex::default(),
        long_wait: LongWait::default(),
        has_asked: AtomicBool::new(false),
        is_flushed: AtomicBool::new(true),
    };
    let mut stream = TimeoutWriter::new(stream);
    stream.set_timeout(Some(limits::STALL_TIME.to_std()));
    let mut wire = Wire::new(Box::pin(stream), &connection.is_flushed);
    while Box::pin(connection.serve_until_wait(&mut wire)).await && connection.wait(&mut wire).await {}
    connection.under_way().take();

    // Closing with a refused body still unread would reset the connection before the refusal is seen.
    let linger = async {
        wire.shutdown().await?;
        tokio::io::copy(&mut wire, &mut tokio::io::sink()).await
    };
    Box::pin(connection.closing.run_until_cancelled(timeout(LINGER, linger))).await;
}

impl Connection {
    /// Returns whether a request has begun a long wait. If not, the connection is over.
    async fn serve_until_wait(&self, wire: &mut Wire<'_, impl AsyncRead + AsyncWrite + Unpin>) -> bool {
        let mut builder = http1::Builder::new();
        builder.timer(TokioTimer::new()).header_read_timeout(HEADER_TIMEOUT).max_buf_size(BUFFER_BYTES);
        let service = service_fn(|request| {
            self.begin(request);
            poll_fn(|context| self.poll_answer(context).map(|answer| (answer, self.under_way().take()).0))
        });
        let mut http = builder.serve_connection(TokioIo::new(&mut *wire), service);
        let serve = async {
            let mut until_wait = poll_fn(|context| match Pin::new(&mut http).poll(context) {
                // A client that hangs up is no fault of ours.
                Poll::Ready(_) => Poll::Ready(false),
                Poll::Pending if self.only_waits() => Poll::Ready(true),
                Poll::Pending => Poll::Pending,
            });
            match timeout(limits::STRANGER_TIME.to_std(), &mut until_wait).await {
                Ok(waits) => waits,
                // More time is for a connection's later requests, which only a caller with a token gets to make.
                Err(_) => self.has_asked.load(Ordering::Relaxed) && until_wait.await,
            }
        };
        // A stand-in must have been read before a shutdown, which closes an idle connection at once.
        let waits =
            tokio::select! { biased; waits = serve => Some(waits), () = self.closing.cancelled() => None };
        if waits.is_none() {
            Pin::new(&mut http).graceful_shutdown();
            let _ = (&mut http).await;
        }
        let unread = http.into_parts().read_buf;
        wire.put_back(&unread);
        waits.unwrap_or(false)
    }

    fn begin(&self, mut request: Request<Incoming>) {
        self.has_asked.store(true, Ordering::Relaxed);
        self.long_wait.reset();
        // With one under way, this is its stand-in.
        self.under_way().get_or_insert_with(|| {
            let options = request.headers().get_all(header::CONNECTION).iter();
            let is_last = options
                .flat_map(|value| value.as_bytes().split(|byte| *byte == b','))
                .any(|option| option.trim_ascii().eq_ignore_ascii_case(b"close"));
            request.extensions_mut().insert(self.long_wait.clone());
            Exchange { version: request.version(), is_last, answer: self.router.call(request).boxed() }
        });
    }

    fn only_waits(&self) -> bool {
        self.long_wait.has_begun() && self.is_flushed.load(Ordering::Relaxed) && self.under_way().is_some()
    }

    /// Until the answer is there or the caller sends more. Returns whether the caller is still there.
    async fn wait(&self, wire: &mut Wire<'_, impl AsyncRead + Unpin>) -> bool {
        let answer = tokio::select! {
            biased;
            answer = poll_fn(|context| self.poll_answer(context)) => Some(answer),
            byte = wire.read_u8() => {
                let Ok(byte) = byte else { return false };
                wire.put_back(&[byte]);
                None
            }
        };
        let Some(exchange) = &mut *self.under_way() else { return false };
        if let Some(answer) = answer {
            exchange.answer = ready(answer).boxed();
        }
        let close =
            if exchange.is_last || self.closing.is_cancelled() { "connection: close\r\n" } else { "" };
        wire.put_back(format!("POST / {:?}\r\n{close}\r\n", exchange.version).as_bytes());
        true
    }

    fn poll_answer(&self, context: &mut Context<'_>) -> Poll<Answer> {
        self.under_way().as_mut().map_or(Poll::Pending, |exchange| exchange.answer.poll_unpin(context))
    }

    fn under_way(&self) -> MutexGuard<'_, Option<Exchange>> {
        self.under_way.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
