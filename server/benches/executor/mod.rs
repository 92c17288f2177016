//! An executor that a benchmark plays itself.

use std::time::Duration;

use slackwater_client::Client;
use slackwater_model::{Assignment, FinishedAttempt, Output, Registration, ReportedOutcome, SyncRequest};

/// Reports every task as done at once, for ever.
pub async fn finish_everything(client: Client, registration: Registration) -> anyhow::Result<()> {
    let registered = client.register(&registration).await?;
    let client = client.with_token(registered.token);
    let mut request = SyncRequest { wait_ms: registered.heartbeat_interval_ms, ..SyncRequest::default() };
    loop {
        request.seq += 1;
        let answer = client.sync(registered.id, &request, Duration::from_secs(30)).await?;
        let finish = |task: &Assignment| FinishedAttempt {
            output: task.output.as_ref().map(|_| Output { bytes: 1 << 20, sha256: None }),
            ..FinishedAttempt::new(task.attempt, ReportedOutcome::Succeeded)
        };
        request.finished = answer.start.iter().map(finish).collect();
    }
}
