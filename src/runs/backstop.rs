//! Holds a run to its limits when its keeper does not, as when someone has stopped the keeper.
//!
//! The daemon never ends a run by its own clock alone. When a limit seems to be due, it asks the keeper for a sign of
//! life, and leaves the run to a keeper that gives one. A silent keeper is continued, and is killed only if it stays
//! silent. So a clock that a suspend or a restart has put ahead costs a question, and nothing more.

use std::{
    future::pending,
    io,
    pin::pin,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::{task::JoinHandle, time::timeout};

use super::{RunStore, blocking, control, log_follower::LogFollower};
use crate::{
    ipc::control::Request,
    model::{Enforcement, Outcome, ProcessId, Reason, RunLimits, Signal, Span, Spec, State, Timestamp},
    sys::{process::Process, time::until, tree},
};

/// How long after a deadline the keeper is first asked. By then most runs have ended.
const MARGIN: Duration = Duration::from_secs(2);
/// The pause between two questions.
const INTERVAL: Duration = Duration::from_secs(5);
/// How long a keeper has to answer before it is continued, and how long after that.
const PROMPT: Duration = Duration::from_secs(1);
const ANSWER_TIME: Duration = Duration::from_secs(10);
/// How long a keeper may be silent once the run's processes are gone. It may be removing many files, or syncing.
const ENDING_TIME: Duration = Duration::from_secs(300);

/// What asking a keeper showed.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PingResult {
    Answered,
    Silent {
        agent_lives: bool,
    },
    /// It could not be asked, as when its socket has been removed.
    Unreachable {
        agent_lives: bool,
    },
}

/// Times are on the monotonic clock, like the keeper's, and count from `origin`.
pub struct Backstop {
    origin: Instant,
    /// How long the run had been running at `origin`. `None` until it has started.
    age_at_origin: Option<Duration>,
    last_seq: u64,
    last_growth: Duration,
    next_question: Duration,
    silent_since: Option<Duration>,
    question: Option<JoinHandle<PingResult>>,
}

impl Backstop {
    pub fn new() -> Self {
        Self {
            origin: Instant::now(),
            age_at_origin: None,
            last_seq: 0,
            last_growth: Duration::ZERO,
            next_question: Duration::ZERO,
            silent_since: None,
            question: None,
        }
    }

    /// To be called whenever the log has been read.
    pub fn observe(&mut self, follower: &LogFollower) {
        if let (None, Some(started_at)) = (self.age_at_origin, follower.run.started_at) {
            // Only the log can say how old an adopted run is. From here on, the time of day is not used.
            self.origin = Instant::now();
            self.age_at_origin = Some(Timestamp::now().since(started_at));
        }
        if follower.seq() != self.last_seq {
            self.last_seq = follower.seq();
            self.last_growth = self.origin.elapsed();
        }
    }

    /// Waits until a question is due, and asks it. Safe to cancel.
    pub async fn ask_when_due(
        &mut self,
        store: &Arc<RunStore>,
        spec: &Spec,
        follower: &LogFollower,
    ) -> PingResult {
        if self.question.is_none() {
            let due = self.due(&follower.run.limits, follower.run.state);
            until(due.and_then(|due| self.origin.checked_add(due))).await;
            let store = store.clone();
            let id = spec.id.clone();
            let init = follower.helpers.last().copied();
            let ping = async move { control::ask(&store.files, &id, Request::Ping, None).await.map(drop) };
            self.question = Some(tokio::spawn(question(ping, follower.keeper, init, spec.user.uid)));
        }
        let Some(question) = &mut self.question else { return pending().await };
        let ping_result = question.await.unwrap_or(PingResult::Unreachable { agent_lives: false });
        self.question = None;
        ping_result
    }

    /// Why the keeper must now be killed, if it must. `follower` has been read since the sign came.
    pub fn judge(&mut self, ping_result: PingResult, follower: &LogFollower) -> Option<Outcome> {
        self.judge_at(self.origin.elapsed(), ping_result, &follower.run.limits, follower.run.state)
    }

    fn wall_due(&self, limits: &RunLimits) -> Option<Duration> {
        Some(Duration::from_millis(limits.timeout_ms?).saturating_sub(self.age_at_origin?))
    }

    /// The soonest that the keeper could find the run quiet. Only the keeper knows whether it is.
    fn quiet_due(&self, limits: &RunLimits) -> Option<Duration> {
        let quiet = limits.quiet_timeout_ms?;
        let soonest = limits.busy_timeout_ms.map_or(quiet, |busy| busy.min(quiet));
        Some(self.last_growth + Duration::from_millis(soonest))
    }

    fn due(&self, limits: &RunLimits, state: State) -> Option<Duration> {
        let due = match state {
            // The keeper's lease covers this time.
            State::Queued => return None,
            State::Running if is_metered(limits) => INTERVAL,
            State::Running => self.wall_due(limits).into_iter().chain(self.quiet_due(limits)).min()? + MARGIN,
            _ => self.last_growth + MARGIN,
        };
        Some(due.max(self.next_question))
    }

