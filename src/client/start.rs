//! Starts the private or per-user daemon: detached, with a clean environment, and only once among racing clients.

use std::{
    fs::{self, File},
    io,
    os::unix::fs::OpenOptionsExt,
    path::Path,
    process::{Child, Stdio},
    thread,
    time::{Duration, Instant},
};

use tokio::{net::UnixStream, time::sleep};

use super::Error;
use crate::{
    model::{ProcessId, Signal},
    sys::{disk, fd, layout::Layout, process::Process, socket, spawn},
};

/// Never the client's own: that may lead into a workspace, where an agent could leave a `bwrap`.
const DAEMON_PATH: &str = "/usr/local/bin:/usr/bin:/bin:/run/current-system/sw/bin";
const START_TIME: Duration = Duration::from_secs(60);
const POLL: Duration = Duration::from_millis(3);

/// Returns a connection to the daemon, whoever started it.
pub async fn daemon(socket: &Path) -> Result<UnixStream, Error> {
    start(socket, None).await.map_err(|error| Error::NotStarted(error.to_string()))
}

/// Tells the daemon `old` to leave, as for a restart, and starts another. Its runs go on.
pub async fn in_place_of(old: ProcessId, socket: &Path) -> io::Result<()> {
    start(socket, Process::open(old)).await.map(drop)
}

async fn start(socket: &Path, mut old: Option<Process>) -> io::Result<UnixStream> {
    let named = |path: &Path, error: io::Error| {
        io::Error::other(format!("cannot create {}: {error}", path.display()))
    };
    let open = |path: &Path| {
        File::options().append(true).create(true).mode(0o600).open(path).map_err(|error| named(path, error))
    };
    if let Some(directory) = socket.parent() {
        disk::make_dirs(directory, 0o700).map_err(|error| named(directory, error))?;
    }
    let lock = open(&socket.with_extension("lock"))?;
    let log_path = socket.with_extension("log");
    let began = Instant::now();
    let mut started: Option<Child> = None;
    let mut is_told = false;
    while began.elapsed() < START_TIME {
        // The lock before the socket: whoever gives the lock up has seen their daemon answer, or fail.
        let ours_to_start = started.is_none() && lock.try_lock().is_ok();
        // With the lock held, so that none of the old daemon's other clients starts the next.
        if let Some(leaving) = &old {
            if leaving.has_exited() {
                old = None;
            } else {
                if ours_to_start && !is_told {
                    leaving.signal(Signal::TERM);
                    is_told = true;
                }
                sleep(POLL).await;
                continue;
            }
        }
        let failed = match &mut started {
            Some(daemon) => daemon.try_wait()?,
            None => None,
        };
        if let Ok(stream) = socket::connect(socket).await {
            if let Some(daemon) = started {
                detach(daemon, &stream);
            }
            return Ok(stream);
        }
        if let Some(status) = failed {
            let log = fs::read_to_string(&log_path).unwrap_or_default();
            let said = log.lines().last().map(|line| line.trim_start_matches("pinfold: ").to_owned());
            return Err(io::Error::other(said.unwrap_or(status.to_string())));
        }
        if ours_to_start {
            let log = open(&log_path)?;
            log.set_len(0)?;
            started = Some(launch(log)?);
        }
        sleep(POLL).await;
    }
    Err(io::Error::other(format!(
        "it did not answer in {} seconds; see {}",
        START_TIME.as_secs(),
        log_path.display()
    )))
}

fn launch(log: File) -> io::Result<Child> {
    // A pipe that the client inherited would stay open for as long as the daemon lives.
    fd::seal_inherited()?;
    let mut command = spawn::own_role("serve");
    command.arg("--on-demand").env("PATH", DAEMON_PATH).envs(Layout::variables());
    spawn::in_new_session(&mut command);
    command.stdin(Stdio::null()).stdout(Stdio::null()).stderr(log).spawn()
}

fn detach(mut daemon: Child, answered: &UnixStream) {
    // One that was started by hand got there first. Ours is waiting for the state, and must never get it.
    if answered.peer_cred().ok().and_then(|peer| peer.pid()) != Some(daemon.id() as i32) {
        let _ = daemon.kill();
    }
    thread::spawn(move || daemon.wait());
}
