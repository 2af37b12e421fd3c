//! How a run ends. Its state and the command line's exit code both derive from one [`Outcome`].

use std::{fmt, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize, de::IntoDeserializer};

use super::Signal;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum State {
    Queued,
    Running,
    Succeeded,
    Failed,
    TimedOut,
    Stopped,
    Lost,
}

impl State {
    pub fn is_final(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }
}

impl FromStr for State {
    type Err = serde::de::value::Error;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        Self::deserialize(text.into_deserializer())
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Reason {
    Exited,
    Signaled,
    SpawnError,
    AgentError,
    NoResult,
    Loop,
    MemoryLimit,
    ProcessLimit,
    OutputLimit,
    DiskFull,
    SandboxBreach,
    QuietTimeout,
    WallTimeout,
    StoppedByUser,
    ClientGone,
    Shutdown,
    KeeperLost,
    HostRestart,
    /// It reached a limit on tokens or cost, or could not be held to one.
    Budget,
}

impl fmt::Display for Reason {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

/// The wait status of a run's main process.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Exit {
    Code(u8),
    Signal(Signal),
}

/// Why a run ended, kept apart from how its main process went.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Outcome {
    pub reason: Reason,
    pub exit_code: Option<u8>,
    pub signal: Option<Signal>,
    pub stopped_by: Option<String>,
    /// A sentence for people, when pinfold ended or refused the run.
    pub message: Option<String>,
    /// The agent declared a success and did not exit, so pinfold ended it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub lingered: bool,
}

impl Outcome {
    /// What the command line exits with when pinfold itself refused or failed.
    pub const REFUSED: u8 = 125;
    pub(crate) const TIMED_OUT: u8 = 124;

    /// The main process ended by itself.
    pub(crate) fn natural(exit: Exit) -> Self {
        let reason = if matches!(exit, Exit::Code(_)) { Reason::Exited } else { Reason::Signaled };
        Self { message: None, ..Self::imposed(reason, "") }.with_exit(exit)
    }

    /// pinfold ended the run, or could not start it.
    pub(crate) fn imposed(reason: Reason, message: impl fmt::Display) -> Self {
        let message = Some(message.to_string());
        Self { reason, exit_code: None, signal: None, stopped_by: None, message, lingered: false }
    }

    pub(crate) fn lingered(message: String) -> Self {
        Self { lingered: true, ..Self::imposed(Reason::Exited, message) }
    }

    pub(crate) fn stopped_by(user: &str) -> Self {
        Self {
            stopped_by: Some(user.into()),
            ..Self::imposed(Reason::StoppedByUser, format!("stopped by {user}"))
        }
    }

    pub(crate) fn client_gone() -> Self {
        Self::imposed(Reason::ClientGone, "the process that started the run has gone")
    }

    pub(crate) fn shutdown() -> Self {
        Self::imposed(Reason::Shutdown, "pinfold was shut down")
    }

    pub(crate) fn with_exit(self, exit: Exit) -> Self {
        match exit {
            Exit::Code(code) => Self { exit_code: Some(code), ..self },
            Exit::Signal(signal) => Self { signal: Some(signal), ..self },
        }
    }

    pub fn state(&self) -> State {
        use Reason::*;
        match self.reason {
            Exited if self.exit_code == Some(0) || self.lingered => State::Succeeded,
            AgentError | NoResult | Loop | Budget => State::Failed,
            Exited | Signaled | SpawnError | MemoryLimit | ProcessLimit | OutputLimit | DiskFull
            | SandboxBreach => State::Failed,
            QuietTimeout | WallTimeout => State::TimedOut,
            StoppedByUser | ClientGone | Shutdown => State::Stopped,
            KeeperLost | HostRestart => State::Lost,
        }
    }

    /// What `pinfold run` and `pinfold wait` exit with. Zero for a success, and for nothing else.
    pub fn process_exit_code(&self) -> u8 {
        let own = self.signal.map(Signal::exit_code).or(self.exit_code).filter(|code| *code != 0);
        match self.state() {
            State::Succeeded => 0,
            State::TimedOut => Self::TIMED_OUT,
            State::Stopped => own.unwrap_or(Signal::TERM.exit_code()),
            _ if matches!(self.reason, Reason::AgentError | Reason::NoResult | Reason::Loop) => {
                own.unwrap_or(1)
            }
            _ => own.unwrap_or(Self::REFUSED),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_success_exits_with_zero() {
        let imposed = |reason| Outcome::imposed(reason, "");
        let cases = [
            (Outcome::natural(Exit::Code(0)), State::Succeeded, 0),
            (Outcome::natural(Exit::Code(143)), State::Failed, 143),
            (Outcome::natural(Exit::Signal(Signal::KILL)), State::Failed, 137),
            (imposed(Reason::WallTimeout).with_exit(Exit::Code(0)), State::TimedOut, 124),
            (Outcome::stopped_by("ann").with_exit(Exit::Code(0)), State::Stopped, 143),
            (Outcome::stopped_by("ann").with_exit(Exit::Code(3)), State::Stopped, 3),
            (imposed(Reason::OutputLimit).with_exit(Exit::Code(0)), State::Failed, 125),
            (imposed(Reason::SpawnError).with_exit(Exit::Code(127)), State::Failed, 127),
            (imposed(Reason::SpawnError), State::Failed, 125),
            (imposed(Reason::NoResult).with_exit(Exit::Code(0)), State::Failed, 1),
            (Outcome::lingered("".into()).with_exit(Exit::Signal(Signal::TERM)), State::Succeeded, 0),
            (imposed(Reason::KeeperLost), State::Lost, 125),
        ];
        for (outcome, state, code) in cases {
            assert_eq!((outcome.state(), outcome.process_exit_code()), (state, code), "{outcome:?}");
        }
    }
}
