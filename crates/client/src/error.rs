//! What can go wrong.

use slackwater_model::Problem;

/// The result of a call.
pub type Result<T> = std::result::Result<T, Error>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The server said no, or failed.
    #[error("{0}")]
    Refused(Problem),
    /// There was no whole answer. The request may or may not have been carried out.
    #[error("{0}")]
    Transport(String),
    /// Bytes of a result arrived that are not those that its tasks wrote.
    #[error("partition {index} of the result does not match its checksum")]
    Damaged {
        /// The partition.
        index: u32,
    },
    /// The answer is whole, but not one that this client can read. The request was carried out.
    #[error("cannot read the answer, which may be of a newer Slackwater: {0}")]
    NotUnderstood(String),
    /// The server's address cannot be used.
    #[error("{0:?} is not an http or https URL")]
    InvalidUrl(String),
    /// What was to be sent cannot be written as JSON.
    #[error("cannot write the request as JSON: {0}")]
    InvalidBody(String),
}

impl Error {
    /// The problem's `code`, such as `not_found`, if the server sent one.
    pub fn code(&self) -> Option<&str> {
        match self {
            Self::Refused(problem) => Some(&problem.code),
            _ => None,
        }
    }

    /// Whether the same call may succeed later.
    pub fn is_transient(&self) -> bool {
        match self {
            Self::Refused(problem) => problem.status >= 500 || matches!(problem.status, 408 | 429),
            Self::Transport(_) => true,
            Self::Damaged { .. } | Self::NotUnderstood(_) | Self::InvalidUrl(_) | Self::InvalidBody(_) => {
                false
            }
        }
    }
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        Self::Transport(describe(&error))
    }
}

/// reqwest keeps the useful part, such as "Connection refused", at the end of a chain.
pub(crate) fn describe(error: &reqwest::Error) -> String {
    let chain = std::iter::successors(Some(error as &dyn std::error::Error), |error| error.source());
    let cause = chain.last().map(ToString::to_string).unwrap_or_default();
    match error.url() {
        Some(url) => format!("no answer from {}: {cause}", url.origin().ascii_serialization()),
        None => cause,
    }
}
