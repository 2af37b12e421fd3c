//! A run as callers see it: its spec, with its events folded in.

use std::{collections::BTreeMap, path::PathBuf};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{
    Approval, ApprovalState, Budget, Concern, Denial, EventKind, Mode, Outcome, Policy, Protection,
    PublishedPort, Reason, RunCheckpoints, RunId, SandboxReport, Signal, Size, Span, Spec, Spend, State,
    Stream, TaskId, Timestamp, Usage, UsedPolicy, clip,
};

/// The most targets that a run lists as denied, and files as tampered or held. Its events have the rest.
const MAX_DENIALS: usize = 50;
/// The bytes of its prompt that a run shows. Its spec has the rest.
const MAX_PROMPT: usize = 4096;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Run {
    pub id: RunId,
    pub state: State,
    pub reason: Option<Reason>,
    pub exit_code: Option<u8>,
    pub signal: Option<Signal>,
    /// A sentence for people, when pinfold ended or refused the run.
    pub message: Option<String>,
    /// The main process, as the host sees it.
    pub pid: Option<i32>,
    /// Empty for an idle run.
    pub command: Vec<String>,
    /// Where the command starts.
    pub cwd: PathBuf,
    /// The tree that the run works on, which holds `cwd`. An older daemon leaves it out.
    #[serde(default)]
    pub workspace: PathBuf,
    /// Who it runs as.
    pub user: String,
    /// Who asked for it.
    pub caller: String,
    pub mode: Mode,
    /// The request's `policies`.
    #[serde(default)]
    pub policies: Vec<UsedPolicy>,
    /// All that it may do at its start, as one policy. A list of runs leaves this out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub policy: Option<Box<Policy>>,
    /// The names of its credentials, of the variables of those that are the daemon's secrets, and of its own
    /// variables that are named like a secret.
    #[serde(default)]
    pub secrets: Vec<String>,
    pub labels: BTreeMap<String, String>,
    pub created_at: Timestamp,
    pub started_at: Option<Timestamp>,
    pub last_output_at: Option<Timestamp>,
    pub ended_at: Option<Timestamp>,
    pub duration_ms: Option<u64>,
    pub stopped_by: Option<String>,
    pub sandbox: SandboxReport,
    pub limits: RunLimits,
    pub denials: Vec<DenialCount>,
    /// The requests that wait for an approver.
    pub approvals: Vec<Approval>,
    /// The hosts that it reached.
    pub hosts: Vec<HostTraffic>,
    /// The protected files that changed.
    pub tampered: Vec<String>,
    /// The protected files that it changed in its private copies.
    #[serde(default)]
    pub held: Vec<String>,
    #[serde(default)]
    pub checkpoints: Option<RunCheckpoints>,
    /// Its ports that are seen on the host.
    #[serde(default)]
    pub ports: Vec<PublishedPort>,
    /// The last changes to what it may reach, such as `allow example.com`.
    #[serde(default)]
    pub grants: Vec<String>,
    /// How many commands callers have started in it.
    #[serde(default)]
    pub execs: u32,
    pub task: Option<TaskId>,
    pub trace_id: Option<String>,
    pub tty: bool,
    pub output_bytes: u64,
    pub resources: Option<Resources>,
    // A plain command has none of the rest.
    pub adapter: Option<String>,
    pub agent: Option<String>,
    pub stream: Option<Stream>,
    pub model: Option<String>,
    pub prompt: Option<String>,
    /// Where the adapter's CLI was found.
    pub program: Option<PathBuf>,
    pub resumed_from: Option<RunId>,
    /// What this run used, without the earlier runs of its session.
    pub usage: Option<Usage>,
    /// What the earlier runs of its task have spent of its budget.
    #[serde(default)]
    pub spent_before: Option<Spend>,
    pub session_id: Option<String>,
    /// The first prompt of an interactive session.
    #[serde(default)]
    pub title: Option<String>,
    /// The agent's last words.
    pub result: Option<String>,
}

