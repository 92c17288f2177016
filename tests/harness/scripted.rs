//! An executor that says exactly what the test tells it to.

use tokio::task::JoinHandle;

use super::{Api, Reply, Value, json, text, until};

pub struct Scripted {
    pub api: Api,
    pub path: String,
    pub registered: Value,
    seq: u64,
}

impl Scripted {
    pub async fn register(api: &Api, slots: u32) -> Self {
        Self::register_as(api, json!({ "group": "g", "slots": slots, "data_url": "http://127.0.0.1:9" }))
            .await
    }

    pub async fn register_as(api: &Api, registration: Value) -> Self {
        let registered = api.post("/executors", registration).await.expect(201);
        Self {
            api: api.with_token(text(&registered["token"])),
            path: format!("/executors/{}", text(&registered["id"])),
            registered,
            seq: 0,
        }
    }

    fn numbered(&mut self, mut body: Value) -> Value {
        self.seq += 1;
        body.as_object_mut().unwrap().entry("seq").or_insert(json!(self.seq));
        body
    }

    pub async fn try_sync(&mut self, body: Value) -> Reply {
        let body = self.numbered(body);
        self.api.post(&format!("{}/sync", self.path), body).await
    }

    pub async fn sync(&mut self, body: Value) -> Value {
        self.try_sync(body).await.expect(200)
    }

    /// Syncs with nothing running, and returns the tasks it is given.
    pub async fn take(&mut self) -> Vec<Value> {
        self.sync(json!({})).await["start"].as_array().unwrap().clone()
    }

    /// Returns once the sync has been applied, and so is parked.
    pub async fn park(&mut self, observer: &Api, running: Value) -> JoinHandle<Reply> {
        let heartbeat = observer.read(&self.path).await["heartbeat_at"].take();
        let body = self.numbered(json!({ "wait_ms": u32::MAX, "running": running }));
        let (api, path) = (self.api.clone(), format!("{}/sync", self.path));
        let parked = tokio::spawn(async move { api.post(&path, body).await });
        until("the sync is applied", async || observer.read(&self.path).await["heartbeat_at"] != heartbeat)
            .await;
        parked
    }

    /// The result of a task that went well, with an output of one byte if it has one.
    pub fn success(task: &Value) -> Value {
        json!({ "attempt": task["attempt"], "outcome": "succeeded", "output": task["output"].is_object().then(|| json!({ "bytes": 1 })) })
    }

    /// The copy that [`Scripted::success`] leaves.
    pub fn copy(task: &Value) -> Value {
        let output = &task["output"];
        json!({
            "dataset": output["dataset"], "index": output["index"], "total": output["total"],
            "version": task["attempt"], "bytes": 1, "sha256": null,
        })
    }
}
