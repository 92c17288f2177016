//! Serves this executor's copies to those who present its data key.

use std::sync::Arc;

use axum::{
    Router,
    extract::{Path, Query, Request, State},
    http::{StatusCode, header},
    response::{IntoResponse, Response},
    routing::get,
    serve::ListenerExt,
};
use serde::Deserialize;
use slackwater_client::fetch::VERIFY_HEADER;
use slackwater_model::{AttemptId, PartitionCopy};
use subtle::ConstantTimeEq;
use tokio::{net::TcpListener, sync::mpsc::UnboundedSender};
use tower_http::services::ServeFile;

use crate::{agent::News, shelf::Shelf};

const CHUNK_BYTES: usize = 256 << 10;

struct DataServer {
    shelf: Arc<Shelf>,
    authorization: String,
    news: UnboundedSender<News>,
}

impl DataServer {
    fn report_loss(&self, copy: &PartitionCopy) {
        tracing::warn!(dataset = copy.dataset, index = copy.index, "a partition's file is gone or damaged");
        // Nobody listens once the executor is stopping.
        let _ = self.news.send(News::Removed(copy.clone()));
    }
}

#[derive(Deserialize)]
struct Version {
    version: Option<AttemptId>,
}

pub(crate) async fn serve(
    listener: TcpListener,
    shelf: Arc<Shelf>,
    data_key: String,
    news: UnboundedSender<News>,
) {
    let server = Arc::new(DataServer { shelf, authorization: format!("Bearer {data_key}"), news });
    let router = Router::new().route("/partitions/{dataset}/{index}", get(partition)).with_state(server);
    // Otherwise a small partition waits for the acknowledgement of its headers.
    let listener = listener.tap_io(|stream| drop(stream.set_nodelay(true)));
    if let Err(error) = axum::serve(listener, router).await {
        tracing::error!(%error, "stopped serving partitions");
    }
}

async fn partition(
    State(server): State<Arc<DataServer>>,
    Path((dataset, index)): Path<(String, u32)>,
    Query(Version { version }): Query<Version>,
    request: Request,
) -> Response {
    let presented =
        request.headers().get(header::AUTHORIZATION).map(|value| value.as_bytes()).unwrap_or_default();
    if !bool::from(presented.ct_eq(server.authorization.as_bytes())) {
        return StatusCode::UNAUTHORIZED.into_response();
    }
    if request.headers().contains_key(VERIFY_HEADER) {
        let (server, dataset) = (server.clone(), dataset.clone());
        // It runs to its end, and so reports, even if the caller hangs up.
        let verify = move || {
            server.shelf.verify(&dataset, index, version).inspect(|damaged| server.report_loss(damaged))
        };
        drop(tokio::task::spawn_blocking(verify).await);
    }
    match server.shelf.find(&dataset, index, version) {
        Some(Ok(path)) => match ServeFile::new(path).with_buf_chunk_size(CHUNK_BYTES).try_call(request).await
        {
            Ok(response) => response.into_response(),
            Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
        },
        Some(Err(lost)) => {
            server.report_loss(&lost);
            StatusCode::NOT_FOUND.into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
