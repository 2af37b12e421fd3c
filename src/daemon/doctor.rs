//! Examines the host for `pinfold doctor`. It needs no daemon, since the trouble may be that none starts.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, FileTypeExt, MetadataExt},
    path::{Path, PathBuf},
};

use serde::Serialize;

use super::{StartError, sandbox};
use crate::{
    config::{Config, Fixed},
    ipc::launch::OwnPaths,
    model::{RunId, SandboxState, SandboxStatus},
    runs::Launcher,
    sandbox::baseline,
    store::{Pending, StateDir, TASK_VERSION, check},
    sys::{cgroup::Cgroup, host, socket},
};

#[derive(Serialize)]
pub struct HostCheck {
    pub name: String,
    pub ok: bool,
    pub detail: String,
    pub remedy: Option<String>,
}

#[derive(Serialize)]
pub struct Diagnosis {
    /// The backend that a daemon would choose now.
    pub backend: Option<&'static str>,
    pub checks: Vec<HostCheck>,
    /// Whether nothing in its state would stop a daemon from starting.
    #[serde(skip)]
    pub can_start: bool,
}

fn finding(name: impl ToString, ok: bool, detail: impl ToString, remedy: Option<&str>) -> HostCheck {
    HostCheck { name: name.to_string(), ok, detail: detail.to_string(), remedy: remedy.map(String::from) }
}

pub async fn examine(config: &Config, socket: &Path) -> io::Result<Diagnosis> {
    let scratch = PathBuf::from(format!("/tmp/pinfold-doctor-{}", RunId::random()?));
    fs::DirBuilder::new().mode(0o700).create(&scratch)?;
    let tried = try_backends(config, &scratch).await;
    fs::remove_dir_all(scratch)?;
    let mut diagnosis = tried?;
    if host::HAS_CGROUPS {
        diagnosis.checks.push(cgroups(config));
    }
    for warning in &config.warnings {
        diagnosis.checks.push(finding("config", false, warning, Some("Correct config.toml")));
    }
    diagnosis.checks.push(socket_access(socket).await);
    match check_state(config) {
        Ok(findings) => diagnosis.checks.extend(findings),
        Err(error) => {
            diagnosis.can_start = false;
            diagnosis.checks.push(finding(
                "state",
                false,
                error,
                Some("No daemon can start until this is fixed"),
            ));
        }
    }
    Ok(diagnosis)
}

/// The error is what a daemon would refuse to start with.
fn check_state(config: &Config) -> Result<Vec<HostCheck>, StartError> {
    let Fixed { state_dir, socket, system, .. } = &config.fixed;
    let own = nix::unistd::geteuid();
    if *system && !own.is_root() {
        let detail = format!("{} was not examined, since only root can read it", state_dir.display());
        return Ok(vec![finding("state", true, detail, None)]);
    }
    let unreadable = check::state(state_dir, own.as_raw())?;
    check::folder(&state_dir.join("tasks"), TASK_VERSION)?;
    Pending::check_beside(socket)?;
    if fs::symlink_metadata(socket).is_ok_and(|found| !found.file_type().is_socket()) {
        return Err(StartError::NotASocket(socket.clone()));
    }
    let mut findings =
        vec![finding("state", true, format!("a daemon can start on {}", state_dir.display()), None)];
    if let Some(first) = unreadable.first() {
        let detail = format!(
            "the specs of {} runs cannot be read, and their logs are kept: {first}",
            unreadable.len()
        );
        findings.push(finding(
            "runs",
            false,
            detail,
            Some("Restore those specs, or remove the files of those runs"),
        ));
    }
    Ok(findings)
}

