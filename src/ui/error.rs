//! The console's answer to a request that it refuses or cannot pass on.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use hyper::StatusCode;

use crate::{client, model::ErrorBody};

/// An error, in the form of the daemon's own.
pub struct ConsoleError(StatusCode, ErrorBody);

impl ConsoleError {
    pub fn new(status: StatusCode, code: &str, sentence: impl ToString) -> Self {
        Self(status, ErrorBody { error: sentence.to_string(), code: code.into() })
    }
}

impl IntoResponse for ConsoleError {
    fn into_response(self) -> Response {
        (self.0, Json(self.1)).into_response()
    }
}

impl From<client::Error> for ConsoleError {
    fn from(error: client::Error) -> Self {
        match error {
            client::Error::Refused { status, code, message } => {
                Self::new(StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY), &code, message)
            }
            client::Error::Protocol(_) => Self::new(StatusCode::BAD_GATEWAY, "bad_answer", error),
            _ => Self::new(StatusCode::BAD_GATEWAY, "no_daemon", error),
        }
    }
}
