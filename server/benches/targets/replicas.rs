//! Tasks a second when a group's executors are spread over two replicas, beside one.

use std::time::Duration;

use super::{
    queue::{GROUP, TASKS},
    report::{Report, Target},
};
use crate::{executor::Pool, server::Server};

/// Executors, the slots of each, and the tasks of one run.
const SHAPES: [(usize, u32, u32); 2] = [(4, 100, TASKS), (24, 1, TASKS / 2)];
/// Replicas learn of each other when they check in.
const TO_MEET: Duration = Duration::from_secs(3);

pub async fn measure(report: &mut Report) -> anyhow::Result<()> {
    // It has a Postgres of its own, since a server with a replica keeps a journal even if that is idle.
    let (alone, first) = (Server::start().await?, Server::start().await?);
    let second = first.replica()?;
    tokio::time::sleep(TO_MEET).await;
    for _ in 0..report.runs {
        for (executors, slots, tasks) in SHAPES {
            let rate = async |servers: &[&Server]| {
                let clients = Vec::from_iter(servers.iter().map(|server| &server.client));
                let pool = Pool::start(&clients, GROUP, executors, slots).await?;
                servers[0].settle().await?;
                let rate = pool.rate(tasks).await?;
                pool.finish().await.map(|()| rate)
            };
            let (of_two, of_one) = (rate(&[&first, &second]).await?, rate(&[&alone]).await?);
            let what = format!("{executors} x {slots} on two replicas against one, tasks/s");
            report.compare(&what, of_two, Some(of_one), Target::AtLeast(0.8));
        }
    }
    drop(second);
    first.stop().await.and(alone.stop().await)
}
