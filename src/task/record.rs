//! What is stored of a task. As in a run's spec, there is no environment value in it but some paths.

use std::{collections::BTreeMap, path::PathBuf};

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        Account, ActivityKind, AgentStatus, Mode, Run, RunId, RunRequest, Spend, State, Task, TaskId,
        TaskOptions, Timestamp, WaitingFollowUp, clip,
    },
    runs::Caller,
};

pub const VERSION: u32 = crate::store::TASK_VERSION;
const MAX_MESSAGE: usize = 4096;

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TaskRecord {
    pub version: u32,
    pub id: TaskId,
    /// Whose it is, and who its runs are.
    pub caller: Account,
    pub user: Account,
    pub created_at: Timestamp,
    pub updated_at: Timestamp,
    pub repo: PathBuf,
    pub base: String,
    pub base_commit: String,
    /// The commit of the task's branch in the repository, when pinfold last saw it.
    pub head: Option<String>,
    /// It is the user's, and has the checkout in it. It is worked out again when the task is loaded, since the
    /// state directory may have moved.
    pub directory: PathBuf,
    /// The path that the checkout first had, if the state directory has moved since.
    #[serde(default)]
    pub former_checkout: Option<PathBuf>,
    pub has_checkout: bool,
    /// Whether `directory` may hold part of a checkout that was being made or removed. There is no work in that.
    #[serde(default)]
    pub has_leftovers: bool,
    /// Without the fields that `withheld` names, which hold values.
    pub request: RunRequest,
    pub withheld: Vec<String>,
    /// The caller's `PATH` and `HOME`, by which git and its user's name are found.
    pub search_path: String,
    pub real_home: Option<String>,
    /// The caller's variables that name other config files of git's.
    #[serde(default)]
    pub git_variables: BTreeMap<String, String>,
    pub timeout_ms: Option<u64>,
    pub history: Vec<HistoryEntry>,
    pub follow_ups: Vec<FollowUp>,
    pub rework_rounds: u32,
    pub needs_human: bool,
    #[serde(default)]
    pub keys: Vec<UsedKey>,
    /// By the runs whose end it has dealt with.
    #[serde(default)]
    pub spent: Spend,
    /// Stored with the open run, before that is accepted.
    #[serde(default)]
    pub before_start: Option<BeforeStart>,
    #[serde(default)]
    pub options: TaskOptions,
    /// The full name of the branch that `base` meant when the task was made, if it meant one.
    #[serde(default)]
    pub base_branch: Option<String>,
    /// Whether the set-up's command has yet to succeed in this checkout.
    #[serde(default)]
    pub needs_setup: bool,
    /// Whether `repo` was cloned for this task, so that nobody else brings new commits into it.
    #[serde(default)]
    pub is_cloned: bool,
    #[serde(default)]
    pub branch_lacks: Option<String>,
    /// Why the last run that decides the task's status did not succeed, or why rework has stopped.
    #[serde(default)]
    pub reason: Option<String>,
    /// The follow-ups that were cancelled during the open run.
    #[serde(default)]
    pub cancelled: Vec<String>,
}

/// What a run of a task is for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum RunRole {
    #[default]
    Work,
    Setup,
    Commit,
    /// A caller's own, such as the tests.
    Command,
}

/// What a waiting start will be.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum StartKind {
    #[default]
    FollowUp,
    NewConversation,
    Rework,
    Commit,
    Command,
}

/// An idempotency key that has taken effect.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct UsedKey {
    pub caller: u32,
    pub route: String,
    pub text: String,
    /// Salted with the task's id, so that it is no help in guessing the values of another task.
    pub digest: String,
    /// The run that the request started at once. The key is forgotten if that is never accepted.
    pub started: Option<RunId>,
}

/// What the start of a run changed in its task. It is put back if the run turns out never to have been accepted.
#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct BeforeStart {
    pub history_length: usize,
    pub rework_rounds: u32,
    pub needs_human: bool,
    /// The waiting follow-up that the run was to deliver.
    pub follow_up: Option<FollowUp>,
    /// The run is a set-up, and the start that was asked for is now the first that waits.
    #[serde(default)]
    pub deferred: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case", rename_all_fields = "camelCase")]
pub enum HistoryEntry {
    Activity {
        time: Timestamp,
        kind: ActivityKind,
        message: String,
    },
    /// It is written before the run is accepted, so that a crash leaves no run without its task.
    Run {
        id: RunId,
        settled: Option<EndedRun>,
        #[serde(default)]
        role: RunRole,
    },
}

/// What is still needed of a run once retention has removed it.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct EndedRun {
    pub state: State,
    pub events: u64,
    pub has_session: bool,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct FollowUp {
    /// The id that its run will have.
    pub run: RunId,
    pub message: String,
    /// Whether it came with fields for its run, which are kept with the values.
    #[serde(default)]
    pub has_fields: bool,
    /// Another start waits only for a set-up, or for a run's end to be stored.
    #[serde(default)]
    pub kind: StartKind,
}

impl TaskRecord {
    pub fn caller(&self) -> Caller {
        Caller { account: self.caller.clone(), process: None }
    }

    pub fn branch(&self) -> String {
        format!("pinfold/{}", self.id)
    }

    pub fn checkout(&self) -> PathBuf {
        self.directory.join("checkout")
    }

