//! Search, its index, and metrics.

use std::time::Duration;

use axum::{
    Json,
    response::{IntoResponse, Response},
};
use futures_util::stream::unfold;
use hyper::header;

use super::{
    events::EventFormat,
    extract::{Admin, Query},
    handler::{JsonResult, Shared},
};
use crate::{model::SearchResults, runs::Caller};

const DEFAULT_RESULTS: usize = 20;
const PROGRESS_PAUSE: Duration = Duration::from_millis(100);

pub async fn search(daemon: Shared, caller: Caller, query: Query) -> JsonResult<SearchResults> {
    let (words, limit) = (query.get("q")?.unwrap_or_default(), query.limit()?.unwrap_or(DEFAULT_RESULTS));
    Ok(Json(daemon.indexer.search(caller.scope(), words, query.labels()?, limit).await?))
}

pub async fn reindex(daemon: Shared, _: Admin) -> Response {
    EventFormat::Lines.respond(unfold(daemon.indexer.reindex(), |mut progress| async move {
        tokio::time::sleep(PROGRESS_PAUSE).await;
        progress.changed().await.ok()?;
        let line = EventFormat::Lines.encode(&[progress.borrow_and_update().clone()], |_| 0);
        Some((line, progress))
    }))
}

pub async fn metrics(daemon: Shared, caller: Caller) -> impl IntoResponse {
    (
        [(header::CONTENT_TYPE, "text/plain; version=0.0.4; charset=utf-8")],
        daemon.runs.metrics.render(caller.scope(), &daemon.sandbox),
    )
}
