//! Takes a run from its spec to a live agent, or to the reason why there is none.

use std::{
    io,
    net::TcpListener,
    os::fd::{AsFd, OwnedFd},
    path::PathBuf,
    rc::Rc,
};

use tokio::{sync::mpsc, task::spawn_local};

use super::{
    denials::{Recorder, Secrets},
    environment::{self, HostTempDir},
    family::Family,
    journal::Journal,
};
use crate::{
    egress::{Proxy, Traffic},
    model::{Exit, Outcome, Reason, SandboxReport},
    sandbox::{self, Prepared, ResolveError, Workspace},
    sys::process,
    wire::{
        init::{FromInit, Start},
        launch::Launch,
        log::Note,
    },
};

/// A sandbox that is being set up.
pub struct Starting {
    pub family: Family,
    pub report: SandboxReport,
    pub warnings: Vec<String>,
    pub host_temp_dir: Option<HostTempDir>,
    workspace: PathBuf,
    home: PathBuf,
    temp_dir: PathBuf,
}

pub struct Started {
    pub agent_pid: i32,
    pub init_pid: i32,
    pub traffic: Traffic,
}

pub enum NotStarted {
    Because(Outcome),
    /// Init never spoke, or stopped speaking. The reason is in what it or bwrap wrote.
    InitGone,
}

impl From<io::Error> for NotStarted {
    fn from(error: io::Error) -> Self {
        Self::Because(Outcome::imposed(Reason::SpawnError, format!("cannot start the run: {error}")))
    }
}

impl Starting {
    pub fn begin(launch: &Launch) -> Result<Self, ResolveError> {
        let workspace = Workspace::open(&launch.spec, &launch.own)?;
        let home = environment::private_home(launch, &workspace.path)?;
        let Prepared { command, inherited, report, temp_dir, warnings } =
            sandbox::prepare(launch, &workspace, &home)?;
        let host_temp_dir = temp_dir.is_none().then(|| HostTempDir::create(launch)).transpose()?;
        let temp_dir = temp_dir.or(host_temp_dir.as_ref().map(|made| made.0.clone())).unwrap_or_default();
        let family = Family::spawn(command)?;
        drop(inherited);
        Ok(Self { family, report, warnings, host_temp_dir, workspace: workspace.path, home, temp_dir })
    }

    /// Waits for init, and gets everything ready that must be there before the agent is.
    pub async fn prepare(
        &mut self,
        launch: &Launch,
        journal: &Rc<Journal>,
    ) -> Result<(Start, i32, Traffic), NotStarted> {
        let note = |pid| process::identify(pid).map_or(Ok(()), |helper| journal.note(&Note::Helper(helper)));
        note(self.family.pid)?;
        let Some((FromInit::Ready, mut attached)) = self.family.hear().await else {
            return Err(NotStarted::InitGone);
        };
        let init_pid = attached.sender.ok_or(NotStarted::InitGone)?;
        note(init_pid)?;
        if let Some(cgroup) = &launch.cgroup {
            cgroup.add(init_pid)?;
        }
        let traffic = Traffic::default();
        let port = attached
            .fds
            .pop()
            .map(|listener| serve_proxy(listener, launch, journal, init_pid, &traffic))
            .transpose()?;
        let (env, warnings) = environment::complete(launch, &self.home, &self.temp_dir, port);
        self.warnings.extend(warnings);
        let (command, nested) = (launch.spec.command.clone(), launch.spec.rules.nested);
        Ok((
            Start { command, env, cwd: self.workspace.clone(), umask: launch.spec.umask, nested },
            init_pid,
            traffic,
        ))
    }

    /// Starts the agent on `streams`, and returns its pid.
    pub async fn start(&self, start: &Start, streams: [OwnedFd; 3]) -> Result<i32, NotStarted> {
        self.family.tell(start, &streams.each_ref().map(AsFd::as_fd));
        drop(streams);
        let mut agent_pid = None;
        loop {
            match self.family.hear().await {
                Some((FromInit::Forked, attached)) => agent_pid = attached.sender,
                Some((FromInit::Failed { message, code }, _)) => {
                    let outcome = Outcome::imposed(Reason::SpawnError, message);
                    return Err(NotStarted::Because(
                        code.into_iter().map(Exit::Code).fold(outcome, Outcome::with_exit),
                    ));
                }
                // An init that dies after the fork may have started the agent, so that is no spawn error.
                _ => return agent_pid.ok_or(NotStarted::InitGone),
            }
        }
    }
}

/// Returns the proxy's port, as the agent sees it.
fn serve_proxy(
    listener: OwnedFd,
    launch: &Launch,
    journal: &Rc<Journal>,
    init_pid: i32,
    traffic: &Traffic,
) -> io::Result<u16> {
    let listener = TcpListener::from(listener);
    listener.set_nonblocking(true)?;
    let proxy_port = listener.local_addr()?.port();
    let (blocked, to_record) = mpsc::unbounded_channel();
    let proxy = Proxy { rules: launch.spec.rules.network.clone(), traffic: traffic.clone(), blocked };
    spawn_local(proxy.serve(tokio::net::TcpListener::from_std(listener)?));
    spawn_local(
        Recorder { journal: journal.clone(), init_pid, proxy_port, secrets: Secrets::of(&launch.values) }
            .record(to_record),
    );
    Ok(proxy_port)
}
