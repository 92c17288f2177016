//! An executor that joins the group for a while, and is up, and wrong.

use std::time::Duration;

use rand::{RngExt, rngs::StdRng};
use reqwest::Method;

use super::cluster::Cluster;
use crate::harness::*;

/// By this the verdict knows them, even one whose registration was committed and never answered.
pub const NAME: &str = "broken-";

/// `None` if it did not get to register.
pub async fn run_for(cluster: &Cluster, number: u64, length: Duration, random: &mut StdRng) -> Option<()> {
    let (name, urls) =
        (format!("{NAME}{number}"), cluster.replicas.each_ref().map(|replica| &*replica.front.url));
    let mut command = slackwater(&[
        "executor",
        "start",
        "--group",
        "g",
        "--slots",
        "4",
        "--name",
        &name,
        "--url",
        &urls.join(","),
    ]);
    command.arg("--work-dir").arg(cluster.dir().join(&name)).env("SLACKWATER_TOKEN", ADMIN_TOKEN);
    let (other_service, _server) = serve_on_loopback(axum::Router::new()).await;
    match random.random_range(0..4) {
        0 => command.env("PATH", "/nowhere"),
        1 => command.env("IS_BROKEN", "1"),
        2 => command.args(["--data-url", "http://127.0.0.1:9"]),
        _ => command.args(["--data-url", &other_service]),
    };
    let process = Process::spawn(&mut command);
    tokio::time::sleep(length).await;

    let executors = cluster.get("/executors?state=active&limit=1000").await.expect(200)["items"].take();
    let own = executors.as_array()?.iter().find(|executor| executor["name"] == *name)?;
    cluster
        .insist(Method::DELETE, &format!("/executors/{}", text(&own["id"])), |request| request)
        .await
        .expect(202);
    drop(process);
    Some(())
}
