//! Sends each ended run's spans to a collector. It follows the index, as a caller could, so a dead collector holds
//! up no run and fills no queue.

use std::{io, sync::Arc, time::Duration};

use hyper::HeaderMap;
use serde_json::Value;
use tokio::time::{sleep, timeout};
use url::Url;

use super::spans;
use crate::{
    ipc::log::{LogEntry, Position},
    model::{Event, EventKind, Run, Timestamp},
    net,
    runs::{RunError, RunStore, Runs, Scheduler, blocking},
};

const BATCH: usize = 16;
const SPANS_IN_A_REQUEST: usize = 100;
const MAX_TOOL_EVENTS: usize = 2000;
const ANSWER_TIME: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// A run that ended longer ago is given up, as when the collector was down or the index was rebuilt.
const MAX_AGE: Duration = Duration::from_secs(600);

pub struct Telemetry {
    scheduler: Arc<Scheduler>,
    store: Arc<RunStore>,
    /// How long the collector has asked to be left alone.
    retry_after: parking_lot::Mutex<Option<Duration>>,
}

impl Telemetry {
    pub fn new(runs: &Runs) -> Self {
        Self { scheduler: runs.scheduler.clone(), store: runs.store.clone(), retry_after: None.into() }
    }

    /// `since` is when the daemon began to start. Never returns.
    pub async fn export_spans(self: Arc<Self>, since: Timestamp) {
        let mut changes = self.scheduler.changes();
        let mut cursor = since.as_millis() as u64 * 1000;
        let mut failing = false;
        loop {
            changes.mark_unchanged();
            let collector = self.scheduler.settings().telemetry.clone();
            let exported = match collector {
                Some(collector) => {
                    self.export_after(cursor, &collector.url, &collector.headers, collector.capture_content)
                        .await
                }
                None => {
                    cursor = Timestamp::now().as_millis() as u64 * 1000;
                    Ok(None)
                }
            };
            match exported {
                Ok(Some(reached)) => {
                    cursor = reached;
                    failing = false;
                }
                Ok(None) => {
                    let _ = changes.changed().await;
                }
                Err(error) => {
                    if !failing {
                        tracing::warn!("cannot export spans, and will keep trying: {error}");
                    }
                    failing = true;
                    let pause = self.retry_after.lock().take();
                    sleep(pause.unwrap_or(RETRY_PAUSE)).await;
                }
            }
        }
    }

    /// Returns the cursor that it reached, if there were any runs.
    async fn export_after(
        self: &Arc<Self>,
        cursor: u64,
        url: &Url,
        headers: &HeaderMap,
        content: bool,
    ) -> Result<Option<u64>, RunError> {
        let this = self.clone();
        let (reached, spans) = blocking(move || {
            let (mut reached, mut spans) = (None, Vec::new());
            for ended in this.store.index.ended_after(cursor, BATCH)? {
                if spans.len() < SPANS_IN_A_REQUEST {
                    reached = Some(ended.cursor);
                    spans.extend(this.spans_of(&ended.run, content).unwrap_or_default());
                }
            }
            Ok::<_, RunError>((reached, spans))
        })
        .await?;
        for some in spans.chunks(SPANS_IN_A_REQUEST) {
            let body = spans::request(some.into()).to_string();
            let settings = self.scheduler.settings();
            let sent =
                net::post(url, headers.clone(), body, &settings.authorities, settings.upstream.as_ref());
            let answer = timeout(ANSWER_TIME, sent).await.map_err(io::Error::from)??;
            match answer.status {
                status if status.is_success() => {}
                // The specification says to repeat only these.
                status if matches!(status.as_u16(), 429 | 502..=504) => {
                    *self.retry_after.lock() = retry_after(&answer.headers);
                    return Err(io::Error::other(format!("the collector answered {status}")).into());
                }
                status => tracing::warn!("the collector refused {} spans: {status}", some.len()),
            }
        }
        Ok(reached)
    }

    fn spans_of(&self, run: &Run, content: bool) -> Option<Vec<Value>> {
        if Timestamp::now().since(run.ended_at?) >= MAX_AGE {
            return None;
        }
        let trace = self.store.files.spec(&run.id).ok()??.trace.filter(|trace| trace.sampled)?;
        let (mut log, mut calls) =
            (self.store.files.read_log(&run.id, Position::default()).ok()?, Vec::new());
        while let Some((time, entry)) = log.next_entry().ok()?
            && run.adapter.is_some()
            && calls.len() < MAX_TOOL_EVENTS
        {
            if let LogEntry::Event(kind @ (EventKind::ToolStarted { .. } | EventKind::ToolFinished { .. })) =
                entry
            {
                calls.push(Event { seq: log.position().seq, time, kind });
            }
        }
        Some(spans::of(run, &trace, &calls, content))
    }
}

/// The header has a number of seconds, or a date.
fn retry_after(headers: &HeaderMap) -> Option<Duration> {
    let text = headers.get("retry-after")?.to_str().ok()?.trim();
    let pause = match text.parse() {
        Ok(seconds) => Duration::from_secs(seconds),
        Err(_) => httpdate::parse_http_date(text).ok()?.duration_since(std::time::SystemTime::now()).ok()?,
    };
    Some(pause.clamp(Duration::from_secs(1), MAX_AGE))
}
