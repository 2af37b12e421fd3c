//! Requests that an `ask` rule holds until somebody decides.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{DenialKind, RunId, Timestamp};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Decision {
    /// Allow this one request
    #[serde(alias = "once", alias = "allow")]
    #[value(name = "once")]
    AllowOnce,
    /// Allow the same for the rest of the run
    #[serde(alias = "run", alias = "allow_for_run")]
    #[value(name = "run")]
    AllowRun,
    /// Refuse it
    Deny,
}

/// A [`Decision`], or one of the answers that came after it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Answer {
    /// Allow this one request
    #[serde(alias = "once", alias = "allow")]
    #[value(name = "once")]
    AllowOnce,
    /// Allow the same for the rest of the run
    #[serde(alias = "run", alias = "allow_for_run")]
    #[value(name = "run")]
    AllowRun,
    /// Allow the host for this run and for later runs in its workspace
    #[serde(alias = "always")]
    #[value(name = "always")]
    AllowAlways,
    /// Refuse it
    Deny,
}

impl From<Decision> for Answer {
    fn from(decision: Decision) -> Self {
        match decision {
            Decision::AllowOnce => Self::AllowOnce,
            Decision::AllowRun => Self::AllowRun,
            Decision::Deny => Self::Deny,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ApprovalState {
    Pending,
    AllowedOnce,
    AllowedForRun,
    Denied,
    /// Denied, since nobody was there to ask.
    NoApprover,
    /// Denied, since nobody answered in time.
    TimedOut,
    /// Whoever asked has stopped waiting.
    Withdrawn,
}

impl From<Answer> for ApprovalState {
    fn from(answer: Answer) -> Self {
        match answer {
            Answer::AllowOnce => Self::AllowedOnce,
            Answer::AllowRun | Answer::AllowAlways => Self::AllowedForRun,
            Answer::Deny => Self::Denied,
        }
    }
}

impl From<Decision> for ApprovalState {
    fn from(decision: Decision) -> Self {
        Answer::from(decision).into()
    }
}

impl std::fmt::Display for ApprovalState {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// A run's log has each twice: when it is asked, and when it is settled.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Approval {
    /// The run's id, a hyphen and a number.
    pub id: String,
    pub run_id: RunId,
    pub state: ApprovalState,
    pub kind: DenialKind,
    pub target: String,
    pub command: Vec<String>,
    pub rule: String,
    pub expires_at: Timestamp,
    pub decided_by: Option<String>,
    /// The person who answered, as the caller in `decidedBy` named them.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<String>,
}

/// `GET /api/approvals`: those that are pending.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct ApprovalList {
    pub approvals: Vec<Approval>,
}

/// An [`ApprovalAnswer`] that has only its decision.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct DecisionRequest {
    pub decision: Decision,
}

/// The body of `POST /api/approvals/ID`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[non_exhaustive]
pub struct ApprovalAnswer {
    pub decision: Answer,
    /// For an agent server: the person who answered. pinfold records the name, and cannot check it.
    #[serde(default, alias = "by", skip_serializing_if = "Option::is_none")]
    pub on_behalf_of: Option<String>,
}

impl<T: Into<Answer>> From<T> for ApprovalAnswer {
    fn from(decision: T) -> Self {
        Self { decision: decision.into(), on_behalf_of: None }
    }
}
