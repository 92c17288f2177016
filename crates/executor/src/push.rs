//! Sending a task's output to the store through the server, which is how an executor that nobody can reach delivers it.

use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use slackwater_model::{AttemptId, Output};
use uuid::Uuid;

use crate::{Context, failure::Failure, partitions::Written};

/// An outage of the server or the store must cost no attempt.
const FOR_EVER: ExponentialBuilder = ExponentialBuilder::new()
    .with_min_delay(Duration::from_millis(100))
    .with_max_delay(Duration::from_secs(5))
    .without_max_times()
    .with_jitter();

/// Returns the object for the attempt's result to name, unless the output is no longer wanted.
pub(crate) async fn send(
    context: &Context,
    attempt: AttemptId,
    written: &Written,
    output: Output,
) -> Result<Option<Uuid>, Failure> {
    let Written::File(path) = written else {
        return Err(Failure::Executor("its output is not in a file".to_owned()));
    };
    let push = || async { context.link.client().push_output(attempt, path).await };
    match push
        .retry(FOR_EVER)
        .when(|error| error.is_transient() || error.code() == Some("unauthorized"))
        .await
    {
        Ok(pushed) if Some(pushed.sha256) == output.sha256 => Ok(Some(pushed.object)),
        Ok(_) => Err(Failure::Executor("its output was damaged on the way to the store".to_owned())),
        Err(error) if error.code() == Some("output_unwanted") => Ok(None),
        Err(error) => Err(Failure::Executor(format!("cannot send its output to the store: {error}"))),
    }
}
