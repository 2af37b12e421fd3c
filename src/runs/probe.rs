//! Finds out which adapters' CLIs a caller has, by asking each for its version inside the sandbox.

use std::{
    collections::VecDeque,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::{Caller, InternalRuns, Placement, Report, RunError, Scheduler, SpecBuilder, blocking};
use crate::{
    adapter::{self, Adapter},
    model::{
        AdapterInfo, AdapterList, AdapterState, Env, Mode, ProbeRequest, RunRequest, Size, Span, State,
        Timestamp, clip,
    },
};

/// Some CLIs take seconds to start, and the five share the host.
const PROBE_TIME: Span = Span::from_secs(20);
const MAX_OUTPUT: Size = Size(64 << 10);
const FRESH_FOR: Duration = Duration::from_secs(600);
const MAX_KEPT: usize = 256;

/// All that a finding depends on.
#[derive(PartialEq)]
struct ProbeKey {
    caller: u32,
    user: u32,
    adapter: Adapter,
    env: Env,
}

pub struct Probes {
    scheduler: Arc<Scheduler>,
    specs: Arc<SpecBuilder>,
    internal: Arc<InternalRuns>,
    /// Recent findings and those under way, oldest first, each with the time when it was asked for.
    kept: Mutex<VecDeque<(ProbeKey, Instant, watch::Receiver<AdapterInfo>)>>,
}

fn is_checking(finding: &watch::Receiver<AdapterInfo>) -> bool {
    finding.borrow().state == AdapterState::Checking
}

impl Probes {
    pub fn new(scheduler: Arc<Scheduler>, specs: Arc<SpecBuilder>, internal: Arc<InternalRuns>) -> Self {
        Self { scheduler, specs, internal, kept: Mutex::default() }
    }

    pub async fn adapters(
        self: &Arc<Self>,
        caller: Caller,
        mut request: ProbeRequest,
    ) -> Result<AdapterList, RunError> {
        request
            .caller_env
            .0
            .retain(|name, value| matches!(&**name, "PATH" | "HOME") && value.len() < 32 << 10);
        let (probes, wait) = (self.clone(), request.wait);
        let findings = blocking(move || {
            let settings = probes.scheduler.settings();
            settings
                .catalogue
                .adapters
                .values()
                .map(|adapter| probes.finding(&caller, &request, adapter))
                .collect::<Result<Vec<_>, _>>()
        });
        let mut adapters = Vec::new();
        for mut finding in findings.await? {
            if wait {
                let _ = finding.wait_for(|found| found.state != AdapterState::Checking).await;
            }
            adapters.push(finding.borrow().clone());
        }
        Ok(AdapterList { adapters })
    }

    /// The one that is kept or under way, or else a new one. Blocks.
    fn finding(
        self: &Arc<Self>,
        caller: &Caller,
        request: &ProbeRequest,
        adapter: &Adapter,
    ) -> Result<watch::Receiver<AdapterInfo>, RunError> {
        let user = self.specs.user_for(&self.scheduler.settings(), caller, request.user.as_deref())?;
        let home = self.specs.place_for(&user, &adapter::home_name(&adapter.name))?;
        let question = ProbeKey {
            caller: caller.account.uid,
            user: user.uid,
            adapter: adapter.clone(),
            env: request.caller_env.clone(),
        };
        let mut kept = self.kept.lock();
        kept.retain(|(asked, at, finding)| {
            is_checking(finding) || at.elapsed() < FRESH_FOR && !(request.refresh && *asked == question)
        });
        if let Some((.., finding)) = kept.iter().find(|(asked, ..)| *asked == question) {
            return Ok(finding.clone());
        }
        if kept.len() == MAX_KEPT {
            let oldest = kept.iter().position(|(.., finding)| !is_checking(finding));
            kept.remove(oldest.ok_or(RunError::ManyProbes(MAX_KEPT))?);
        }
        let (sender, finding) = watch::channel(AdapterInfo {
            name: adapter.name.clone(),
            state: AdapterState::Checking,
            version: None,
            path: None,
            message: None,
            checked_at: None,
            capabilities: adapter.capabilities(),
            hosts: adapter.hosts.iter().map(ToString::to_string).collect(),
            keys: adapter.keys.clone(),
            home,
        });
        kept.push_back((question, Instant::now(), finding.clone()));
        let probes = self.clone();
        let caller = caller.clone();
        let request = version_request(adapter, request);
        tokio::spawn(async move {
            let report = probes.probe(caller, request).await;
            sender.send_modify(|info| conclude(info, report));
        });
        Ok(finding)
    }

    async fn probe(self: &Arc<Self>, caller: Caller, request: RunRequest) -> Result<Report, RunError> {
        let probes = self.clone();
        let (mut spec, values, _) = blocking(move || {
            probes.specs.draft(
                &probes.scheduler.settings(),
                &caller,
                request,
                Placement { probe: true, ..Placement::default() },
            )
        })
        .await?;
        let limits = &mut spec.rules.limits;
        limits.wall = Some(PROBE_TIME);
        limits.grace = Span::from_secs(0);
        limits.output = Some(MAX_OUTPUT);
        self.internal.run(spec, values).await
    }
}

fn version_request(adapter: &Adapter, asked: &ProbeRequest) -> RunRequest {
    RunRequest {
        adapter: Some(adapter.name.clone()),
        mode: Some(Mode::Plan),
        caller_env: asked.caller_env.clone(),
        user: asked.user.clone(),
        ..RunRequest::default()
    }
}

fn conclude(info: &mut AdapterInfo, report: Result<Report, RunError>) {
    info.checked_at = Some(Timestamp::now());
    let Report { run, stdout, stderr } = match report {
        Ok(report) => report,
        Err(error) => {
            let missing = matches!(error, RunError::Invocation(_));
            info.state = if missing { AdapterState::NotFound } else { AdapterState::Broken };
            info.message = Some(error.to_string());
            return;
        }
    };
    let [stdout, stderr] = [stdout, stderr].map(|bytes| String::from_utf8_lossy(&bytes).trim().to_owned());
    (info.state, info.message) = match run.state {
        State::Succeeded => (AdapterState::Ready, None),
        _ if run.started_at.is_none() && run.exit_code == Some(127) => (AdapterState::NotFound, run.message),
        State::TimedOut => {
            (AdapterState::Broken, Some(format!("it did not print its version within {PROBE_TIME}")))
        }
        _ => (
            AdapterState::Broken,
            run.message.or(Some(format!("it failed to print its version: {}", clip(&stderr, 300)))),
        ),
    };
    if run.state == State::Succeeded {
        info.version = version(if stdout.is_empty() { &stderr } else { &stdout });
    }
    info.path = run.program;
}

/// The first word that looks like one, or else the first line.
fn version(said: &str) -> Option<String> {
    let line = said.lines().next()?;
    let mut words =
        line.split_whitespace().map(|word| word.trim_start_matches('v').trim_end_matches(['.', ',']));
    let number = words.find(|word| word.starts_with(|c: char| c.is_ascii_digit()) && word.contains('.'));
    Some(clip(number.unwrap_or(line), 80))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_version_is_found_in_each_clis_answer() {
        let said = [
            "codex-cli 0.177.3",
            "2.1.358 (Claude Code)",
            "GitHub Copilot CLI 1.0.102.\nRun update",
            "v1.2",
            "dev",
        ];
        assert_eq!(
            said.map(|said| super::version(said).unwrap()),
            ["0.177.3", "2.1.358", "1.0.102", "1.2", "dev"]
        );
    }
}