async fn try_backends(config: &Config, scratch: &Path) -> io::Result<Diagnosis> {
    let state = StateDir::open(&scratch.canonicalize()?, config.fixed.system).map_err(io::Error::other)?;
    let launcher = Launcher::new(state, OwnPaths::default(), None);
    let mut diagnosis = Diagnosis { backend: None, checks: Vec::new(), can_start: true };
    for &candidate in sandbox::CANDIDATES {
        diagnosis.checks.push(match sandbox::proven(candidate, config, &launcher).await {
            Err(failed) => finding(candidate, false, failed.cause, Some(&failed.hint)),
            Ok(backend) => {
                if diagnosis.backend.is_none() && sandbox::is_wanted(config, candidate) {
                    diagnosis.backend = Some(backend.name());
                }
                let gaps: Vec<_> = baseline(&backend, sandbox::runs_as_root(config))
                    .gaps
                    .iter()
                    .map(ToString::to_string)
                    .collect();
                let gaps = if gaps.is_empty() { "none".into() } else { gaps.join(", ") };
                finding(candidate, true, format!("{}; gaps: {gaps}", backend.describe()), None)
            }
        });
    }
    Ok(diagnosis)
}

/// What the running daemon says of itself. `would_work` is the backend that has just passed here.
pub fn daemon(sandbox: &SandboxStatus, would_work: Option<&str>) -> HostCheck {
    let remedy = match sandbox.state {
        SandboxState::On => None,
        SandboxState::Off => Some("Restart it with the sandbox on"),
        SandboxState::Unavailable => {
            would_work.map(|_| "Restart the daemon, and check its flags if this message stays")
        }
    };
    finding("daemon", sandbox.state == SandboxState::On, &sandbox.note, remedy)
}

/// For a daemon that is there, and has failed to say how it is.
pub fn silent_daemon(problem: impl ToString) -> HostCheck {
    finding("daemon", false, problem, None)
}

fn cgroups(config: &Config) -> HostCheck {
    let without = "so each run's keeper watches memory and processes, and CPU is not limited";
    let root = Cgroup::at("/".as_ref());
    let Ok(controllers) = root.read("cgroup.controllers") else {
        return finding(
            "cgroups",
            false,
            format!("this host does not use cgroup v2, {without}"),
            Some("Boot with systemd.unified_cgroup_hierarchy=1"),
        );
    };
    match (
        ["memory", "pids", "cpu"]
            .into_iter()
            .find(|name| !controllers.split_whitespace().any(|found| found == *name)),
        config.fixed.system,
    ) {
        (Some(name), _) => finding(
            "cgroups",
            false,
            format!("cgroup v2 lacks the {name} controller, {without}"),
            Some("Enable it in the kernel"),
        ),
        (None, false) if config.fixed.cgroup.is_none() => finding(
            "cgroups",
            false,
            format!("none is delegated to this daemon, {without}"),
            Some("Use the system service, or set `cgroup`"),
        ),
        (None, _) => finding(
            "cgroups",
            true,
            "cgroup v2 has the memory, pids and cpu controllers; `pinfold status` says if they are in use",
            None,
        ),
    }
}

async fn socket_access(socket: &Path) -> HostCheck {
    let found = match fs::metadata(socket) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => {
            return finding(
                "socket",
                true,
                format!("{} does not exist, so no daemon is running", socket.display()),
                None,
            );
        }
        found => found,
    };
    let mode = found
        .as_ref()
        .map(|found| format!("mode {:03o}, uid {}, gid {}", found.mode() & 0o777, found.uid(), found.gid()));
    let detail = |verdict: &str| {
        format!("{} ({}) {verdict}", socket.display(), mode.as_deref().unwrap_or("out of reach"))
    };
    match socket::connect(socket).await {
        Ok(_) if found.as_ref().is_ok_and(|found| found.mode() & 0o002 != 0) => finding(
            "socket",
            false,
            detail("is open to every user"),
            Some("Remove the write permission of other users"),
        ),
        Ok(_) => finding("socket", true, detail("takes connections"), None),
        Err(error) if error.kind() == io::ErrorKind::PermissionDenied => finding(
            "socket",
            false,
            detail("is closed to you"),
            Some("Join its group and log in again, or set PINFOLD_HOME"),
        ),
        Err(_) => finding(
            "socket",
            false,
            detail("has no daemon behind it"),
            Some("Start a daemon; `pinfold status` starts your own daemon"),
        ),
    }
}
