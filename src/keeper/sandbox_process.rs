//! The processes below the keeper: bwrap if there is one, init, and through init the agent's tree.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{ChildStderr, Command, Stdio},
    time::Duration,
};

use serde::Serialize;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    ipc::{
        channel::Channel,
        init::{FromInit, InitSetup},
    },
    sys::{
        fd,
        socket::{self, Attached},
        tree::{self, Reaped},
    },
};

/// How long init and bwrap get to leave by themselves. The rest are then killed, at growing intervals.
const PATIENCE: Duration = Duration::from_millis(250);
const MAX_PATIENCE: Duration = Duration::from_secs(4);

pub struct SandboxProcess {
    pub pid: i32,
    init: Channel,
    /// What bwrap or init had to say. The agent's stderr is another pipe.
    complaints: Option<ChildStderr>,
}

impl SandboxProcess {
    /// `command` leads to init.
    pub fn spawn(command: &mut Command, setup: &InitSetup) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        socket::report_senders(&ours)?;
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped());
        let spawned = command.spawn();
        // The command holds init's end, which would keep the stream from ever ending.
        command.stdin(Stdio::null());
        let mut child = spawned?;
        let family = Self { pid: child.id() as i32, init: Channel(ours), complaints: child.stderr.take() };
        family.tell(setup, &[]);
        Ok(family)
    }

    /// A failure shows up as the end of what init says.
    pub fn tell(&self, message: &impl Serialize, fds: &[BorrowedFd]) {
        let _ = self.init.send(message, fds);
    }

    /// Init's next message, or `None` once it has gone. Safe to cancel.
    pub async fn hear(&self) -> Option<(FromInit, Attached)> {
        // Init writes each message whole, so once one has begun a blocking read does not block.
        fd::readable(self.init.0.as_fd()).await.ok()?;
        self.init.receive().ok()
    }

    /// Returns once no process is left below the keeper, with what bwrap or init complained of.
    pub async fn end(self) -> String {
        // To init, the end of the stream is an order to kill everything and leave.
        drop(self.init);
        let (mut child_ended, mut patience) = (signal(SignalKind::child()).ok(), PATIENCE);
        let mut has_complained = false;
        loop {
            match (tree::reap(), &mut child_ended) {
                (Reaped::NoneLeft, _) => break,
                (Reaped::Child(..), _) => {}
                (Reaped::NoneReady, Some(child_ended)) => {
                    if timeout(patience, child_ended.recv()).await.is_err() {
                        // There is still a child to reap, so this is tried again.
                        if let Err(error) = tree::kill_own()
                            && !has_complained
                        {
                            has_complained = true;
                            let _ =
                                writeln!(io::stderr(), "cannot kill all of the run's processes yet: {error}");
                        }
                        // On a busy host they may only be slow, and many keepers that hurried would keep them so.
                        patience = (patience * 2).min(MAX_PATIENCE);
                    }
                }
                (Reaped::NoneReady, None) => tree::end_own(),
            }
        }
        let mut said = Vec::new();
        let _ = self.complaints.map(|pipe| pipe.take(2000).read_to_end(&mut said));
        String::from_utf8_lossy(&said).split_whitespace().collect::<Vec<_>>().join(" ")
    }
}
