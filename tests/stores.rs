//! Object stores behind the executors. What holds for every kind of store runs on a folder and on an S3 server.

/// Runs each function of a store as two tests.
macro_rules! on_each_store {
    ($($name:ident),+ $(,)?) => {$(
        mod $name {
            #[tokio::test]
            async fn in_a_folder() {
                super::$name(&super::TestStore::in_folder()).await;
            }

            #[tokio::test]
            #[ignore = "needs tests/s3-server.sh install"]
            async fn on_s3() {
                super::$name(&super::TestStore::on_s3().await).await;
            }
        }
    )+};
}

mod failures;
mod naming;
mod results;
mod uploads;

use crate::harness::*;

/// With a group `g` that scales, and has the store.
pub async fn app_with(store: &TestStore, when: &str) -> TestApp {
    let (app, mut spec) = (TestApp::start_with(&[], store.variables()).await, local_group(json!({})));
    spec["data"] = json!({ "store": "s", "store_when": when });
    app.put("/groups/g", spec).await.expect(201);
    app
}

/// Submits a job whose task `n` writes the numbers up to `last[n]`. Returns it with its right result.
pub async fn count_to(app: &TestApp, last: &[u32]) -> (String, String) {
    let items = Vec::from_iter(last.iter().map(u32::to_string));
    let job = app.submit_stage(json!({ "command": ["seq", "{item}"], "items": items })).await;
    (job, last.iter().flat_map(|last| 1..=*last).map(|number| format!("{number}\n")).collect())
}

/// A job that prints a dataset again, a partition in each task.
pub async fn echo(app: &TestApp, dataset: &str) -> String {
    let input = json!({ "dataset": dataset.trim_start_matches("/datasets/"), "mode": "each" });
    app.submit_stage(json!({ "command": ["cat"], "inputs": [input] })).await
}

async fn store_error(app: &TestApp) -> String {
    let error = async || app.read("/groups/g/status").await["store_error"].as_str().map(str::to_owned);
    eventually("the group shows that its store fails", error).await
}