    fn judge_at(
        &mut self,
        now: Duration,
        ping_result: PingResult,
        limits: &RunLimits,
        state: State,
    ) -> Option<Outcome> {
        self.next_question = now + INTERVAL;
        let (PingResult::Silent { agent_lives } | PingResult::Unreachable { agent_lives }) = ping_result
        else {
            self.silent_since = None;
            return None;
        };
        let is_past = |due: Option<Duration>| {
            due.is_some_and(|due| now >= due + Duration::from_millis(limits.grace_ms) + ANSWER_TIME)
        };
        let is_running = agent_lives && state == State::Running;
        if let Some(limit) = limits.timeout_ms
            && is_running
            && is_past(self.wall_due(limits))
        {
            let message = format!(
                "the run passed its wall limit of {} while its keeper did not respond",
                Span::from(Duration::from_millis(limit))
            );
            return Some(Outcome::imposed(Reason::WallTimeout, message));
        }
        if matches!(ping_result, PingResult::Unreachable { .. }) {
            return None;
        }
        let silent_for = now - *self.silent_since.get_or_insert(now);
        let consequence = if !is_running && silent_for >= ENDING_TIME {
            "did not record how the run ended"
        } else if is_running && is_metered(limits) {
            "no longer held the run to its memory and process limits"
        } else if is_running && is_past(self.quiet_due(limits)) {
            "no longer held the run to its quiet limit"
        } else {
            return None;
        };
        let message = format!("the run's keeper did not respond, and {consequence}");
        Some(Outcome::imposed(Reason::KeeperLost, message))
    }
}

/// Whether the run has a limit that holds only while its keeper keeps looking.
fn is_metered(limits: &RunLimits) -> bool {
    limits.enforced_by == Some(Enforcement::Keeper)
        && (limits.memory_bytes.is_some() || limits.processes.is_some())
}

async fn question(
    ping: impl Future<Output = io::Result<()>>,
    keeper: Option<ProcessId>,
    init: Option<ProcessId>,
    uid: u32,
) -> PingResult {
    let mut ping = pin!(ping);
    let mut answer = timeout(PROMPT, &mut ping).await;
    if !matches!(answer, Ok(Ok(())))
        && let Some(Ok(Some(keeper))) = keeper.map(|id| Process::try_open_owned(id, uid))
    {
        // A keeper that was only stopped can still end its run with grace, and record all of it.
        keeper.signal(Signal::CONT);
    }
    if answer.is_err() {
        answer = timeout(ANSWER_TIME, &mut ping).await;
    }
    let is_silent = match answer {
        Ok(Ok(())) => return PingResult::Answered,
        // With this error, its socket's queue is full.
        Ok(Err(error)) => error.kind() == io::ErrorKind::WouldBlock,
        Err(_) => true,
    };
    let agent_lives = blocking(move || may_have_processes(init, uid)).await;
    if is_silent { PingResult::Silent { agent_lives } } else { PingResult::Unreachable { agent_lives } }
}

/// What cannot be looked at may be alive.
fn may_have_processes(init: Option<ProcessId>, uid: u32) -> bool {
    let Some(id) = init else { return true };
    match Process::try_open_owned(id, uid) {
        Ok(Some(init)) if !init.has_exited() => tree::has_live_below(id.pid).unwrap_or(true),
        Ok(_) => false,
        Err(_) => true,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SILENT: PingResult = PingResult::Silent { agent_lives: true };

    fn limits(wall: Option<u64>, quiet: Option<u64>, memory_bytes: Option<u64>) -> RunLimits {
        RunLimits {
            budget: Default::default(),
            timeout_ms: wall.map(|seconds| seconds * 1000),
            quiet_timeout_ms: quiet.map(|seconds| seconds * 1000),
            busy_timeout_ms: None,
            grace_ms: 20_000,
            memory_bytes,
            processes: None,
            cpu: None,
            output_bytes: None,
            enforced_by: Some(Enforcement::Keeper),
        }
    }

    /// Gives `ping_result` at each question for an hour, and returns the second at which the keeper is killed, and why.
    fn play(age: u64, limits: &RunLimits, ping_result: PingResult) -> Option<(u64, Reason)> {
        let mut backstop = Backstop { age_at_origin: Some(Duration::from_secs(age)), ..Backstop::new() };
        loop {
            let now = backstop.due(limits, State::Running).filter(|due| due.as_secs() < 3600)?;
            if let Some(outcome) = backstop.judge_at(now, ping_result, limits, State::Running) {
                return Some((now.as_secs(), outcome.reason));
            }
        }
    }

    #[test]
    fn only_a_keeper_that_stays_silent_past_a_limit_and_its_grace_is_killed() {
        let wall = limits(Some(100), None, None);
        let quiet = limits(None, Some(100), None);
        let unreachable = PingResult::Unreachable { agent_lives: true };
        let cases = [
            (0, &wall, SILENT, Some((132, Reason::WallTimeout))),
            (0, &wall, unreachable, Some((132, Reason::WallTimeout))),
            // Adopted halfway.
            (50, &wall, SILENT, Some((82, Reason::WallTimeout))),
            // After a suspend, the time of day is far ahead of the keeper's clock.
            (86_400, &wall, PingResult::Answered, None),
            // It is clearing up after a run that has ended.
            (0, &wall, PingResult::Silent { agent_lives: false }, Some((402, Reason::KeeperLost))),
            (0, &quiet, SILENT, Some((132, Reason::KeeperLost))),
            (0, &quiet, PingResult::Answered, None),
            (0, &quiet, unreachable, None),
            (0, &limits(None, None, Some(1)), SILENT, Some((5, Reason::KeeperLost))),
            (0, &limits(None, None, None), SILENT, None),
        ];
        for (age, limits, ping_result, expected) in cases {
            assert_eq!(play(age, limits, ping_result), expected, "{age} {limits:?} {ping_result:?}");
        }
    }

    #[test]
    fn an_extension_that_came_during_the_question_counts() {
        for (wall, is_killed) in [(100, true), (1000, false)] {
            let mut backstop = Backstop { age_at_origin: Some(Duration::ZERO), ..Backstop::new() };
            let limits = limits(Some(wall), None, None);
            let outcome = backstop.judge_at(Duration::from_secs(200), SILENT, &limits, State::Running);
            assert_eq!(outcome.is_some(), is_killed);
        }
    }
}
