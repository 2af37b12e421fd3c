//! A typed client of the daemon's API.
//!
//! ```no_run
//! # async fn example() -> Result<(), pinfold::client::Error> {
//! use pinfold::{client::Client, model::RunRequest};
//!
//! let client = Client::new("/run/pinfold/pinfold.sock");
//! let request = RunRequest { cwd: "/srv/project".into(), command: vec!["make".into()], ..Default::default() };
//! let run = client.create(&request).await?;
//! println!("{}", client.wait(run.id.as_str()).await?.state);
//! # Ok(())
//! # }
//! ```
//!
//! `create`, `wait`, `stop`, `send_stdin` and `follow` ride out a restart of the daemon, and neither repeat
//! nor miss anything. A call to a daemon that is frozen fails after about ten seconds. Wherever a method takes `run`, that is an id, a unique prefix of one, or `last`.

mod approver;
mod checkpoints;
mod error;
mod exec;
mod files;
mod follow;
mod grants;
mod lines;
mod link;
mod pulse;
mod remote;
mod renew;
mod start;
mod tasks;

use bytes::Bytes;
use hyper::Method;
use url::form_urlencoded::{Serializer, byte_serialize};

use self::link::ApiCall;
pub(crate) use self::link::MAX_OUTAGE;
pub use self::{
    approver::Approver, error::Error, exec::ExecFollower, files::Download, follow::Follower, link::Client,
};
use crate::model::{
    AdapterList, AgentList, ApplyRequest, Collected, CommandLineInfo, Cursor, EventPage, ExtendRequest,
    Extension, Health, HeldChanges, HostInfo, Inspection, LifecyclePage, LogLevel, LogLevelRequest,
    ProbeRequest, Progress, Run, RunFilter, RunId, RunPage, RunRequest, SearchResults, Signal, SignalRequest,
    Span, TenantList, TenantRemoval, TerminalSize, UsageReport, Why,
};
use crate::sys::process::{self, Process};

/// The path of one of the runs, say, and then `rest`.
fn of(sort: &str, name: &str, rest: &str) -> String {
    // An empty name would be the route that lists them.
    let name = if name.is_empty() { "-" } else { name };
    format!("/api/{sort}/{}{rest}", byte_serialize(name.as_bytes()).collect::<String>())
}

fn of_run(run: &str, rest: &str) -> String {
    of("runs", run, rest)
}

/// A parameter without a value is left out.
fn with_query<const N: usize>(path: &str, parameters: [(&str, Option<String>); N]) -> String {
    let given = parameters.into_iter().filter_map(|(name, value)| Some((name, value?)));
    format!("{path}?{}", Serializer::new(String::new()).extend_pairs(given).finish())
}

fn query_of(filter: &RunFilter) -> String {
    let RunFilter { states, labels, user, agent, adapter, limit, since, until, host, secret, after } = filter;
    let label = |(name, value): &(String, Option<String>)| {
        value.as_ref().map_or(name.clone(), |value| format!("{name}={value}"))
    };
    let names = [("user", user), ("agent", agent), ("adapter", adapter), ("host", host), ("secret", secret)];
    Serializer::new(String::new())
        .extend_pairs(states.iter().map(|state| ("state", state.to_string())))
        .extend_pairs(labels.iter().map(|pair| ("label", label(pair))))
        .extend_pairs(names.into_iter().filter_map(|(name, value)| Some((name, value.as_ref()?))))
        .extend_pairs(since.map(|time| ("since", time.to_string())))
        .extend_pairs(until.map(|time| ("until", time.to_string())))
        .extend_pairs(limit.map(|limit| ("limit", limit.to_string())))
        .extend_pairs(after.map(|after| ("after", after.to_string())))
        .finish()
}

impl Client {
    pub async fn health(&self) -> Result<Health, Error> {
        self.once(ApiCall::get("/healthz")).await
    }

    pub async fn tenants(&self) -> Result<TenantList, Error> {
        self.once(ApiCall::get("/api/tenants")).await
    }

