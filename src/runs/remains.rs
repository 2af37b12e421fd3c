//! Ends what a dead keeper left of its run, and says whether that was surely all.

use std::{
    fs, io,
    sync::Arc,
    time::{Duration, Instant},
};

use tokio::time::{sleep, timeout};

use super::{Launcher, blocking, held, keeper_pool::IdleKeeper, log_follower::LogFollower};
use crate::{
    ipc::launch::{Chore, KeeperConfig, one_line, temp_dir},
    model::{Concern, EventKind, ProcessId, Signal, Spec},
    sandbox::backend::{UNCONFINED, has_pid_namespace},
    sys::{host, mark, process::Process, tree},
};

/// How long a dead keeper's bwrap and init each have to leave by themselves.
const LEAVE_TIME: Duration = Duration::from_secs(2);
/// How long processes have to die of SIGKILL. One that waits on a dead file system may never.
const KILL_TIME: Duration = Duration::from_secs(60);
/// How many times in a row a search for processes may fail.
const MAX_FAILURES: u32 = 20;
const PAUSE: Duration = Duration::from_millis(10);
/// How long the run's end waits for its temporary directory to go. The removal goes on after that.
const REMOVAL_TIME: Duration = Duration::from_secs(5);

/// Returns once all that can be found of the run is gone. The error says why some of it may live on.
pub async fn kill(launcher: &Launcher, spec: &Spec, follower: &LogFollower) -> Result<(), String> {
    let uid = spec.user.uid;
    let mut below_helpers = Ok(());
    for id in follower.helpers.iter().rev() {
        below_helpers = below_helpers.and(kill_helper(*id, uid).await);
    }
    if let Some(cgroups) = &launcher.cgroups {
        cgroups.empty(&spec.id).await;
    }
    // A run that was accepted under one backend may have started under another.
    let backend = follower.run.sandbox.backend.as_str();
    let Some(init) = follower.marked else {
        if has_pid_namespace(backend) && !follower.helpers.is_empty() {
            // The kernel empties a pid namespace before its init is seen to exit.
            return below_helpers.map_err(|error| error.to_string());
        }
        if !host::KEEPS_ORPHANS {
            return Err("this system does not keep track of orphans".into());
        }
        return Err("they have no mark by which to find them without the run's init".into());
    };
    let swept = until_none_is_left(move || mark::kill_marked(init, uid)).await;
    mark::check_all_are_listed().and(swept).map_err(|error| error.to_string())?;
    if backend == UNCONFINED.name() {
        return Err("with the sandbox off, a process can remove the mark that pinfold uses to find it".into());
    }
    Ok(())
}

async fn kill_helper(id: ProcessId, uid: u32) -> io::Result<()> {
    let Some(helper) = Process::try_open_owned(id, uid)? else { return Ok(()) };
    let helper = Arc::new(helper);
    // A bwrap that is killed just after its fork strands its child for ever, so it is first let go.
    let _ = timeout(LEAVE_TIME, helper.exited()).await;
    // Outside a pid namespace, what is below init would get away if init went first.
    let parent = helper.clone();
    let emptied =
        until_none_is_left(move || if parent.has_exited() { Ok(false) } else { tree::kill_below(id.pid) })
            .await;
    helper.signal(Signal::KILL);
    timeout(KILL_TIME, helper.exited()).await.map_err(|_| undying())??;
    emptied
}

/// `kill` blocks, and returns whether it found any process alive.
async fn until_none_is_left(kill: impl Fn() -> io::Result<bool> + Clone + Send + 'static) -> io::Result<()> {
    let began = Instant::now();
    let mut failures = 0;
    loop {
        match blocking(kill.clone()).await {
            Ok(false) => return Ok(()),
            Ok(true) if began.elapsed() > KILL_TIME => return Err(undying()),
            Ok(true) => failures = 0,
            Err(error) if failures == MAX_FAILURES => return Err(error),
            Err(_) => failures += 1,
        }
        sleep(PAUSE.max(began.elapsed() / 10)).await;
    }
}

fn undying() -> io::Error {
    io::Error::other(format!("some did not die within {} seconds of SIGKILL", KILL_TIME.as_secs()))
}

/// Has a keeper remove the run's temporary directory, as the run's user. The error is a sentence for the record.
pub async fn remove_temp_dir(spec: &Spec) -> Result<(), String> {
    let path = temp_dir(&spec.id);
    let found = blocking({
        let path = path.clone();
        move || fs::symlink_metadata(path)
    })
    .await;
    if found.is_err_and(|error| error.kind() == io::ErrorKind::NotFound) {
        return Ok(());
    }
    let left = |why: String| format!("the run's temporary directory {} is left: {why}", path.display());
    let config =
        KeeperConfig { user: spec.user.clone(), init: None, chore: Some(Chore::Clear(spec.id.clone())) };
    let remover =
        blocking(move || IdleKeeper::start(&config)).await.map_err(|error| left(error.to_string()))?;
    match timeout(REMOVAL_TIME, remover.process.wait_with_output()).await {
        Ok(Ok(output)) if !output.status.success() => Err(left(one_line(&output.stderr))),
        Ok(Err(error)) => Err(left(error.to_string())),
        Ok(Ok(_)) | Err(_) => Ok(()),
    }
}

/// Has a keeper collect the private copies that a dead keeper left. Returns the events for the run's record.
pub async fn hold_changes(launcher: &Arc<Launcher>, spec: &Spec, follower: &LogFollower) -> Vec<EventKind> {
    const MAX_EVENTS: usize = 200;
    if !has_pid_namespace(&follower.run.sandbox.backend) || !follower.is_claimed() {
        return Vec::new();
    }
    let (launcher, owned_spec) = (launcher.clone(), spec.clone());
    let warning = |message| EventKind::concern(Concern::Held, message);
    match blocking(move || held::ask_keeper(&launcher, &owned_spec, None)).await {
        Ok(found) => {
            let own = found.changes.into_iter().filter(|change| change.run_id == spec.id).take(MAX_EVENTS);
            let events = own.map(|change| EventKind::Held { path: change.path, kind: change.kind });
            events.chain(found.warnings.into_iter().map(warning)).collect()
        }
        Err(error) => vec![warning(format!(
            "the run's changes to protected files are not known: {error}; `pinfold apply {}` looks again",
            spec.id
        ))],
    }
}