    /// The commit up to which the repository has the task's work.
    pub fn saved(&self) -> &str {
        self.head.as_ref().unwrap_or(&self.base_commit)
    }

    pub fn runs(&self) -> impl DoubleEndedIterator<Item = (&RunId, Option<EndedRun>)> {
        self.history.iter().filter_map(|entry| match entry {
            HistoryEntry::Run { id, settled, role: _ } => Some((id, *settled)),
            HistoryEntry::Activity { .. } => None,
        })
    }

    /// The latest run that has one of these roles.
    pub fn last_run(&self, roles: &[RunRole]) -> Option<(&RunId, Option<EndedRun>)> {
        self.history.iter().rev().find_map(|entry| match entry {
            HistoryEntry::Run { id, settled, role } if roles.contains(role) => Some((id, *settled)),
            _ => None,
        })
    }

    /// Closes the open run, and returns what it was for.
    pub fn settle(&mut self, ended: EndedRun) -> RunRole {
        let Some(HistoryEntry::Run { settled, role, .. }) = self.history.last_mut() else {
            return RunRole::Work;
        };
        *settled = Some(ended);
        *role
    }

    pub fn note_cancelled(&mut self) {
        for message in std::mem::take(&mut self.cancelled) {
            self.note(ActivityKind::FollowUpDropped, format!("not sent, since it was cancelled: {message}"));
        }
    }

    pub fn is_at_rest(&self) -> bool {
        self.open_run().is_none() && self.follow_ups.is_empty()
    }

    pub fn waiting(&self) -> Vec<WaitingFollowUp> {
        let follow_ups = self.follow_ups.iter().filter(|it| it.kind == StartKind::FollowUp);
        follow_ups
            .map(|it| WaitingFollowUp { id: it.run.clone(), message: clip(&it.message, MAX_MESSAGE) })
            .collect()
    }

    /// The run that is live, or whose end has yet to be dealt with. Nothing comes after it in the history.
    pub fn open_run(&self) -> Option<RunId> {
        match self.runs().next_back() {
            Some((id, None)) => Some(id.clone()),
            _ => None,
        }
    }

    /// Takes back the start of `run`, which was never accepted.
    pub fn undo_start(&mut self, run: &RunId, before: BeforeStart) {
        let BeforeStart { history_length, rework_rounds, needs_human, follow_up, deferred } = before;
        if deferred && !self.follow_ups.is_empty() {
            self.follow_ups.remove(0);
        }
        self.history.truncate(history_length);
        self.rework_rounds = rework_rounds;
        self.needs_human = needs_human;
        self.keys.retain(|key| key.started.as_ref() != Some(run));
        if let Some(follow_up) = follow_up {
            self.follow_ups.insert(0, follow_up);
        }
    }

    pub fn note(&mut self, kind: ActivityKind, message: impl AsRef<str>) {
        self.history.push(HistoryEntry::Activity {
            time: Timestamp::now(),
            kind,
            message: clip(message.as_ref(), MAX_MESSAGE),
        });
    }

    /// `live` is its open run.
    pub fn view(&self, live: Option<&Run>, is_running: bool) -> Task {
        let last = self.last_run(&[RunRole::Work, RunRole::Setup, RunRole::Command]);
        let state_of =
            |run: Option<(&RunId, Option<EndedRun>)>| run?.1.map(|it| it.state).or(live.map(|run| run.state));
        let run_state = state_of(last);
        let agent_status = match (live, state_of(self.last_run(&[RunRole::Work, RunRole::Setup]))) {
            (Some(run), _) if run.mode == Mode::Plan => AgentStatus::Planning,
            _ if self.open_run().is_some() => AgentStatus::Executing,
            _ if self.needs_human => AgentStatus::NeedsHuman,
            (_, None | Some(State::Lost)) => AgentStatus::Idle,
            (_, Some(State::Succeeded)) if self.last_run(&[RunRole::Work]).is_none() => AgentStatus::Idle,
            (_, Some(State::Succeeded)) => AgentStatus::Complete,
            _ => AgentStatus::Failed,
        };
        Task {
            id: self.id.clone(),
            name: self.options.name.clone(),
            labels: self.request.labels.clone(),
            agent_status,
            reason: self.reason.clone().filter(|_| self.open_run().is_none()),
            branch_lacks: self.branch_lacks.clone().filter(|_| self.has_checkout),
            auto_commit: self.options.auto_commit,
            setup: self.options.setup.clone(),
            is_running,
            repo: self.repo.clone(),
            base: self.base.clone(),
            base_commit: self.base_commit.clone(),
            branch: self.branch(),
            head: self.head.clone(),
            checkout: self.has_checkout.then(|| self.checkout()),
            user: self.user.name.clone(),
            adapter: self.request.adapter.clone(),
            agent: self.request.agent.clone(),
            command: self.request.command.clone(),
            prompt: self.request.prompt.clone(),
            timeout_minutes: self.timeout_ms.map(|millis| millis.div_ceil(60_000)),
            timeout_ms: self.timeout_ms,
            run_id: last.map(|(id, _)| id.clone()),
            run_state,
            runs: self.runs().map(|(id, _)| id.clone()).collect(),
            rework_rounds: self.rework_rounds,
            follow_ups: self.waiting().len(),
            waiting: self.waiting(),
            spent: self.spent + Spend::of(live.and_then(|run| run.usage)),
            created_at: self.created_at,
            updated_at: self.updated_at,
        }
    }
}