    pub async fn delete_tenant(&self, name: &str) -> Result<TenantRemoval, Error> {
        self.once(ApiCall::new(Method::DELETE, of("tenants", name, ""))).await
    }

    /// Deletes the workspace that was made for a run's `source`, with all that is in it.
    pub async fn remove_workspace(&self, run: &str) -> Result<Run, Error> {
        self.once(ApiCall::new(Method::DELETE, of_run(run, "/workspace"))).await
    }

    pub async fn host(&self) -> Result<HostInfo, Error> {
        self.once(ApiCall::get("/api/host")).await
    }

    pub async fn create(&self, request: &RunRequest) -> Result<Run, Error> {
        self.exactly_once(ApiCall::post("/api/runs").json(request)?).await
    }

    pub async fn list(&self, filter: &RunFilter) -> Result<RunPage, Error> {
        self.once(ApiCall::get(format!("/api/runs?{}", query_of(filter)))).await
    }

    pub async fn get(&self, run: &str) -> Result<Run, Error> {
        self.once(ApiCall::get(of_run(run, ""))).await
    }

    /// [`Self::get`], as the first step of something that rides out a restart.
    pub(crate) async fn get_patiently(&self, run: &str) -> Result<Run, Error> {
        self.until_answered(ApiCall::get(of_run(run, ""))).await
    }

    /// One page of a run's events. The page is empty once there are no more so far.
    pub async fn events(&self, id: &RunId, after: u64) -> Result<EventPage, Error> {
        self.once(ApiCall::get(of_run(id.as_str(), &format!("/events?after={after}")))).await
    }

    /// A run's events from `after` to its end.
    pub fn follow(&self, run: &Run, after: u64) -> Follower {
        Follower::new(self.clone(), run, Some(after))
    }

    /// One page of the stages that all of the caller's runs have reached.
    pub async fn lifecycle(&self, after: u64) -> Result<LifecyclePage, Error> {
        self.once(ApiCall::get(format!("/api/events?after={after}"))).await
    }

    /// The same for a host or a cluster. `filter` may have `labels` and `limit`.
    pub async fn lifecycle_matching(
        &self,
        filter: &RunFilter,
        after: Option<Cursor>,
    ) -> Result<LifecyclePage<Cursor>, Error> {
        let after = after.map(|cursor| match cursor {
            Cursor::Host(count) => count.to_string(),
            Cursor::Cluster(positions) => positions,
        });
        let path = with_query("/api/events", [("after", after)]);
        self.once(ApiCall::get(format!("{path}&{}", query_of(filter)))).await
    }

    pub async fn wait(&self, run: &str) -> Result<Run, Error> {
        // By its id, since `last` may mean another run after a reconnection.
        let run = self.get_patiently(run).await?;
        self.send_with_retries(ApiCall::post(of_run(run.id.as_str(), "/wait")), run.pid).await
    }

    pub async fn stop(&self, run: &str) -> Result<Run, Error> {
        // By its id where that can be had. A caller with too many connections is served only if it stops a run.
        let known = match self.get_patiently(run).await {
            Err(error) if error.is_frozen() => return Err(error),
            known => known.ok(),
        };
        let path = of_run(known.as_ref().map_or(run, |known| known.id.as_str()), "/stop");
        match (self.send_with_retries(ApiCall::post(path), None).await, known) {
            // It was live just now, so this stop or its own end got there first.
            (Err(error), Some(known)) if error.has_code("run_ended") && !known.state.is_final() => {
                self.get_patiently(known.id.as_str()).await
            }
            (stopped, _) => stopped,
        }
    }

    /// Stops all of the caller's runs, or those of one named agent.
    pub async fn stop_all(&self, agent: Option<&str>) -> Result<RunPage, Error> {
        self.stop_matching(&RunFilter { agent: agent.map(String::from), ..RunFilter::default() }).await
    }

    /// `filter` may have `agent` and `labels`.
    pub async fn stop_matching(&self, filter: &RunFilter) -> Result<RunPage, Error> {
        self.once(ApiCall::post(format!("/api/runs/stop?{}", query_of(filter)))).await
    }