/// The limits in force; `None` is no limit.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RunLimits {
    pub timeout_ms: Option<u64>,
    pub quiet_timeout_ms: Option<u64>,
    pub busy_timeout_ms: Option<u64>,
    pub grace_ms: u64,
    pub memory_bytes: Option<u64>,
    pub processes: Option<u32>,
    pub cpu: Option<f64>,
    pub output_bytes: Option<u64>,
    /// What holds the run to its memory and process limits, once it has started.
    pub enforced_by: Option<Enforcement>,
    #[serde(flatten)]
    pub budget: Budget,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Enforcement {
    /// The kernel, which never lets the run past a limit.
    Cgroup,
    /// The keeper, which looks several times a second.
    Keeper,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Resources {
    pub peak_memory_bytes: u64,
    pub cpu_time_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HostTraffic {
    /// `HOST:PORT`, or `other` for all beyond the first [`Self::MOST`].
    pub target: String,
    pub connections: u64,
    pub bytes_sent: u64,
    pub bytes_received: u64,
}

impl HostTraffic {
    pub const MOST: usize = 200;
}

/// The first denial of a target, and how many were recorded.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct DenialCount {
    #[serde(flatten)]
    pub denial: Denial,
    pub count: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunPage {
    pub runs: Vec<Run>,
    /// The `after` that gives the next page, if there is one.
    pub next: Option<u64>,
}

impl Run {
    /// The workspace, also of a run that an older version recorded.
    pub(crate) fn workspace(&self) -> &std::path::Path {
        if self.workspace.as_os_str().is_empty() { &self.cwd } else { &self.workspace }
    }

    pub(crate) fn queued(spec: &Spec) -> Self {
        let (limits, assigned) = (&spec.rules.limits, spec.assignment.as_ref());
        let bytes = |size: Size| size.0;
        Self {
            id: spec.id.clone(),
            state: State::Queued,
            reason: None,
            exit_code: None,
            signal: None,
            message: None,
            pid: None,
            command: spec.command.clone(),
            cwd: spec.cwd.clone(),
            workspace: spec.workspace().into(),
            user: spec.user.name.clone(),
            caller: spec.caller_name.clone(),
            mode: spec.mode,
            policies: spec.policies.clone(),
            policy: None,
            secrets: spec.secrets(),
            labels: spec.labels.clone(),
            created_at: spec.created_at,
            started_at: None,
            last_output_at: None,
            ended_at: None,
            duration_ms: None,
            stopped_by: None,
            sandbox: SandboxReport { backend: spec.backend.clone(), ..SandboxReport::default() },
            limits: RunLimits {
                timeout_ms: limits.wall.map(Span::as_millis),
                quiet_timeout_ms: limits.quiet.map(Span::as_millis),
                busy_timeout_ms: limits.busy.map(Span::as_millis),
                grace_ms: limits.grace.as_millis(),
                memory_bytes: limits.memory.map(bytes),
                processes: limits.processes,
                cpu: limits.cpu,
                output_bytes: limits.output.map(bytes),
                enforced_by: None,
                budget: limits.budget(),
            },
            denials: Vec::new(),
            approvals: Vec::new(),
            hosts: Vec::new(),
            tampered: Vec::new(),
            held: Vec::new(),
            checkpoints: None,
            ports: Vec::new(),
            grants: Vec::new(),
            execs: 0,
            task: spec.task.clone(),
            trace_id: spec.trace.as_ref().map(|trace| trace.id.clone()),
            tty: spec.terminal.is_some(),
            output_bytes: 0,
            resources: None,
            adapter: assigned.map(|it| it.adapter.clone()),
            agent: assigned.and_then(|it| it.agent.clone()),
            stream: assigned.map(|it| it.stream),
            model: assigned.and_then(|it| it.model.clone()),
            prompt: assigned.and_then(|it| Some(clip(it.prompt.as_ref()?, MAX_PROMPT))),
            program: None,
            resumed_from: assigned.and_then(|it| Some(it.resume.as_ref()?.run.clone())),
            usage: None,
            spent_before: spec.spent_before,
            session_id: assigned.and_then(|it| Some(it.resume.as_ref()?.session_id.clone())),
            title: assigned.and_then(|it| it.title.clone()),
            result: None,
        }
    }

    /// What counts against its budget.
    pub(crate) fn spent(&self) -> Spend {
        Spend::of(self.usage) + self.spent_before.unwrap_or_default()
    }

    pub fn outcome(&self) -> Option<Outcome> {
        Some(Outcome {
            reason: self.reason?,
            exit_code: self.exit_code,
            signal: self.signal,
            stopped_by: self.stopped_by.clone(),
            message: self.message.clone(),
            lingered: self.state == State::Succeeded && self.message.is_some(),
        })
    }

    /// About how much memory it takes, beyond what every run does.
    pub(crate) fn weight(&self) -> usize {
        let denied = self.denials.iter().flat_map(|denied| &denied.denial.command);
        self.command
            .iter()
            .chain(denied)
            .chain(&self.tampered)
            .chain(&self.held)
            .chain(&self.grants)
            .chain(self.hosts.iter().map(|host| &host.target))
            .chain(&self.prompt)
            .chain(&self.result)
            .map(|word| word.len() + size_of::<String>())
            .sum()
    }

    pub(crate) fn apply_output(&mut self, time: Timestamp, bytes: u64) {
        self.last_output_at = Some(time);
        self.output_bytes += bytes;
    }

    /// Folds in one event. Nothing that an event says can change who the run is or what it was asked to do.
    pub(crate) fn apply(&mut self, time: Timestamp, event: EventKind) {
        match event {
            EventKind::Started { pid, sandbox, limits_enforced_by, program } => {
                self.state = State::Running;
                self.program = program;
                self.pid = Some(pid);
                self.started_at = Some(time);
                self.sandbox = sandbox;
                self.limits.enforced_by = Some(limits_enforced_by);
            }
            EventKind::Stdout(chunk)
            | EventKind::Stderr(chunk)
            | EventKind::ExecStdout { chunk, .. }
            | EventKind::ExecStderr { chunk, .. } => self.apply_output(time, chunk.0.len() as u64),
            EventKind::Denied(denial) => self.count(denial),
            EventKind::Approval(approval) => {
                self.approvals.retain(|other| other.id != approval.id);
                // Its id decides which run an answer goes to.
                let is_own = approval.run_id == self.id && approval.id.starts_with(self.id.as_str());
                let waits =
                    is_own && approval.state == ApprovalState::Pending && self.approvals.len() < MAX_DENIALS;
                if waits {
                    self.approvals.push(approval);
                }
            }
            EventKind::Traffic { hosts } => {
                self.hosts.retain(|known| hosts.iter().all(|host| host.target != known.target));
                self.hosts.extend(hosts);
                self.hosts.truncate(HostTraffic::MOST + 1);
            }
            EventKind::Tampered { path } => {
                if self.tampered.len() < MAX_DENIALS {
                    self.tampered.push(path);
                }
            }
            EventKind::Held { path, kind: _ } => {
                if self.held.len() < MAX_DENIALS {
                    self.held.push(path);
                }
            }
            EventKind::ExecStarted(start) => self.execs = start.exec_id,
            EventKind::Published { ports } => self.ports = ports.into_iter().take(100).collect(),
            EventKind::Granted { grants, by: _ } => self.note_grants(grants.changes()),
            EventKind::Revised { changes } => self.note_grants(changes),
            EventKind::Budget(budget) => self.limits.budget = budget,
            EventKind::Request(request) => {
                // The keeper finds some credentials only in the user's files.
                let is_new = |name: &String| {
                    !self.secrets.contains(name) && self.secrets.len() < 100 && name.len() <= 64
                };
                self.secrets.extend(request.credential.filter(is_new));
            }
            EventKind::Checkpoint(checkpoint) => self.checkpoints.get_or_insert_default().add(&checkpoint),
            EventKind::Extended { timeout_ms, quiet_timeout_ms, busy_timeout_ms } => {
                self.limits = RunLimits { timeout_ms, quiet_timeout_ms, busy_timeout_ms, ..self.limits };
            }
            EventKind::Ended { outcome, duration_ms, resources, state: _ } => {
                self.state = outcome.state();
                self.reason = Some(outcome.reason);
                self.exit_code = outcome.exit_code;
                self.signal = outcome.signal;
                self.stopped_by = outcome.stopped_by;
                self.message = outcome.message;
                self.approvals.clear();
                for denied in &mut self.denials {
                    denied.denial.live_remedy = None;
                }
                if let (State::Lost, Some(usage)) = (self.state, &mut self.usage) {
                    usage.partial = true;
                }
                self.ended_at = Some(time);
                self.resources = resources;
                self.duration_ms = duration_ms.or(self.elapsed_ms(time));
            }
            EventKind::Session { session_id } => self.session_id = Some(session_id),
            EventKind::Title { title } => self.title = Some(title),
            EventKind::Usage(usage) => self.usage = Some(usage),
            EventKind::Message { text } | EventKind::Result { text, .. } => {
                if !text.is_empty() {
                    self.result = Some(text);
                }
            }
            EventKind::Warning { about: Some(Concern::Survivors), .. } => {
                self.sandbox.enforced.remove(&Protection::TreeKill);
                self.sandbox.gaps.insert(Protection::TreeKill);
            }
            EventKind::Warning { .. }
            | EventKind::Activity { .. }
            | EventKind::Snapshot { .. }
            | EventKind::ToolStarted { .. }
            | EventKind::ToolFinished { .. }
            | EventKind::Signed { .. }
            | EventKind::Prompt { .. }
            | EventKind::ExecEnded(_)
            | EventKind::Transfer { .. }
            | EventKind::Interrupted { .. }
            | EventKind::Unknown => {}
        }
    }

    /// The names by which `host` and `secret` find it in a list.
    pub(crate) fn facts(&self) -> Vec<String> {
        let mut facts = Vec::from_iter(self.secrets.iter().map(|name| format!("secret {name}")));
        for HostTraffic { target, .. } in &self.hosts {
            facts.push(format!("host {target}"));
            facts.extend(target.rsplit_once(':').map(|(host, _)| format!("host {host}")));
        }
        facts
    }

    pub(crate) fn elapsed_ms(&self, now: Timestamp) -> Option<u64> {
        self.started_at.map(|start| Span::from(now.since(start)).as_millis())
    }

    fn note_grants(&mut self, changes: Vec<String>) {
        self.grants.extend(changes.iter().map(|change| clip(change, 300)));
        self.grants.drain(..self.grants.len().saturating_sub(MAX_DENIALS));
    }

    fn count(&mut self, denial: Denial) {
        match self.denials.iter().position(|seen| seen.denial.target == denial.target) {
            Some(seen) => self.denials[seen].count += 1,
            None if self.denials.len() < MAX_DENIALS => self.denials.push(DenialCount { denial, count: 1 }),
            None => {}
        }
    }
}
