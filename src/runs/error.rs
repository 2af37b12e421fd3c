//! Why the daemon will not do what a caller asked with a run.

use crate::{
    adapter::{CatalogueError, InvocationError},
    ipc::checkpoint::CheckpointRefusal,
    ipc::files::FileFailure,
    model::{RunId, Size},
    policy::{LayerError, credential::CredentialError, env::EnvError},
    store::StoreError,
};

#[derive(Debug, thiserror::Error)]
pub enum RunError {
    #[error("{0}")]
    Invalid(String),
    #[error(transparent)]
    Policy(#[from] LayerError),
    #[error(transparent)]
    Env(#[from] EnvError),
    #[error(transparent)]
    Catalogue(#[from] CatalogueError),
    #[error(transparent)]
    Invocation(#[from] InvocationError),
    #[error("run {0} is still using this agent session; wait for that run, or stop it")]
    SessionBusy(RunId),
    #[error(transparent)]
    Credential(#[from] CredentialError),
    #[error("there is no approval {0:?} of yours; `pinfold approve --list` shows the pending approvals")]
    NoApproval(String),
    #[error("that approval has already been answered, or has run out of time")]
    Settled,
    #[error(
        "the policy denies {0}, which cannot be enforced with the sandbox off; turn it on, or remove the rule"
    )]
    Unenforceable(String),
    #[error("{0}")]
    Forbidden(String),
    #[error("{0}")]
    TenantUnfit(String),
    #[error("there is no tenant {0:?} of yours; `pinfold tenant list` shows them")]
    NoTenant(String),
    #[error("{0}")]
    CloneFailed(String),
    #[error("there is no run {0:?}; `pinfold ps -a` lists yours")]
    NotFound(String),
    #[error(transparent)]
    NoAdapter(CatalogueError),
    #[error("{prefix:?} starts more than one run's id ({candidates}); give more of it")]
    Ambiguous { prefix: String, candidates: String },
    #[error("this Idempotency-Key made run {0} from another request; use a new key for a new request")]
    KeyReused(RunId),
    #[error("run {0} has already ended, or is ending")]
    Ended(RunId),
    #[error("run {0} is still queued; wait until it has started")]
    NotStarted(RunId),
    #[error(
        "the stdin of run {0} is closed; a run or a command takes input only if it was made with openStdin, and until that is closed"
    )]
    StdinClosed(RunId),
    #[error("run {0} has no terminal; start a run with --tty (`tty` in the API) to give it a terminal")]
    NoTerminal(RunId),
    #[error("the offset is past the {0} bytes that the run has received; send the missing bytes first")]
    StdinGap(u64),
    #[error("run {0} was started by a version of pinfold that cannot do this")]
    OldKeeper(RunId),
    #[error("the keeper of run {0} does not answer; stop the run if this lasts")]
    Unresponsive(RunId),
    #[error("the run has no such command; its events list those that it has had")]
    NoExec,
    #[error("the command has already ended")]
    ExecEnded,
    #[error("this Idempotency-Key started command {0} from another request; use a new key for a new request")]
    ExecKeyReused(u32),
    #[error("{0}")]
    RunBusy(String),
    #[error("{0}")]
    Impossible(String),
    #[error(transparent)]
    File(#[from] FileFailure),
    #[error("run {0} is still live; stop it, or wait for it to end")]
    StillLive(RunId),
    #[error(transparent)]
    Checkpoint(#[from] CheckpointRefusal),
    #[error("{0}")]
    HeldConflict(String),
    #[error("{0}")]
    HeldFailed(String),
    #[error("you already have {0} runs waiting, which is the limit; try again when some have started")]
    QueueFull(usize),
    #[error("{0} adapters are already being checked, which is the limit; try again when some have answered")]
    ManyProbes(usize),
    #[error("your waiting runs hold over {0} of stdin and variables; try again when some have started")]
    QueueHeavy(Size),
    #[error("you are starting more than {0} runs a second; slow down")]
    TooFast(u32),
    #[error("{0}")]
    NoSandbox(String),
    #[error("the daemon is draining, and takes no new runs; `pinfold drain --cancel` undoes that")]
    Draining,
    #[error("the daemon is shutting down")]
    ShuttingDown,
    #[error("only {} is free for run logs, and new runs need {}; free some space, as with `pinfold gc`", free.rounded(), floor.rounded())]
    LowDisk { free: Size, floor: Size },
    #[error("the logs of your live runs fill your quota of {0}; stop some, or wait for them to end")]
    OverQuota(Size),
    #[error(
        "the runs that min_retention keeps fill your quota of {0}; wait until some are older, or ask an admin"
    )]
    QuotaRetained(Size),
    #[error("{0}")]
    OverBudget(String),
    #[error(transparent)]
    Store(#[from] StoreError),
    #[error("the daemon failed: {0}")]
    Io(#[from] std::io::Error),
}

impl RunError {
    /// Whether the name that the caller gave starts the names of several agents.
    pub fn is_ambiguous_agent(&self) -> bool {
        matches!(self, Self::Catalogue(CatalogueError::Ambiguous { .. }))
    }
}
