//! The daemon's runs: accepting, queueing, launching, following and recovering them.
//!
//! A new run passes through these parts, in this order:
//!
//! 1. [`Admission`] has [`SpecBuilder`] turn the request into a spec, checks the caller's limits, and stores the run.
//! 2. [`Scheduler`] queues the run, and gives it a slot.
//! 3. The run's driver waits for that slot, has [`Launcher`] start a keeper, and follows the run's log.
//! 4. [`RunRecorder`] writes the run's start and end to the index.
//!
//! A restart loses nothing, because the daemon can read all that it holds in memory from the specs and logs again.

mod admission;
mod agents;
mod approvals;
mod assign;
mod awake;
mod backstop;
mod blocking;
mod bookmarks;
mod budgets;
mod caller;
pub mod canary;
mod cgroups;
mod checkpoints;
mod cloning;
mod control;
mod driver;
mod error;
mod execs;
mod feed;
mod followers;
mod grants;
mod held;
pub mod holder;
mod inspect;
mod internal;
mod keeper_pool;
mod launcher;
mod live;
mod log_follower;
mod metrics;
mod own_setup;
mod parts;
mod passthrough;
mod permits;
mod placement;
mod postmortem;
mod probe;
mod queue;
mod reader;
mod recorder;
mod recover;
mod remains;
mod revision;
mod scheduler;
mod sources;
mod spec_builder;
mod storage;
pub mod tenants;
mod token_bucket;
mod transfers;
mod user;

pub use self::{
    admission::{Accepted, Admission},
    approvals::Approvals,
    awake::keep_awake,
    blocking::blocking,
    caller::Caller,
    cgroups::Cgroups,
    checkpoints::Checkpoints,
    control::RunControl,
    driver::SWEEP,
    error::RunError,
    execs::{ExecFeed, Execs},
    feed::EventFeed,
    grants::LiveGrants,
    internal::{InternalRuns, Report},
    launcher::{ChosenBackend, Launcher},
    log_follower::{DAMAGED, LogFollower},
    parts::{Runs, RunsConfig},
    permits::CallerPermits,
    placement::Placement,
    reader::RunReader,
    recorder::RunRecorder,
    scheduler::{Intake, Scheduler},
    spec_builder::SpecBuilder,
    storage::RunStore,
    token_bucket::TokenBucket,
    transfers::Transfer,
};
pub use cloning::{clone_source, update_clone};
