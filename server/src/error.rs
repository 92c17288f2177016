//! Turns every failure into a problem document. A 5xx keeps its cause in the log.

use axum::{
    http::{HeaderValue, StatusCode, header},
    response::{IntoResponse, Response},
};
use slackwater_model::Problem;

pub type Result<T> = std::result::Result<T, Error>;

#[derive(Clone, Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(#[from] pub Problem);

impl Error {
    pub fn unavailable(detail: &str) -> Self {
        Self(Problem::new(503, "unavailable", format!("{detail} Try again in a moment.")))
    }

    pub fn overloaded(detail: &str) -> Self {
        Self(Problem::new(503, "overloaded", format!("{detail} Nothing was changed; try again in a moment.")))
    }

    pub fn bug(cause: impl std::fmt::Display) -> Self {
        let id = format!("{:08x}", rand::random::<u32>());
        tracing::error!(id, %cause, "internal error");
        Self(Problem::new(
            500,
            "internal",
            format!("This is a bug in Slackwater. The server's log has the cause under {id}."),
        ))
    }

    pub fn status(&self) -> StatusCode {
        StatusCode::from_u16(self.0.status).unwrap_or(StatusCode::INTERNAL_SERVER_ERROR)
    }
}

impl From<slackwater_store::Error> for Error {
    fn from(error: slackwater_store::Error) -> Self {
        match error {
            slackwater_store::Error::Unavailable(cause) => {
                tracing::debug!(%cause, "the database is unavailable");
                Self::unavailable("The database is unavailable.")
            }
            slackwater_store::Error::Duplicate => {
                Problem::conflict("concurrent_change", "Another request did the same at the same time.")
                    .into()
            }
            slackwater_store::Error::Refused(cause) => Self::bug(cause),
        }
    }
}

impl IntoResponse for Error {
    fn into_response(self) -> Response {
        let status = self.status();
        // The extension lets the dashboard show it as a page instead.
        let mut response = (status, axum::Extension(self.0.clone()), axum::Json(self.0)).into_response();
        let mut set = |name, value| response.headers_mut().insert(name, HeaderValue::from_static(value));
        set(header::CONTENT_TYPE, "application/problem+json");
        match status {
            StatusCode::UNAUTHORIZED => set(header::WWW_AUTHENTICATE, "Bearer"),
            StatusCode::SERVICE_UNAVAILABLE | StatusCode::TOO_MANY_REQUESTS => set(header::RETRY_AFTER, "1"),
            _ => None,
        };
        response
    }
}
