//! What callers can do in a run from its start to its end: commands, transfers, grants and interruptions.

use std::{cell::Cell, io, os::fd::OwnedFd, rc::Rc};

use tokio::net::UnixStream;

use super::{
    agent_session::AgentSession, execs::Execs, live_network::LiveNetwork, live_paths::LivePaths,
    streams::Input,
};
use crate::{
    ipc::{
        channel,
        control::Reply,
        files::FileJob,
        init::{FromJob, Job},
    },
    model::{EventKind, Exit, Grants},
};

pub struct LiveSandbox {
    pub execs: Rc<Execs>,
    pub network: Rc<LiveNetwork>,
    /// The lock lets one grant in at a time.
    pub paths: tokio::sync::Mutex<LivePaths>,
    pub session: Option<Rc<AgentSession>>,
    /// The terminal of an interactive agent.
    pub keyboard: Option<Rc<Input>>,
    pub is_idle: bool,
    pub is_ending: Cell<bool>,
}

impl LiveSandbox {
    /// Asks the commands to end, and takes no more.
    pub fn end(&self) {
        self.is_ending.set(true);
        self.execs.end_all();
    }

    fn record(&self, event: &EventKind) -> Reply {
        self.execs.logger.event(event);
        Reply::Recorded(self.execs.logger.position().seq)
    }

    /// Gives the daemon's connection to a helper inside the run.
    pub async fn transfer(&self, mut daemon: UnixStream, job: FileJob, by: String) -> io::Result<()> {
        let _slot = match self.execs.jobs.reserve() {
            Ok(slot) => slot,
            Err(refusal) => return channel::write(&mut daemon, &refusal).await,
        };
        channel::write(&mut daemon, &Reply::Done).await?;
        let daemon = daemon.into_std()?;
        daemon.set_nonblocking(false)?;
        let null = || std::fs::File::options().write(true).open("/dev/null").map(OwnedFd::from);
        let (path, upload) = (self.execs.secrets.cut(job.path.clone()), job.upload.is_some());
        self.execs.note_activity();
        let helper = self.execs.jobs.start(&Job::Files(job), vec![daemon.into(), null()?, null()?]).await?;
        let ok = matches!(helper.answer().await, Some(FromJob::Exited(Exit::Code(0))));
        self.execs.note_activity();
        self.record(&EventKind::Transfer { path, upload, ok, by });
        Ok(())
    }

    /// What is refused changes nothing. If the host fails half-way, what was done is on record.
    pub async fn grant(&self, grants: Grants, by: String, is_held: bool) -> Result<Reply, String> {
        let mut paths = self.paths.lock().await;
        let additions = paths.resolve(&grants.files).await?;
        self.network.grant(&grants.network, is_held)?;
        let recorded = self.record(&EventKind::Granted { grants, by });
        if let Err(error) = paths.mount(additions, &self.execs.jobs).await {
            self.record(&EventKind::warning(&error));
            return Err(error);
        }
        self.execs.file_denials.set_plan(paths.plan());
        Ok(recorded)
    }

    pub async fn interrupt(&self, by: String) -> Result<Reply, String> {
        if let Some(keyboard) = &self.keyboard {
            // Each of the agent CLIs gives up its turn on Esc.
            keyboard.press(b"\x1b").await;
        } else if let Some(session) = &self.session {
            if !session.interrupt(&by)? {
                return Ok(Reply::Done);
            }
        } else {
            return Err(
                "the run has no agent whose turns pinfold drives; send it a signal, or stop it".into()
            );
        }
        Ok(self.record(&EventKind::Interrupted { by }))
    }
}
