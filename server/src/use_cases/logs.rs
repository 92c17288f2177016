//! An attempt's standard error: from its executor while it runs, and from the database afterwards.

use std::time::Duration as StdDuration;

use slackwater_client::fetch::Holder;
use slackwater_model::{AttemptId, Duration, Log, limits};
use slackwater_store::AttemptDetails;
use tokio::time::{Instant, sleep_until};

use crate::{
    app::App,
    auth::{Caller, Permission},
    error::Result,
};

/// An executor is waited for this long at a time, since only the database knows when it has been lost.
const LOOK_EVERY: StdDuration = StdDuration::from_secs(1);
/// For one that does not serve the log, or has yet to hear of the attempt.
const ASK_AGAIN_AFTER: StdDuration = StdDuration::from_millis(200);

pub struct LogText {
    /// `None` if its executor has sent none, and serves none.
    pub text: Option<String>,
    pub next_offset: u64,
    pub is_complete: bool,
}

impl App {
    /// What there is from `offset` on, once there is anything, the attempt has ended or the `wait` is over.
    pub async fn attempt_log(
        &self,
        caller: &Caller,
        id: AttemptId,
        offset: u64,
        wait: Duration,
    ) -> Result<LogText> {
        let deadline = Instant::now() + wait.min(limits::WAIT).to_std();
        let mut has_no_more = false;
        loop {
            let AttemptDetails { attempt, log, .. } = self.find_attempt(caller, Permission::Read, id).await?;
            if log.is_some() || has_no_more {
                let log = log.as_deref().map(Log::read);
                let next_offset = log.as_ref().map_or(0, Log::end).max(offset);
                return Ok(LogText {
                    text: log.map(|log| log.since(offset)),
                    next_offset,
                    is_complete: true,
                });
            }
            let asked_at = Instant::now();
            let left = deadline.saturating_duration_since(asked_at).min(LOOK_EVERY);
            let (key, is_last) =
                (self.signer.data_key(attempt.executor), left.is_zero() || self.closing.is_cancelled());
            // A cancelled attempt is closed before its command has ended, and so may still be writing.
            let live = match self.store.log_server(attempt.executor).await? {
                Some((url, fingerprint)) => {
                    self.fetcher
                        .live_log(Holder { url: &url, key: &key, fingerprint }, id, offset, left)
                        .await
                }
                None => None,
            };
            match live {
                Some(live) if is_last || !live.text.is_empty() => {
                    return Ok(LogText {
                        text: Some(live.text),
                        next_offset: live.next_offset,
                        is_complete: false,
                    });
                }
                None if !attempt.is_open => has_no_more = true,
                None if is_last => {
                    return Ok(LogText { text: None, next_offset: offset, is_complete: false });
                }
                _ => sleep_until(asked_at + ASK_AGAIN_AFTER.min(left)).await,
            }
        }
    }
}
