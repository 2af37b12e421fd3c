//! Sends each ended run's spans to a collector. It follows the index, as a caller could, so a dead collector holds
//! up no run and fills no queue.

use std::{io, sync::Arc, time::Duration};

use hyper::{
    HeaderMap,
    header::{CONTENT_TYPE, HeaderName, HeaderValue},
};
use serde_json::Value;
use tokio::time::{sleep, timeout};
use url::Url;

use super::{RunError, Runs, blocking, spans};
use crate::{
    ipc::log::{LogEntry, Position},
    model::{Env, Event, EventKind, Run, Timestamp},
    net,
};

const BATCH: usize = 16;
const SPANS_IN_A_REQUEST: usize = 100;
const MAX_TOOL_EVENTS: usize = 2000;
const ANSWER_TIME: Duration = Duration::from_secs(10);
const RETRY_PAUSE: Duration = Duration::from_secs(5);
/// A run that ended longer ago is given up, as when the collector was down or the index was rebuilt.
const MAX_AGE: Duration = Duration::from_secs(600);

#[derive(Clone, Debug)]
pub struct Telemetry {
    url: Url,
    headers: HeaderMap,
    capture_content: bool,
}

impl Telemetry {
    pub fn new(endpoint: &str, more_headers: &Env, capture_content: bool) -> Result<Self, String> {
        let url = Url::parse(endpoint.trim()).ok().filter(|url| matches!(url.scheme(), "http" | "https"));
        let mut url = url.ok_or(
            "otlp_endpoint must be the URL of an OTLP/HTTP collector, such as http://localhost:4318",
        )?;
        if !url.path().ends_with("/v1/traces") {
            url.set_path(&format!("{}/v1/traces", url.path().trim_end_matches('/')));
        }
        let mut headers =
            HeaderMap::from_iter([(CONTENT_TYPE, HeaderValue::from_static("application/json"))]);
        for (name, value) in &more_headers.0 {
            let header = HeaderName::try_from(name).ok().zip(HeaderValue::try_from(value).ok());
            let (name, mut value) = header
                .ok_or(format!("otlp_headers has {name:?}, whose name or value cannot be in a header"))?;
            value.set_sensitive(true);
            headers.insert(name, value);
        }
        Ok(Self { url, headers, capture_content })
    }
}

impl Runs {
    /// `since` is when the daemon began to start. Never returns.
    pub async fn export_spans(self: Arc<Self>, since: Timestamp) {
        let (mut changes, mut cursor, mut failing) = (self.changes(), since.as_millis() as u64 * 1000, false);
        loop {
            changes.mark_unchanged();
            let exported = match self.settings().telemetry.clone() {
                Some(telemetry) => self.export_after(cursor, telemetry).await,
                None => {
                    cursor = Timestamp::now().as_millis() as u64 * 1000;
                    Ok(None)
                }
            };
            match exported {
                Ok(Some(reached)) => (cursor, failing) = (reached, false),
                Ok(None) => drop(changes.changed().await),
                Err(error) => {
                    if !std::mem::replace(&mut failing, true) {
                        tracing::warn!("cannot export spans, and will keep trying: {error}");
                    }
                    sleep(RETRY_PAUSE).await;
                }
            }
        }
    }

    /// Returns the cursor that it reached, if there were any runs.
    async fn export_after(
        self: &Arc<Self>,
        cursor: u64,
        telemetry: Telemetry,
    ) -> Result<Option<u64>, RunError> {
        let (runs, content) = (self.clone(), telemetry.capture_content);
        let (reached, spans) = blocking(move || {
            let (mut reached, mut spans) = (None, Vec::new());
            for ended in runs.setup.index.ended_after(cursor, BATCH)? {
                if spans.len() < SPANS_IN_A_REQUEST {
                    reached = Some(ended.cursor);
                    spans.extend(runs.spans_of(&ended.run, content).unwrap_or_default());
                }
            }
            Ok::<_, RunError>((reached, spans))
        })
        .await?;
        for some in spans.chunks(SPANS_IN_A_REQUEST) {
            let (body, settings) = (spans::request(some.into()).to_string(), self.settings());
            let sent = net::post(&telemetry.url, telemetry.headers.clone(), body, &settings.authorities);
            match timeout(ANSWER_TIME, sent).await.map_err(io::Error::from)?? {
                status if status.is_success() => {}
                // The specification says to repeat only these.
                status if matches!(status.as_u16(), 429 | 502..=504) => {
                    return Err(io::Error::other(format!("the collector answered {status}")).into());
                }
                status => tracing::warn!("the collector refused {} spans: {status}", some.len()),
            }
        }
        Ok(reached)
    }

    fn spans_of(&self, run: &Run, content: bool) -> Option<Vec<Value>> {
        run.ended_at.filter(|ended| Timestamp::now().since(*ended) < MAX_AGE)?;
        let trace = self.files.spec(&run.id).ok()??.trace.filter(|trace| trace.sampled)?;
        let (mut log, mut calls) = (self.files.read_log(&run.id, Position::default()).ok()?, Vec::new());
        while let Some((time, entry)) =
            log.next_entry().ok()?.filter(|_| run.adapter.is_some() && calls.len() < MAX_TOOL_EVENTS)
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
