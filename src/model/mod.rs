//! Plain data: requests, runs, events, policies and plans. Nothing here touches the host.
//!
//! What the API speaks is public. The daemon's own types are exported to the crate alone.

mod adapter;
mod agent_spec;
mod approval;
mod budget;
pub(crate) mod certificates;
mod checkpoint;
mod command_line;
mod credential;
mod document;
mod event;
mod exec;
mod glob;
mod grant;
mod held;
mod host;
mod id;
mod inherited;
mod inspection;
mod outcome;
mod plan;
mod policy;
mod protection;
mod provider;
mod request;
mod run;
mod schema;
mod search;
mod secret_name;
mod service;
mod signal;
mod spec;
mod subscription;
mod task;
mod tenant;
mod text;
mod time;
mod trace;
mod units;
mod upstream;
mod why;

pub use adapter::{
    AdapterInfo, AdapterList, AdapterState, AgentInfo, AgentList, Capability, McpServer, McpTransport,
    ProbeRequest, Stream, Usage, UsageDay, UsageReport,
};
pub(crate) use agent_spec::{AgentSpec, Cli, PromptLog, Purpose, Resume};
pub use approval::{
    Answer, Approval, ApprovalAnswer, ApprovalList, ApprovalState, Decision, DecisionRequest,
};
pub use budget::{Budget, DailyBudget, Dollars, Extension, Spend};
pub(crate) use budget::{DailyBudgets, DailySpend, Day, Price};
pub(crate) use checkpoint::CheckpointNeed;
pub use checkpoint::{
    ChangeCounts, ChangeList, Checkpoint, CheckpointStage, PathChange, RunCheckpoints, SkippedPath,
    UndoRequest, Undone,
};
pub use command_line::{CliFlags, CommandLineInfo};
pub(crate) use credential::{Credential, Scope, compile_glob, normal_spelling};
pub use credential::{CredentialPolicy, PatternError, RefPattern, RequestPattern};
pub use document::{
    CheckpointPolicy, EnvPolicy, FilePolicy, GitPolicy, LimitPolicy, NetworkMode, NetworkPolicy, Policy,
    SandboxPolicy,
};
pub use event::{
    Chunk, Concern, Cursor, Denial, DenialKind, Event, EventKind, EventPage, Lifecycle, LifecyclePage,
    ProxiedRequest, Stage,
};
pub(crate) use exec::{ARCHIVE_TYPE, MODE_HEADER, SKIPPED_HEADER};
pub use exec::{Exec, ExecEnd, ExecPage, ExecRequest, ExecStart, Idempotency, Uploaded};
pub(crate) use glob::Glob;
pub use grant::{FileGrants, Grants, NetworkGrants, PortMapping, PublishedPort, SavedHosts};
pub(crate) use grant::{RevisedPolicies, RevisedSecret, Revision};
pub use held::{ApplyRequest, ChangeKind, HeldChange, HeldChanges};
pub use host::{Host, HostError, HostPattern, Target};
pub use id::{InvalidRunId, RunId};
pub(crate) use inherited::Inherited;
#[cfg(target_os = "linux")]
pub(crate) use inherited::Scheduler;
pub use inspection::{Inspection, Setting, Verdict};
pub use outcome::{Exit, Outcome, Reason, State};
pub(crate) use plan::{
    COPIES_INSIDE, CopyForm, CopyMount, GIT_IGNORE, GIT_STAT_CONFIG, Grant, Link, Plan, SHARED_COPIES,
};
pub(crate) use policy::{Access, CheckpointRules, Limits, NetworkRules, Origin, PathRule, Rule, Rules};
pub use protection::{Protection, SandboxReport};
pub(crate) use provider::{CloudName, Provider, ProviderInputs, SignInFile};
pub use request::{
    Env, ExtendRequest, LogLevel, LogLevelRequest, Mode, Pipes, PolicyRef, RunFilter, RunRequest,
    SettingsSource, SignalRequest, TerminalSize, UsedPolicy,
};
pub use run::{DenialCount, Enforcement, HostTraffic, Resources, Run, RunLimits, RunPage};
pub(crate) use schema::policy_schema;
pub use search::{Found, Progress, SearchResults};
pub(crate) use secret_name::is_secret_name;
pub use service::{
    API_VERSION, Collected, ErrorBody, Health, HostInfo, HostLimits, RunCounts, SandboxState, SandboxStatus,
};
pub(crate) use service::{MAX_REQUEST_BYTES, ON_DEMAND_HEADER};
pub use signal::{Signal, UnknownSignal};
pub(crate) use spec::{
    Account, Backend, Bwrap, GitInputs, OwnPolicies, ProcessId, SPEC_VERSION, SensitiveInputs, Spec,
    is_relative,
};
pub(crate) use subscription::{Subscription, UsersLogin};
pub use task::{
    ActivityKind, AgentStatus, Cleanup, Diff, FileChange, FileStatus, FollowUpList, RunAdditions, Task,
    TaskEvent, TaskEventPage, TaskId, TaskList, TaskOptions, TaskRequest, TaskSetup, WaitingFollowUp,
};
pub(crate) use tenant::{
    REMOTE_HEADER, TENANT_HEADER, TENANT_IDS, TENANT_PREFIX, TENANT_ROUTES, Tenancy, check_tenant_name,
};
pub use tenant::{Tenant, TenantList, TenantRemoval, WorkspaceSource};
pub(crate) use text::{
    clip, fits_stars, hex_digest, is_routine_log, nearest, printable, shell_words, string_serde,
};
pub use time::Timestamp;
pub(crate) use trace::Trace;
pub use units::{Limit, Quantity, Size, Span, UnitError};
pub(crate) use upstream::Upstream;
pub use why::{FaultClass, PolicyLine, ProcessState, Why};
