//! The keeper: one process for each run, which owns its streams, deadlines, proxy and log. It needs nothing
//! from the daemon once it has the run, and so outlives it.

mod agent_session;
mod approvals;
mod budget;
mod checkpoints;
mod clients;
mod complaints;
mod control;
mod copies;
mod deadlines;
mod denials;
mod environment;
mod error_lines;
mod execs;
mod file_denials;
mod gateway;
mod git;
mod home;
mod inspect;
mod interactive;
mod jobs;
mod jvm;
mod lifecycle;
mod live_network;
mod live_paths;
mod live_sandbox;
mod logger;
mod login;
mod macos;
mod meter;
mod ports;
mod prompts;
mod providers;
mod removal;
mod sandbox_process;
mod secrets;
mod start;
mod stderr;
mod streams;
mod supervisor;
mod tamper;
mod trust;

use std::{fs::File, io};

use tokio::task::LocalSet;

use self::{logger::RunLogger, sandbox_process::SandboxProcess, start::EarlyWork, stderr::Stderr};
use crate::{
    ipc::{
        channel::Channel,
        init,
        launch::{Chore, Inspect, KeeperConfig, Launch, PROCESS_NAME},
        log::Writer,
    },
    sandbox::CertificateListings,
    sys::{privilege, spawn, tree},
    workspace::{checkpoint, held},
};

/// An error here comes before the run was claimed, or means that its log cannot be written. Either way the
/// daemon finds the lock free, and finalizes the run.
#[inline(never)]
pub fn main() -> io::Result<()> {
    // A signal to the daemon's terminal or process group is not for its runs.
    nix::unistd::setsid()?;
    tree::set_name(PROCESS_NAME)?;
    tree::adopt_orphans()?;
    let daemon = Channel::from_stdin()?;
    let (config, _) = daemon.receive::<KeeperConfig>()?;
    privilege::become_user(&config.user)?;
    // After the change of user, which resets it, and before any secret is in memory.
    privilege::set_non_dumpable()?;
    match &config.chore {
        Some(Chore::Clear(lost)) => return environment::clear_temp_dir(lost),
        Some(Chore::Held(job)) => return daemon.send(&held::review(job), &[]),
        Some(Chore::Checkpoint(job)) => return daemon.send(&checkpoint::perform(job), &[]),
        Some(Chore::Remove { homes, workspaces }) => {
            return daemon.send(&removal::remove(homes, workspaces.as_deref()), &[]);
        }
        Some(Chore::RemoveWorkspace { root, workspace }) => {
            let removed = removal::remove_workspace(root, workspace);
            return daemon
                .send(&removed.map_err(|error| format!("cannot remove {workspace:?}: {error}")), &[]);
        }
        None => {}
    }
    // If this fails, the run tries again, and has a log in which to say why.
    let sandbox_process = match &config.init {
        Some(setup) => {
            SandboxProcess::spawn(&mut spawn::own_role(init::ROLE)).inspect(|init| init.send(setup, &[])).ok()
        }
        None => None,
    };
    let title = tree::LastArgument::find();
    let runtime =
        tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(16).build()?;
    // Starts the thread that will sync.
    runtime.spawn_blocking(|| {});
    let certificates =
        if daemon.has_message() { Default::default() } else { CertificateListings::of_system() };
    let (mut launch, attached) = match daemon.receive::<Launch>() {
        Ok(received) => received,
        Err(error) => {
            tree::end_own();
            return Err(error);
        }
    };
    title.set(launch.spec.id.as_str());
    providers::complete(&mut launch);
    if let Some(Inspect { path }) = &launch.inspect {
        return daemon
            .send(&inspect::inspect(&launch, path.as_deref()).map_err(|error| error.to_string()), &[]);
    }
    let mut fds = attached.fds.into_iter();
    let (Some(log), Some(control), Some(stderr)) = (fds.next(), fds.next(), fds.next()) else {
        return Err(io::Error::other("the daemon sent no log"));
    };
    let stderr = Stderr::redirect_to(stderr)?;
    let synced = runtime.spawn_blocking(|| {
        for fd in fds {
            File::from(fd).sync_all()?;
        }
        Ok(())
    });

    let logger = RunLogger::new(Writer::resume(log.into())?, launch.spec.rules.limits.output);
    logger.add_watcher(daemon.0)?;
    let tasks = LocalSet::new();
    let early = EarlyWork { sandbox_process, certificates, synced };
    // Each move of this large future would leave pages of the stack in use for as long as the run lasts.
    let keeping = Box::pin(lifecycle::keep(launch, logger, control.into(), stderr, early));
    let result = tasks.block_on(&runtime, keeping);
    // A name look-up may still be waiting for an answer that nobody needs.
    drop(tasks);
    runtime.shutdown_background();
    result
}
