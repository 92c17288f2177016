//! Following an attempt's log.

use slackwater_model::Problem;

use super::{Call, Content, GetAttemptLog};
use crate::{Error, Result};

/// What a log had from some offset on.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct LogPiece {
    /// It is empty if nothing came within the `wait`.
    pub text: String,
    /// The `offset` at which to go on.
    pub next_offset: u64,
    /// Nothing more will come.
    pub is_complete: bool,
}

impl Call<GetAttemptLog, Content> {
    /// The text, and what is needed to ask for the rest.
    pub async fn piece(self) -> Result<LogPiece> {
        let response = self.send().await?;
        let header = |name| response.headers().get(name)?.to_str().ok();
        let too_old = || Problem::conflict("no_live_logs", "This server is too old to follow a log.");
        let next_offset = header("slackwater-next-offset").and_then(|offset| offset.parse().ok());
        let next_offset = next_offset.ok_or_else(|| Error::Refused(too_old()))?;
        let is_complete = header("slackwater-log-complete") == Some("true");
        Ok(LogPiece { text: response.text().await?, next_offset, is_complete })
    }
}
