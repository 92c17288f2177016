//! One slot at work: it runs an attempt, and after each success the next that was sent ahead.

use std::sync::Arc;

use slackwater_model::{FinishedAttempt, ReportedOutcome};
use tokio::sync::mpsc::UnboundedSender;

use crate::{Context, ahead::Attempt, news::News, task};

pub(crate) async fn work(context: Arc<Context>, first: Attempt, news: UnboundedSender<News>) {
    let (job, stage) = (first.assignment.job, first.assignment.stage.clone());
    let mut next = Some(first);
    while let Some(attempt) = next {
        let (id, cancel, own) = (attempt.assignment.attempt, attempt.cancel.clone(), context.clone());
        // Tokio panics if it needs a thread and gets none. The attempt must not stay `running` for that.
        let run = tokio::spawn(async move { task::run(&own, attempt).await });
        let finished = run.await.unwrap_or_else(|error| FinishedAttempt {
            error: Some(format!("the executor could not see it through: {error}")),
            try_elsewhere: true,
            ..FinishedAttempt::new(id, ReportedOutcome::Failed)
        });
        // Taken before the news goes out, or a sync could show this slot as free and have it filled twice.
        let keeps_slot = finished.outcome == ReportedOutcome::Succeeded && !cancel.is_cancelled();
        next = keeps_slot.then(|| context.ahead.next_of(job, &stage)).flatten();
        // Nobody listens once the executor is stopping.
        let _ = news.send(News::Finished(Box::new(finished)));
        context.ahead.note_end(next.is_none());
    }
}
