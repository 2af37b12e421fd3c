//! Ends the internal runs that a dead daemon has left at work, and removes their logs.

use std::{
    collections::BTreeSet,
    io,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, Instant},
};

use futures_util::future::try_join_all;
use tokio::time::{sleep, timeout};

use crate::{
    ipc::{
        control::Request,
        log::{LogEntry, Position, RecoveryRecord},
    },
    model::{Outcome, ProcessId, RunId, Signal},
    runs::{blocking, control},
    store::RunFiles,
    sys::process::Process,
};

/// How long a keeper has to stop its run, and then its sandbox to go.
const PATIENCE: Duration = Duration::from_secs(5);
/// The processes are noted before any output.
const MAX_ENTRIES: usize = 256;

pub async fn end_all(directory: PathBuf) -> io::Result<()> {
    let Some((files, ids)) = blocking(move || list(&directory)).await? else { return Ok(()) };
    try_join_all(ids.into_iter().map(|id| end(files.clone(), id))).await?;
    Ok(())
}

/// `None` if no internal run was ever started. Blocks.
fn list(directory: &Path) -> io::Result<Option<(Arc<RunFiles>, BTreeSet<RunId>)>> {
    if !directory.try_exists()? {
        return Ok(None);
    }
    let files = RunFiles::open(directory).map_err(io::Error::other)?;
    let ids = files.ids().map_err(io::Error::other)?;
    Ok(Some((Arc::new(files), ids)))
}

async fn end(files: Arc<RunFiles>, id: RunId) -> io::Result<()> {
    if files.is_locked(&id) {
        // Asked first, so that git can take its locks away.
        let began = Instant::now();
        let _ = timeout(PATIENCE, control::ask(&files, &id, Request::Stop(Outcome::shutdown()), None)).await;
        while files.is_locked(&id) && began.elapsed() < PATIENCE {
            sleep(Duration::from_millis(10)).await;
        }
    }
    let (keeper, helpers) = blocking({
        let files = files.clone();
        let id = id.clone();
        move || noted_processes(&files, &id)
    })
    .await;
    if files.is_locked(&id)
        && let Some(keeper) = keeper.and_then(Process::open)
    {
        keeper.signal(Signal::KILL);
    }
    // A sandbox ends itself once its keeper is gone.
    for process in keeper.into_iter().chain(helpers) {
        if timeout(PATIENCE, Process::gone(Some(process))).await.is_err() {
            let pid = process.pid;
            return Err(io::Error::other(format!(
                "process {pid} is left from a step that the last daemon began, and does not end; kill it, and try again"
            )));
        }
    }
    blocking(move || files.remove(&id)).await.map_err(io::Error::other)
}

/// The keeper, as the daemon itself noted it first, and the processes of the sandbox.
fn noted_processes(files: &RunFiles, id: &RunId) -> (Option<ProcessId>, Vec<ProcessId>) {
    let (mut keeper, mut helpers) = (None, Vec::new());
    let Ok(mut log) = files.read_log(id, Position::default()) else { return (keeper, helpers) };
    for index in 0..MAX_ENTRIES {
        match log.next_entry() {
            Ok(Some((_, LogEntry::RecoveryRecord(Some(RecoveryRecord::Keeper(process)))))) if index == 0 => {
                keeper = Some(process)
            }
            Ok(Some((_, LogEntry::RecoveryRecord(Some(RecoveryRecord::Helper(process)))))) => {
                helpers.push(process)
            }
            Ok(Some(_)) => {}
            Ok(None) | Err(_) => break,
        }
    }
    (keeper, helpers)
}