    pub async fn search(&self, words: &str, limit: usize) -> Result<SearchResults, Error> {
        self.search_matching(words, &RunFilter { limit: Some(limit), ..RunFilter::default() }).await
    }

    /// `filter` may have `labels` and `limit`.
    pub async fn search_matching(&self, words: &str, filter: &RunFilter) -> Result<SearchResults, Error> {
        let path = with_query("/api/search", [("q", Some(words.into()))]);
        self.once(ApiCall::get(format!("{path}&{}", query_of(filter)))).await
    }

    /// Builds the indexes again, tells `report` how far that is, and returns its last report.
    pub async fn reindex(&self, mut report: impl FnMut(&Progress)) -> Result<Progress, Error> {
        let mut lines = lines::Lines::new(self.send(&ApiCall::post("/api/reindex"), None).await?.into_body());
        while let Some(batch) = pulse::while_alive(self.socket(), lines.next::<Progress>()).await? {
            for progress in &batch {
                report(progress);
            }
            if let Some(last) = batch.into_iter().find(|it| it.finished || it.error.is_some()) {
                return Ok(last);
            }
        }
        Err(Error::Lost("the daemon ended before the index was whole".into()))
    }

    pub async fn why(&self, run: &str) -> Result<Why, Error> {
        self.once(ApiCall::get(of_run(run, "/why"))).await
    }

    /// The changes to protected files that are held for a run.
    pub async fn held(&self, run: &str) -> Result<HeldChanges, Error> {
        self.once(ApiCall::get(of_run(run, "/held"))).await
    }

    /// Applies or discards held changes, and returns them.
    pub async fn apply(&self, run: &str, request: &ApplyRequest) -> Result<HeldChanges, Error> {
        self.once(ApiCall::post(of_run(run, "/apply")).json(request)?).await
    }

    pub async fn adapters(&self, request: &ProbeRequest) -> Result<AdapterList, Error> {
        self.once(ApiCall::post("/api/adapters").json(request)?).await
    }

    pub async fn command_line(&self, adapter: &str) -> Result<CommandLineInfo, Error> {
        self.once(ApiCall::get(of("adapters", adapter, "/command-line"))).await
    }

    pub async fn agents(&self) -> Result<AgentList, Error> {
        self.once(ApiCall::get("/api/agents")).await
    }

    /// Of the runs that ended `within` that long, or of all that are kept.
    pub async fn usage(&self, within: Option<Span>, agent: Option<&str>) -> Result<UsageReport, Error> {
        self.usage_matching(within, &RunFilter { agent: agent.map(String::from), ..RunFilter::default() })
            .await
    }

    /// `filter` may have `agent` and `labels`.
    pub async fn usage_matching(
        &self,
        within: Option<Span>,
        filter: &RunFilter,
    ) -> Result<UsageReport, Error> {
        let path = with_query("/api/usage", [("within", within.map(|span| span.to_string()))]);
        self.once(ApiCall::get(format!("{path}&{}", query_of(filter)))).await
    }

    /// `offset` is how many bytes were sent before these.
    pub async fn send_stdin(&self, run: &Run, bytes: Bytes, offset: u64, close: bool) -> Result<Run, Error> {
        let call = ApiCall::post(of_run(run.id.as_str(), &format!("/stdin?offset={offset}&close={close}")));
        self.send_with_retries(ApiCall { body: bytes, ..call }, run.pid).await
    }

    /// Follows a run that has a terminal, from a little before now.
    pub fn attach(&self, run: &Run) -> Follower {
        Follower::new(self.clone(), run, None)
    }

    /// Sends keys to a terminal that others may be typing into too.
    pub async fn type_in(&self, id: &RunId, keys: Bytes) -> Result<Run, Error> {
        self.once(ApiCall { body: keys, ..ApiCall::post(of_run(id.as_str(), "/stdin")) }).await
    }

