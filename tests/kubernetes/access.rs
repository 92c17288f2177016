//! The way to the API server, and what goes wrong on it.

use std::sync::{Arc, Mutex};

use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader},
    net::{TcpListener, TcpStream},
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::cluster::*;
use crate::harness::*;

/// An HTTP proxy that leads to one address, whichever it is asked for.
struct Tunnel {
    address: String,
    requests: Arc<Mutex<String>>,
    _task: AbortOnDropHandle<()>,
}

impl Tunnel {
    async fn to(target: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, requests) =
            (listener.local_addr().unwrap().to_string(), Arc::<Mutex<String>>::default());
        let noted = requests.clone();
        let task = tokio::spawn(async move {
            let mut tunnels = JoinSet::new();
            loop {
                let (mut client, mut head) =
                    (BufReader::new(listener.accept().await.unwrap().0), String::new());
                let (noted, target) = (noted.clone(), target.clone());
                tunnels.spawn(async move {
                    while client.read_line(&mut head).await? > "\r\n".len() {}
                    noted.lock().unwrap().push_str(&head);
                    client.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                    tokio::io::copy_bidirectional(&mut client, &mut TcpStream::connect(target).await?).await
                });
            }
        });
        Self { address, requests, _task: AbortOnDropHandle::new(task) }
    }

    fn take_requests(&self) -> String {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

/// Adds a group of one pod, which makes `count` in all.
async fn add_pod(kube: &Kube, app: &Api, count: usize) {
    app.put(&format!("/groups/g{count}"), pod_group(json!({ "min_parallelism": 1 }))).await.expect(201);
    until("the pods have their Secrets", async || kube.list("secrets").len() == count).await;
}

async fn watch_fails(app: &Api, is_failing: bool) {
    until("the list of failing loops follows the watch", async || {
        app.visit("/readyz").await.text().contains("watching pods") == is_failing
    })
    .await;
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn a_proxy_is_used_when_kubectl_would_use_it() {
    let kube = Kube::without_node().await;
    let (tunnel, mut app) = (Tunnel::to(kube.address()).await, kube.app(&[]).await);
    let proxy = format!("http://me:secret@{}", tunnel.address);
    app.restart_with_env("HTTPS_PROXY", &proxy).await;
    add_pod(&kube, &app, 1).await;
    assert_eq!(tunnel.take_requests(), "", "loopback is never behind a proxy");

    // Only the proxy can reach this name.
    app.server.kill();
    kube.change_cluster(json!({ "server": "https://cluster.invalid:6443", "tls-server-name": "localhost" }));
    let mut command = slackwater(&["serve", "--listen", "127.0.0.1:0", "--database-url", &app.database.url]);
    command.arg("--data-dir").arg(app.path("data")).env("SLACKWATER_ADMIN_TOKEN", ADMIN_TOKEN);
    command.env("KUBECONFIG", kube.kubeconfig()).env("HTTPS_PROXY", &proxy).env("NO_PROXY", ",127.0.0.1");
    let mut server = Process::spawn(&mut command);
    add_pod(&kube, &Api::new(&server.says("listening on ").await, ADMIN_TOKEN), 2).await;
    server.kill();
    let requests = tunnel.take_requests();
    assert!(requests.starts_with("CONNECT cluster.invalid:6443 ") && requests.contains("Basic bWU6c2VjcmV0"));

    kube.change_cluster(json!({ "proxy-url": proxy }));
    app.restart_with_env("NO_PROXY", "*").await;
    add_pod(&kube, &app, 3).await;
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn a_role_that_may_not_watch_shows_on_the_group_and_among_the_failing_loops() {
    let kube = Kube::without_node().await;
    let allow = |verbs: &[&str]| {
        let patch = json!([{ "op": "replace", "path": "/rules/0/verbs", "value": verbs }]).to_string();
        kube.kubectl(&["patch", "role", "slackwater", "--type=json", "--patch", &patch]);
    };
    allow(&["create", "get", "list", "patch", "delete"]);
    let app = kube.app(&[]).await;
    app.put("/groups/g", pod_group(json!({ "min_parallelism": 1 }))).await.expect(201);
    let error = launch_error(&app, "cannot watch the pods of namespace batch").await;
    assert!(error.contains("cannot watch resource \"pods\""), "{error}");
    watch_fails(&app, true).await;
    assert_eq!(kube.list("pods").len(), 0);

    allow(&["*"]);
    watch_fails(&app, false).await;
    launch_error(&app, "fits no node").await;
}

#[tokio::test]
#[ignore = "needs Kubernetes, which .ci/run installs"]
async fn an_api_server_that_falls_silent_is_noticed_and_what_happened_meanwhile_is_found() {
    let kube = Kube::without_node().await;
    let way = Proxy::to(&kube.address()).await;
    kube.change_cluster(json!({ "server": way.url.replace("http:", "https:") }));
    let app = kube.app(&[]).await;
    add_pod(&kube, &app, 1).await;
    let executor = format!("/executors/{}", text(&app.list("/executors").await[0]["id"]));

    way.set(Weather::Stalled);
    kube.kubectl(&["delete", "pod", &pod_of(&executor)]);
    watch_fails(&app, true).await;
    way.abandon_connections();
    way.set(Weather::Clear);
    watch_fails(&app, false).await;
    assert!(text(&app.reaches(&executor, "gone").await["explanation"]).contains("had its pod deleted"));
}
