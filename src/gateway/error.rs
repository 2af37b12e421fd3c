//! The gateway's answer to a request that it refuses or cannot pass on.

use std::fmt::Display;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use hyper::{
    StatusCode,
    header::{self, HeaderValue},
};

use crate::model::ErrorBody;

/// An error, in the form of the daemon's own.
#[derive(Debug)]
pub struct GatewayError {
    pub status: StatusCode,
    pub body: ErrorBody,
}

impl GatewayError {
    pub fn new(status: StatusCode, code: &str, sentence: impl Display) -> Self {
        Self { status, body: ErrorBody { error: sentence.to_string(), code: code.into() } }
    }

    pub fn invalid(sentence: impl Display) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", sentence)
    }

    pub fn forbidden(sentence: impl Display) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", sentence)
    }

    pub fn too_many(code: &str, sentence: impl Display) -> Self {
        Self::new(StatusCode::TOO_MANY_REQUESTS, code, sentence)
    }

    pub fn too_large(limit: u64) -> Self {
        let sentence = format!("the body of this request may have at most {limit} bytes");
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", sentence)
    }

    /// The cause can name the host's paths and addresses, so only the log gets it.
    pub fn unreachable(code: &str, what: &str, cause: impl Display) -> Self {
        tracing::warn!("cannot reach {what}: {cause}");
        let sentence = format!("the gateway cannot reach {what}; try again, or see the gateway's log");
        Self::new(StatusCode::SERVICE_UNAVAILABLE, code, sentence)
    }
}

impl IntoResponse for GatewayError {
    fn into_response(self) -> Response {
        let mut response = (self.status, Json(self.body)).into_response();
        let headers = response.headers_mut();
        if self.status == StatusCode::TOO_MANY_REQUESTS {
            headers.insert(header::RETRY_AFTER, HeaderValue::from_static("1"));
        }
        if self.status == StatusCode::UNAUTHORIZED {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
            headers.insert(header::CONNECTION, HeaderValue::from_static("close"));
        }
        response
    }
}