    pub async fn resize(&self, run: &str, size: TerminalSize) -> Result<Run, Error> {
        self.once(ApiCall::post(of_run(run, "/resize")).json(&size)?).await
    }

    /// What `request` would get. `check` is `("path", PATH)` or `("host", HOST)`, for a verdict on that.
    pub async fn inspect(
        &self,
        request: &RunRequest,
        check: Option<(&str, &str)>,
    ) -> Result<Inspection, Error> {
        let query = Serializer::new(String::new()).extend_pairs(check).finish();
        self.once(ApiCall::post(format!("/api/policy?{query}")).json(request)?).await
    }

    pub async fn signal(&self, run: &str, signal: Signal) -> Result<Run, Error> {
        self.once(ApiCall::post(of_run(run, "/signal")).json(&SignalRequest { signal })?).await
    }

    pub async fn extend(&self, run: &str, by: ExtendRequest) -> Result<Run, Error> {
        self.once(ApiCall::post(of_run(run, "/extend")).json(&by)?).await
    }

    /// [`Self::extend`], also for the run's budget.
    pub async fn extend_by(&self, run: &str, by: Extension) -> Result<Run, Error> {
        self.once(ApiCall::post(of_run(run, "/extend")).json(&by)?).await
    }

    pub async fn collect(&self, older_than: Option<Span>, dry_run: bool) -> Result<Collected, Error> {
        let age = older_than.map(|age| format!("&olderThan={}ms", age.as_millis())).unwrap_or_default();
        self.once(ApiCall::post(format!("/api/gc?dryRun={dry_run}{age}"))).await
    }

    /// Stops new runs. With `wait`, answers once the accepted ones have ended.
    pub async fn drain(&self, wait: bool) -> Result<HostInfo, Error> {
        self.once(ApiCall::post(format!("/api/drain?wait={wait}"))).await
    }

    pub async fn cancel_drain(&self) -> Result<HostInfo, Error> {
        self.once(ApiCall::new(Method::DELETE, "/api/drain")).await
    }

    pub async fn set_log_level(&self, level: LogLevel) -> Result<HostInfo, Error> {
        self.once(ApiCall::new(Method::PUT, "/api/log-level").json(&LogLevelRequest { level })?).await
    }

    /// Ends every run and then the daemon. Returns the runs that it ended, once the daemon is gone.
    pub async fn shutdown(&self) -> Result<RunPage, Error> {
        let pid = self.host().await?.pid;
        // Under socket activation the peer is systemd, and from a container the pid means another process.
        let daemon = self
            .peer_pid()
            .await
            .filter(|peer| *peer == 1 || *peer as u32 == pid)
            .and(process::identify(pid as i32));
        let ended = self.once(ApiCall::post("/api/shutdown")).await?;
        if daemon.is_some() {
            Process::gone(daemon).await;
        }
        Ok(ended)
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use hyper::{Response, server::conn::http1, service::service_fn};
    use hyper_util::rt::TokioIo;
    use tokio::net::UnixListener;

    use super::*;

    #[tokio::test]
    async fn wait_rides_out_a_daemon_that_dies_before_its_first_answer() {
        let directory = tempfile::tempdir().unwrap();
        let socket = directory.path().join("socket");
        let client = Client::new(&socket);
        assert!(client.wait("last").await.unwrap_err().is_no_daemon());

        let (first, path) = (UnixListener::bind(&socket).unwrap(), socket.clone());
        tokio::spawn(async move {
            drop((first.accept().await, first));
            // The outage.
            tokio::time::sleep(Duration::from_millis(100)).await;
            std::fs::remove_file(&path).unwrap();
            let (caller, _) = UnixListener::bind(&path).unwrap().accept().await.unwrap();
            let body = r#"{"error": "no such run", "code": "not_found"}"#;
            let answer = service_fn(async |_| Response::builder().status(404).body(body.to_owned()));
            http1::Builder::new().serve_connection(TokioIo::new(caller), answer).await
        });
        let error = client.wait("last").await.unwrap_err();
        assert!(error.has_code("not_found"), "{error}");
    }
}
