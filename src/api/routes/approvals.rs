//! What runs ask, and the answers.

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use bytes::Bytes;
use futures_util::stream::try_unfold;
use hyper::HeaderMap;

use super::{
    events::EventFormat,
    extract::{Name, Query},
    handler::{JsonResult, Shared},
};
use crate::{api::error::ApiError, model::Approval, runs::Caller};

/// Whoever follows gets the whole list whenever it changes.
pub async fn list(
    daemon: Shared,
    caller: Caller,
    query: Query,
    headers: HeaderMap,
) -> Result<Response, ApiError> {
    let format = EventFormat::of(&query, &headers)?;
    if format == EventFormat::Page {
        return Ok(Json(daemon.runs.approvals.poll(caller.scope())).into_response());
    }
    Ok(format.respond(try_unfold(
        (daemon.runs.approvals.follow(caller.scope()), None),
        move |(mut approver, last_sent)| async move {
            loop {
                if let Some(comment) = format.idle(approver.changed()).await {
                    return Ok(Some((comment, (approver, last_sent))));
                }
                let list = approver.list();
                if last_sent.as_ref() != Some(&list) {
                    return Ok(Some((format.encode(&[&list], |_| 0)?, (approver, Some(list)))));
                }
            }
        },
    )))
}

pub async fn decide(daemon: Shared, caller: Caller, Name(id): Name, body: Bytes) -> JsonResult<Approval> {
    let answer = super::runs::json(&body).await?;
    Ok(Json(daemon.runs.approvals.decide(&caller, &id, answer).await?))
}
