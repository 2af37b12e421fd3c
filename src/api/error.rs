//! Every error that the API gives: its status, its code and its sentence.

use std::time::Duration;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use hyper::{Method, StatusCode, Uri, header};

use super::auth::AuthError;
use crate::{
    ipc::checkpoint::CheckpointRefusal,
    ipc::files::FileFault,
    model::{ErrorBody, Size, Timestamp, clip},
    policy::{credential::CredentialError, parse::ParseError},
    runs::RunError,
    task::TaskError,
};

/// An error may quote its request, and must not be as large as one. Its cause often follows the quotation.
const MAX_SENTENCE: usize = 2000;

pub struct ApiError {
    status: StatusCode,
    code: &'static str,
    sentence: String,
}

impl ApiError {
    fn new(status: StatusCode, code: &'static str, sentence: impl ToString) -> Self {
        Self { status, code, sentence: clip(&sentence.to_string(), MAX_SENTENCE) }
    }

    pub fn invalid(sentence: impl ToString) -> Self {
        Self::new(StatusCode::BAD_REQUEST, "invalid_request", sentence)
    }

    pub fn forbidden(sentence: impl ToString) -> Self {
        Self::new(StatusCode::FORBIDDEN, "forbidden", sentence)
    }

    pub fn too_large(limit: usize) -> Self {
        let sentence =
            format!("the request's body is over {}; send long input in parts, to /stdin", Size(limit as u64));
        Self::new(StatusCode::PAYLOAD_TOO_LARGE, "body_too_large", sentence)
    }

    pub fn upload_too_large(limit: u64) -> Self {
        Self::new(
            StatusCode::PAYLOAD_TOO_LARGE,
            "body_too_large",
            format!("an upload is over {}; send it in parts", Size(limit)),
        )
    }

    pub fn slow_body(limit: Duration) -> Self {
        let sentence = format!("the request's body did not arrive within {} seconds", limit.as_secs());
        Self::new(StatusCode::REQUEST_TIMEOUT, "request_timeout", sentence)
    }

    pub fn unread_responses(limit: usize) -> Self {
        let sentence = format!(
            "{} of responses are waiting for you to read them; read or close those connections",
            Size(limit as u64)
        );
        Self::new(StatusCode::TOO_MANY_REQUESTS, "too_many_connections", sentence)
    }

    pub fn too_many_connections(limit: usize) -> Self {
        let sentence = format!(
            "you have too many connections open, and {limit} is the most; close some, or watch all runs on one connection with /api/events"
        );
        Self::new(StatusCode::TOO_MANY_REQUESTS, "too_many_connections", sentence)
    }
}

