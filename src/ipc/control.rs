//! What a daemon asks of a keeper: one request and one reply on each connection to the run's control socket.
//!
//! The keeper may be older or newer than the daemon. So requests are only ever added, and a keeper answers
//! [`Reply::Unsupported`] to one that it does not know.

use serde::{Deserialize, Serialize};

use super::{files::FileJob, log::Position};
use crate::model::{
    ApprovalState, Budget, DailyBudgets, ExtendRequest, Idempotency, Outcome, ProcessId, Signal, Spend,
    TerminalSize,
};

pub const VERSION: u32 = 1;

/// The most bytes that follow one [`Request::Stdin`].
pub const MAX_STDIN: usize = crate::model::MAX_REQUEST_BYTES;

#[derive(Debug, Serialize, Deserialize)]
pub struct Envelope {
    pub version: u32,
    pub request: Request,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Request {
    /// No reply. The keeper writes a byte whenever the log grows, and the connection closes when it exits.
    Watch,
    /// Any reply shows that the keeper is running, even an older keeper's `Unsupported`.
    Ping,
    Stop(Outcome),
    Signal(Signal),
    Extend(ExtendRequest),
    Resize(TerminalSize),
    Decide {
        id: String,
        state: ApprovalState,
        by: Option<String>,
        #[serde(default)]
        on_behalf_of: Option<String>,
    },
    /// A second message has the bytes. `offset` is how many were sent before, so that a repeat is harmless.
    Stdin {
        offset: Option<u64>,
        close: bool,
    },
    /// Adds `more` to the run's budget, unless that would pass `most`.
    ExtendBudget {
        more: Spend,
        most: Budget,
    },
    Daily(DailyBudgets),
    /// A second message has the [`ExecRequest`](crate::model::ExecRequest).
    Exec {
        by: String,
        idempotency: Option<Idempotency>,
        /// The process whose end is the command's end.
        attached_to: Option<ProcessId>,
    },
    FindExec(u32),
    SignalExec(u32, Signal),
    ResizeExec(u32, TerminalSize),
    /// As `Stdin`.
    ExecStdin {
        id: u32,
        offset: Option<u64>,
        close: bool,
    },
    /// After `Done`, the connection is a helper's inside the run, and carries what [`files`](super::files) describes.
    Transfer {
        job: FileJob,
        by: String,
    },
    /// A second message has the [`Grants`](crate::model::Grants).
    Grant {
        by: String,
        /// Whether the caller is held to the admin's policies.
        is_held: bool,
    },
    /// A second message has the [`Revision`](crate::model::Revision).
    Revise,
    Interrupt {
        by: String,
    },
}

/// Where a command is in the run's log.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExecPlace {
    pub id: u32,
    /// Just before its first event.
    pub start: Position,
    /// Of its last event, once it has ended.
    pub end_seq: Option<u64>,
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Reply {
    Done,
    /// The run is already on its way out.
    Ending,
    /// The approval is no longer pending.
    Settled,
    StdinClosed,
    /// Bytes are missing: the keeper has had only this many.
    StdinGap(u64),
    /// It would pass this limit of the admin's.
    Beyond(String),
    Exec(ExecPlace),
    NoExec,
    /// The command is no longer running.
    ExecEnded,
    /// The key came with another request, which started this command.
    KeyReused(u32),
    /// It is in the log, as the event with this `seq` or before.
    Recorded(u64),
    /// The run has all the commands and transfers that it can have.
    Busy(String),
    /// Why this run cannot do it.
    Cannot(String),
    Unsupported,
}
