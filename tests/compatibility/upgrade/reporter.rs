//! An executor of one's own, which reports a dataset, serves it, and deletes what it is told to.

use std::{
    collections::BTreeSet,
    sync::{Arc, Mutex},
    time::Duration,
};

use axum::{Router, routing::get};
use reqwest::Method;
use tokio::{net::TcpListener, task::JoinSet};

use crate::{compatibility::document::elements, harness::*};

pub struct Reporter {
    held: Arc<Mutex<BTreeSet<u64>>>,
    _tasks: JoinSet<()>,
}

fn content(index: u64) -> String {
    format!("reported {index}\n")
}

impl Reporter {
    pub async fn start(api: &Api, group: &str, dataset: &'static str, total: u64) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let data_url = format!("http://{}", listener.local_addr().unwrap());
        let Scripted { api, path, .. } =
            Scripted::register_as(api, json!({ "group": group, "slots": 1, "data_url": data_url })).await;
        let (held, mut tasks) = (Arc::new(Mutex::new(BTreeSet::from_iter(0..total))), JoinSet::new());

        let routes = (0..total).fold(Router::new(), |routes, index| {
            routes.route(&format!("/partitions/{dataset}/{index}"), get(async move || content(index)))
        });
        tasks.spawn(async { axum::serve(listener, routes).await.unwrap() });

        let own = held.clone();
        tasks.spawn(async move {
            let copy = |&index: &u64| {
                json!({ "dataset": dataset, "index": index, "total": total, "bytes": content(index).len() })
            };
            let mut removed = Vec::new();
            for seq in 1.. {
                let inventory = Vec::from_iter(own.lock().unwrap().iter().map(copy));
                let sync = json!({ "seq": seq, "inventory": inventory, "removed": removed });
                let request = api.request(Method::POST, &format!("{path}/sync")).json(&sync);
                // There is no answer while the server is being replaced.
                if let Ok(answer) = async { request.send().await?.error_for_status()?.json::<Value>().await }.await {
                    removed = elements(&answer["delete"]).to_vec();
                    own.lock().unwrap().retain(|index| removed.iter().all(|copy| copy["index"] != *index));
                }
                tokio::time::sleep(Duration::from_millis(100)).await;
            }
        });
        Self { held, _tasks: tasks }
    }

    pub fn held(&self) -> Vec<u64> {
        self.held.lock().unwrap().iter().copied().collect()
    }
}