impl From<RunError> for ApiError {
    fn from(error: RunError) -> Self {
        use RunError::*;
        let (status, code) = match &error {
            Invalid(_) | Env(_) | Invocation(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
            Policy(_) => (StatusCode::BAD_REQUEST, "invalid_policy"),
            Unenforceable(_) => (StatusCode::BAD_REQUEST, "unenforceable"),
            Ambiguous { .. } => (StatusCode::BAD_REQUEST, "ambiguous_run"),
            Catalogue(_) if error.is_ambiguous_agent() => (StatusCode::BAD_REQUEST, "ambiguous_agent"),
            Catalogue(_) => (StatusCode::BAD_REQUEST, "unknown_agent"),
            SessionBusy(_) => (StatusCode::CONFLICT, "session_busy"),
            Credential(CredentialError::Beyond { .. } | CredentialError::NotYours { .. }) => {
                (StatusCode::FORBIDDEN, "forbidden")
            }
            Credential(CredentialError::Unreadable(_)) => {
                (StatusCode::SERVICE_UNAVAILABLE, "secret_unavailable")
            }
            Credential(_) => (StatusCode::BAD_REQUEST, "invalid_policy"),
            NoAdapter(_) => (StatusCode::NOT_FOUND, "adapter_not_found"),
            NoApproval(_) => (StatusCode::NOT_FOUND, "approval_not_found"),
            Settled => (StatusCode::CONFLICT, "approval_settled"),
            Forbidden(_) => (StatusCode::FORBIDDEN, "forbidden"),
            TenantUnfit(_) => (StatusCode::FORBIDDEN, "tenant_unfit"),
            NoTenant(_) => (StatusCode::NOT_FOUND, "tenant_not_found"),
            CloneFailed(_) => (StatusCode::CONFLICT, "clone_failed"),
            NotFound(_) => (StatusCode::NOT_FOUND, "run_not_found"),
            KeyReused(_) => (StatusCode::CONFLICT, "idempotency_conflict"),
            Ended(_) => (StatusCode::CONFLICT, "run_ended"),
            NotStarted(_) => (StatusCode::CONFLICT, "run_queued"),
            StdinClosed(_) => (StatusCode::CONFLICT, "stdin_closed"),
            NoTerminal(_) => (StatusCode::CONFLICT, "no_terminal"),
            StdinGap(_) => (StatusCode::CONFLICT, "stdin_gap"),
            NoExec => (StatusCode::NOT_FOUND, "exec_not_found"),
            ExecEnded => (StatusCode::CONFLICT, "exec_ended"),
            ExecKeyReused(_) => (StatusCode::CONFLICT, "idempotency_conflict"),
            RunBusy(_) => (StatusCode::TOO_MANY_REQUESTS, "run_busy"),
            Impossible(_) => (StatusCode::CONFLICT, "not_possible"),
            File(failure) => match failure.fault {
                FileFault::Missing => (StatusCode::NOT_FOUND, "file_not_found"),
                FileFault::Forbidden => (StatusCode::FORBIDDEN, "forbidden"),
                FileFault::Full => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
                FileFault::Other => (StatusCode::CONFLICT, "file_failed"),
            },
            StillLive(_) => (StatusCode::CONFLICT, "run_live"),
            Checkpoint(CheckpointRefusal::None(_)) => (StatusCode::CONFLICT, "no_checkpoint"),
            Checkpoint(CheckpointRefusal::Invalid(_)) => (StatusCode::BAD_REQUEST, "invalid_request"),
            Checkpoint(CheckpointRefusal::Conflict(_)) => (StatusCode::CONFLICT, "undo_conflict"),
            Checkpoint(CheckpointRefusal::Failed(_)) => (StatusCode::CONFLICT, "checkpoint_failed"),
            HeldConflict(_) => (StatusCode::CONFLICT, "held_conflict"),
            HeldFailed(_) => (StatusCode::CONFLICT, "held_failed"),
            OldKeeper(_) => (StatusCode::CONFLICT, "unsupported_by_keeper"),
            QueueFull(_) | QueueHeavy(_) | ManyProbes(_) => (StatusCode::TOO_MANY_REQUESTS, "queue_full"),
            TooFast(_) => (StatusCode::TOO_MANY_REQUESTS, "rate_limited"),
            OverBudget(_) => (StatusCode::TOO_MANY_REQUESTS, "over_budget"),
            OverQuota(_) | QuotaRetained(_) => (StatusCode::TOO_MANY_REQUESTS, "over_quota"),
            Unresponsive(_) => (StatusCode::SERVICE_UNAVAILABLE, "keeper_unresponsive"),
            NoSandbox(_) => (StatusCode::SERVICE_UNAVAILABLE, "sandbox_unavailable"),
            Draining => (StatusCode::SERVICE_UNAVAILABLE, "draining"),
            ShuttingDown => (StatusCode::SERVICE_UNAVAILABLE, "shutting_down"),
            LowDisk { .. } => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
            Store(cause) if cause.is_disk_full() => (StatusCode::INSUFFICIENT_STORAGE, "disk_full"),
            Store(_) | Io(_) => {
                tracing::error!("{error}");
                (StatusCode::INTERNAL_SERVER_ERROR, "internal")
            }
        };
        Self::new(status, code, error)
    }
}

impl From<TaskError> for ApiError {
    fn from(error: TaskError) -> Self {
        use TaskError::*;
        let (status, code) = match error {
            Run(error) => return error.into(),
            Invalid(_) => (StatusCode::BAD_REQUEST, "invalid_request"),
            NoCheckout => (StatusCode::BAD_REQUEST, "no_worktree"),
            NotFound(_) => (StatusCode::NOT_FOUND, "task_not_found"),
            Busy(_) | FollowUpsWait => (StatusCode::CONFLICT, "task_running"),
            KeyReused(_) => (StatusCode::CONFLICT, "idempotency_conflict"),
            NameTaken(..) => (StatusCode::CONFLICT, "name_taken"),
            NoFollowUp => (StatusCode::NOT_FOUND, "follow_up_not_found"),
            NotRunning => (StatusCode::CONFLICT, "task_not_running"),
            ValuesLost(_) => (StatusCode::CONFLICT, "values_lost"),
            Unsaved(_) | Uncollected { .. } | Git(_) => (StatusCode::CONFLICT, "git_failed"),
            TooFast => (StatusCode::TOO_MANY_REQUESTS, "rate_limited"),
            Full(_) => (StatusCode::TOO_MANY_REQUESTS, "over_quota"),
        };
        Self::new(status, code, error)
    }
}

impl From<ParseError> for ApiError {
    fn from(error: ParseError) -> Self {
        Self::invalid(error)
    }
}

impl From<AuthError> for ApiError {
    fn from(error: AuthError) -> Self {
        Self::forbidden(error)
    }
}

impl IntoResponse for ApiError {
    fn into_response(self) -> Response {
        let until_midnight = 86_400 - Timestamp::now().as_millis() / 1000 % 86_400;
        let seconds = if self.code == "over_budget" { until_midnight } else { 1 };
        let retry = (self.status == StatusCode::TOO_MANY_REQUESTS)
            .then(|| [(header::RETRY_AFTER, seconds.to_string())]);
        (self.status, retry, Json(ErrorBody { error: self.sentence, code: self.code.into() })).into_response()
    }
}

pub async fn no_route(uri: Uri) -> ApiError {
    ApiError::new(
        StatusCode::NOT_FOUND,
        "no_such_route",
        format!("this version of pinfold has no route {}", uri.path()),
    )
}

pub async fn wrong_method(method: Method, uri: Uri) -> ApiError {
    let sentence = format!("{} does not take {method}; the Allow header lists what it takes", uri.path());
    ApiError::new(StatusCode::METHOD_NOT_ALLOWED, "method_not_allowed", sentence)
}
