//! The standard error of the attempts that the server has yet to hear the end of, for those who follow it.

use std::{
    collections::HashMap,
    sync::{Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use encoding_rs::{Decoder, UTF_8};
use slackwater_client::fetch::LiveLog;
use slackwater_model::{AttemptId, Log, limits};
use tokio::{io::AsyncReadExt, net::unix::pipe::Receiver, sync::watch, time::timeout};

/// More than is kept in the end, so that a follower misses nothing of a burst.
const TAIL_BYTES: usize = 4 * limits::LOG_BYTES;

#[derive(Default)]
pub(crate) struct Logs(Mutex<HashMap<AttemptId, LogWriter>>);

impl Logs {
    fn all(&self) -> MutexGuard<'_, HashMap<AttemptId, LogWriter>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn begin(&self, attempt: AttemptId) -> LogWriter {
        self.all().entry(attempt).or_default().clone()
    }

    pub fn forget(&self, attempt: &AttemptId) {
        self.all().remove(attempt);
    }

    pub async fn follow(&self, attempt: AttemptId, offset: u64, wait: Duration) -> Option<LiveLog> {
        let mut log = self.all().get(&attempt)?.0.subscribe();
        // Whether it has grown, ended or neither, the answer is what there is.
        drop(timeout(wait, log.wait_for(|log| log.end() > offset)).await);
        let log = log.borrow();
        Some(LiveLog::new(log.since(offset), log.end().max(offset)))
    }
}

#[derive(Clone, Default)]
pub(crate) struct LogWriter(watch::Sender<Log>);

impl LogWriter {
    fn push(&self, text: &str) {
        if !text.is_empty() {
            self.0.send_modify(|log| log.push(text, TAIL_BYTES));
        }
    }

    /// `decoder` keeps a character that is cut in two for the next call.
    pub fn push_bytes(&self, decoder: &mut Decoder, bytes: &[u8], is_last: bool) {
        let mut text = String::with_capacity(decoder.max_utf8_buffer_length(bytes.len()).unwrap_or_default());
        // With that much room it takes all of them.
        let _ = decoder.decode_to_string(bytes, &mut text, is_last);
        self.push(&text);
    }

    pub async fn copy_from(self, mut stderr: Receiver) {
        let (mut decoder, mut bytes) =
            (UTF_8.new_decoder_without_bom_handling(), Vec::with_capacity(limits::LOG_BYTES));
        while let Ok(1..) = stderr.read_buf(&mut bytes).await {
            self.push_bytes(&mut decoder, &bytes, false);
            bytes.clear();
        }
        self.push_bytes(&mut decoder, &[], true);
    }

    /// Adds the executor's own `notes` on lines of their own, and returns what is kept.
    pub fn finish(self, notes: &str) -> String {
        if !notes.is_empty() && self.0.borrow().is_mid_line() {
            self.push("\n");
        }
        self.push(notes);
        self.0.borrow().clone().kept()
    }
}
