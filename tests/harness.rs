//! What the tests are built from.

mod api;
mod app;
mod browser;
mod database;
mod gate;
mod process;
mod proxy;
mod raw;
mod receiver;
mod scripted;
mod shell;
mod store;

use std::{
    path::Path,
    time::{Duration, Instant},
};

pub use api::{Api, Reply, launch_error};
pub use app::{ADMIN_TOKEN, MOVABLE_CLOCK, TestApp, end_executors, free_address, local_group};
pub use browser::Browser;
pub use database::{Database, RECOUNT, postgres_binaries, query};
pub use gate::Gate;
pub use process::{
    BINARY, Process, files_under, is_alive, kill, pass_again_inside, processes_mentioning, slackwater,
    succeed,
};
pub use proxy::{Proxy, Weather};
pub use raw::{allow_many_files, begin_request, serve_on_loopback};
pub use receiver::Receiver;
pub use scripted::Scripted;
pub use serde_json::{Value, json};
pub use shell::Outcome;
pub use store::{S3_SECRET, TestStore};

/// Only a failing test waits this long, so it can allow for a very busy machine.
const PATIENCE: Duration = Duration::from_secs(90);

/// Polls until `probe` gives something.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let deadline = Instant::now() + PATIENCE;
    loop {
        if let Some(found) = probe().await {
            return found;
        }
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

pub async fn until(what: &str, mut is_so: impl AsyncFnMut() -> bool) {
    eventually(what, async || is_so().await.then_some(())).await;
}

pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap()
}

pub fn text(value: &Value) -> &str {
    value.as_str().unwrap_or_else(|| panic!("{value} is not a string"))
}

/// One field of every item of a list, as a list.
pub fn each(items: impl Into<Value>, field: &str) -> Value {
    items.into().as_array().unwrap().iter().map(|item| item[field].clone()).collect()
}

/// Runs `work` from a `Drop`, which may itself be inside a runtime.
fn block_on<T: Send>(work: impl Future<Output = T> + Send) -> T {
    let runtime = || tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    std::thread::scope(|scope| scope.spawn(|| runtime().block_on(work)).join().unwrap())
}
