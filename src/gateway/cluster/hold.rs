//! The task of a reservation's job. It lives as long as its launch has a live run, so that Nomad counts the run.

use std::{
    io,
    time::{Duration, Instant},
};

use hyper::Method;
use serde_json::Value;
use tokio::signal::unix::{SignalKind, signal};

use super::{
    launch::{LABEL, LaunchId},
    reservation::Awaited,
};
use crate::{
    gateway::{endpoint::Endpoint, request, tenant::TenantName},
    model::Timestamp,
};

/// How long the gateway has to start a run, once the room is held.
const START_TIME: Duration = Duration::from_secs(30);
const POLL: Duration = Duration::from_millis(200);
const ANSWER_TIME: Duration = Duration::from_secs(60);

struct Holder {
    daemon: Endpoint,
    tenant: TenantName,
    /// The query that selects the launch's runs and its task.
    label: String,
}

/// Stops the launch's runs if Nomad ends the job first, as it does at the deadline of a drain.
pub async fn hold(
    daemon: Endpoint,
    tenant: TenantName,
    launch: LaunchId,
    awaited: Awaited,
) -> io::Result<()> {
    let holder = Holder { daemon, tenant, label: format!("label={LABEL}={launch}") };
    let (mut interrupt, mut terminate) = (signal(SignalKind::interrupt())?, signal(SignalKind::terminate())?);
    tokio::select! {
        held = holder.until_idle(awaited) => return held,
        _ = interrupt.recv() => {}
        _ = terminate.recv() => {}
    }
    // Nomad kills this process if the daemon stays away.
    while holder.call(Method::POST, &format!("/api/runs/stop?{}", holder.label)).await.is_err() {
        tokio::time::sleep(POLL).await;
    }
    Ok(())
}

impl Holder {
    async fn until_idle(&self, awaited: Awaited) -> io::Result<()> {
        let (since, mut idle_since, mut has_come) = (Timestamp::now(), Instant::now(), false);
        loop {
            let is_late = idle_since.elapsed() > START_TIME;
            // In this order, so that a run that starts between the two questions is not taken for one that has ended.
            has_come = has_come || self.has_come(awaited, since).await.unwrap_or(false);
            match self.wait_for_work().await {
                Ok(true) => idle_since = Instant::now(),
                Ok(false) if has_come || is_late => return Ok(()),
                Err(error) if !has_come && is_late => return Err(error),
                // A run outlives a restart of its daemon, and so does its reservation.
                Ok(false) | Err(_) => tokio::time::sleep(POLL).await,
            }
        }
    }

    async fn has_come(&self, awaited: Awaited, since: Timestamp) -> io::Result<bool> {
        let filter = if awaited == Awaited::NextRun { format!("&since={since}") } else { String::new() };
        let (list, count) = awaited.evidence();
        let page =
            self.call(Method::GET, &format!("/api/{list}?limit={count}&{}{filter}", self.label)).await?;
        Ok(page[list][count - 1].is_object())
    }

    /// Returns false at once if nothing is live. Otherwise it returns true, once that may have changed.
    async fn wait_for_work(&self) -> io::Result<bool> {
        let (run, task) =
            (self.first("runs", "&state=queued,running").await?, self.first("tasks", "").await?);
        let target = match (run["id"].as_str(), task["id"].as_str()) {
            (Some(run), _) => format!("/api/runs/{run}/wait"),
            (None, Some(id)) if task["isRunning"] == true => format!("/api/tasks/{id}/wait"),
            _ => return Ok(false),
        };
        // The pause keeps an answer that comes at once from making a busy loop.
        let _ = tokio::join!(self.call(Method::POST, &target), tokio::time::sleep(POLL));
        Ok(true)
    }

    async fn first(&self, list: &str, filter: &str) -> io::Result<Value> {
        let page = self.call(Method::GET, &format!("/api/{list}?limit=1&{}{filter}", self.label)).await?;
        Ok(page[list][0].clone())
    }

    async fn call(&self, method: Method, target: &str) -> io::Result<Value> {
        let request = request::for_tenant(&self.tenant, method, target);
        let request = request.map_err(|error| io::Error::other(error.body.error))?;
        let answer = self.daemon.fetch(request, ANSWER_TIME).await?;
        if !answer.status().is_success() {
            return Err(io::Error::other(format!(
                "the daemon refused: {}",
                String::from_utf8_lossy(answer.body())
            )));
        }
        Ok(serde_json::from_slice(answer.body())?)
    }
}
