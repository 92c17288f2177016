//! Serves this executor's copies, and the logs of its running tasks, to those who present its data key.

mod connections;

use std::{sync::Arc, time::Duration};

use axum::{
    Json, Router,
    body::Body,
    extract::{DefaultBodyLimit, Path, Query, Request, State},
    http::{StatusCode, header},
    middleware::{Next, from_fn_with_state},
    response::{IntoResponse, Response},
    routing::{get, post},
};
pub(crate) use connections::serve;
use futures_util::{FutureExt, stream};
use serde::Deserialize;
use slackwater_client::fetch::{Fetcher, LiveLog, Upload, UploadOutcome, VERIFY_HEADER, parts::PartBatch};
use slackwater_model::{AttemptId, PartitionCopy, limits};
use subtle::ConstantTimeEq;
use tokio::{
    sync::{Mutex, mpsc::UnboundedSender},
    task::spawn_blocking,
    time::timeout,
};
use tower_http::services::ServeFile;

use crate::{
    logs::Logs,
    news::News,
    partitions::{PartitionStore, Stored},
    upload,
};

const CHUNK_BYTES: usize = 256 << 10;
const LONGEST_WAIT: Duration = Duration::from_secs(5);
/// The most parts, each with a long URL.
const UPLOAD_ORDER_BYTES: usize = 32 << 20;

struct DataServer {
    partitions: Arc<PartitionStore>,
    logs: Arc<Logs>,
    authorization: String,
    fetcher: Fetcher,
    news: UnboundedSender<News>,
    /// A check outlives its connection, so checks take turns, and use one open file among them.
    verifying: Mutex<()>,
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

#[derive(Deserialize)]
struct LogQuery {
    offset: u64,
    wait_ms: u64,
}

pub(crate) fn router(
    partitions: Arc<PartitionStore>,
    logs: Arc<Logs>,
    data_key: &str,
    news: UnboundedSender<News>,
) -> Router {
    let authorization = format!("Bearer {data_key}");
    let server = Arc::new(DataServer {
        partitions,
        logs,
        authorization,
        fetcher: Fetcher::without_pool(),
        news,
        verifying: Mutex::default(),
    });
    Router::new()
        .route("/partitions", post(batch))
        .route("/partitions/{dataset}/{index}", get(partition))
        .route("/parts", post(part_batch))
        .route("/uploads", post(send_to_store).layer(DefaultBodyLimit::max(UPLOAD_ORDER_BYTES)))
        .route("/logs/{attempt}", get(log))
        .route_layer(from_fn_with_state(server.clone(), require_key))
        .with_state(server)
}

async fn require_key(State(server): State<Arc<DataServer>>, request: Request, next: Next) -> Response {
    let presented =
        request.headers().get(header::AUTHORIZATION).map(|value| value.as_bytes()).unwrap_or_default();
    match bool::from(presented.ct_eq(server.authorization.as_bytes())) {
        true => next.run(request).await,
        false => StatusCode::UNAUTHORIZED.into_response(),
    }
}

async fn log(
    State(server): State<Arc<DataServer>>,
    Path(attempt): Path<AttemptId>,
    Query(LogQuery { offset, wait_ms }): Query<LogQuery>,
) -> Result<Json<LiveLog>, StatusCode> {
    let wait = Duration::from_millis(wait_ms).min(LONGEST_WAIT);
    server.logs.follow(attempt, offset, wait).await.map(Json).ok_or(StatusCode::NOT_FOUND)
}

/// Whoever is refused asks for them one by one, and then learns what is wrong with which.
async fn batch(
    State(server): State<Arc<DataServer>>,
    Json(copies): Json<Vec<PartitionCopy>>,
) -> Result<Vec<u8>, StatusCode> {
    let read = spawn_blocking(move || server.partitions.read_all(&copies, limits::BATCH_BYTES));
    read.await.ok().flatten().ok_or(StatusCode::NOT_FOUND)
}

/// Likewise.
async fn part_batch(
    State(server): State<Arc<DataServer>>,
    Json(batch): Json<PartBatch>,
) -> Result<Vec<u8>, StatusCode> {
    let read = spawn_blocking(move || server.partitions.read_parts(&batch.entries));
    read.await.ok().flatten().ok_or(StatusCode::NOT_FOUND)
}

/// Spaces come before the outcome, to show that it is still at work. It stops if the caller hangs up.
async fn send_to_store(State(server): State<Arc<DataServer>>, Json(order): Json<Upload>) -> Body {
    let sending = upload::send(server.partitions.clone(), server.fetcher.clone(), order).boxed();
    Body::from_stream(stream::unfold(Some(sending), |sending| async {
        let mut sending = sending?;
        let outcome = match timeout(LONGEST_WAIT, &mut sending).await {
            Err(_) => return Some((Ok(" ".to_owned()), Some(sending))),
            Ok(Ok(etags)) => UploadOutcome::Etags(etags),
            Ok(Err(error)) => UploadOutcome::Error(format!("{error:#}")),
        };
        Some((serde_json::to_string(&outcome), None))
    }))
}

async fn partition(
    State(server): State<Arc<DataServer>>,
    Path((dataset, index)): Path<(String, u32)>,
    Query(Version { version }): Query<Version>,
    request: Request,
) -> Response {
    if request.headers().contains_key(VERIFY_HEADER) {
        let (server, dataset) = (server.clone(), dataset.clone());
        // It runs to its end, and so reports, even if the caller hangs up.
        let verify = async move {
            let (_turn, partitions) = (server.verifying.lock().await, server.partitions.clone());
            if let Ok(Some(damaged)) =
                spawn_blocking(move || partitions.verify(&dataset, index, version)).await
            {
                server.report_loss(&damaged);
            }
        };
        drop(tokio::spawn(verify).await);
    }
    match server.partitions.find(&dataset, index, version) {
        // A reader that has asked for a range takes the whole too.
        Some(Ok(Stored::Memory(bytes))) => bytes.into_response(),
        Some(Ok(Stored::File(path))) => {
            match ServeFile::new(path).with_buf_chunk_size(CHUNK_BYTES).try_call(request).await {
                Ok(response) => response.into_response(),
                Err(error) => (StatusCode::INTERNAL_SERVER_ERROR, error.to_string()).into_response(),
            }
        }
        Some(Err(lost)) => {
            server.report_loss(&lost);
            StatusCode::NOT_FOUND.into_response()
        }
        None => StatusCode::NOT_FOUND.into_response(),
    }
}
