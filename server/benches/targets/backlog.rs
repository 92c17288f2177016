//! What a long queue of jobs costs, against a short one.

use std::time::{Duration, Instant};

use futures_util::{StreamExt, TryStreamExt, stream};
use slackwater_model::{GroupSpec, JobState, LauncherSpec, Registration};
use tokio::{task::JoinSet, time::sleep};

use super::report::{Report, Target, millis, quantile};
use crate::{
    executor::{finish_everything, no_ops},
    server::Server,
};

const TIMED_SUBMITS: usize = 300;
const GROUP: &str = "backlog";

pub async fn measure(report: &mut Report) -> anyhow::Result<()> {
    for _ in 0..report.runs {
        let [few, some, many] = [queue(500).await?, queue(5000).await?, queue(50_000).await?];
        report.compare(
            "A submit with 50,000 jobs queued and with 500, ms",
            many.0,
            Some(few.0),
            Target::AtMost(2.0),
        );
        let what = "Working off 50,000 jobs and 5,000, server's processor seconds";
        report.compare(what, many.1, Some(some.1), Target::AtMost(15.0));
    }
    Ok(())
}

/// The median of the last submits in milliseconds, and the processor seconds that it takes to work off all `jobs`.
async fn queue(jobs: usize) -> anyhow::Result<(f64, f64)> {
    let server = Server::start().await?;
    let (client, mut spec) = (&server.client, no_ops(GROUP, 1));
    // Each job then has a dataset too, and leaves a copy.
    spec.stages[0].output = None;
    client.put_group(GROUP, &GroupSpec::new(LauncherSpec::External {})).await?;
    let submits = stream::iter(TIMED_SUBMITS..jobs).map(|_| client.submit(&spec));
    submits.buffer_unordered(32).try_for_each(|_| async { Ok(()) }).await?;
    server.settle().await?;

    let (mut times, mut last) = (Vec::new(), None);
    for _ in 0..TIMED_SUBMITS {
        let sent_at = Instant::now();
        last = Some(client.submit(&spec).await?.id);
        times.push(millis(sent_at.elapsed()));
    }

    let before = server.processor_seconds()?;
    let registration = Registration { group: GROUP.to_owned(), slots: 4, ..Registration::default() };
    let executors: JoinSet<_> =
        (0..4).map(|_| finish_everything(client.clone(), registration.clone())).collect();
    if let Some(last) = last {
        anyhow::ensure!(
            client.wait(last).await?.state == JobState::Succeeded,
            "the last job did not succeed"
        );
    }
    while client.group_status(GROUP).await?.slots.busy > 0 {
        sleep(Duration::from_millis(10)).await;
    }
    let seconds = server.processor_seconds()? - before;
    drop(executors);
    server.stop().await.map(|()| (quantile(&times, 0.5), seconds))
}
