//! The processes below the keeper: bwrap if there is one, init, and through init the agent's tree.

use std::{
    io::{self, Read, Write},
    os::{
        fd::{AsFd, BorrowedFd, OwnedFd},
        unix::net::UnixStream,
    },
    process::{ChildStderr, Command, Stdio},
    rc::{Rc, Weak},
    time::Duration,
};

use serde::Serialize;
use tokio::{
    signal::unix::{SignalKind, signal},
    time::timeout,
};

use crate::{
    ipc::{channel::Channel, init::FromInit},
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
    init: Rc<Channel>,
    /// What bwrap or init writes to stderr. The agent's stderr is another pipe.
    stderr: Option<ChildStderr>,
}

impl SandboxProcess {
    /// `command` leads to init, which then waits for its `InitSetup`.
    pub fn spawn(command: &mut Command) -> io::Result<Self> {
        let (ours, theirs) = UnixStream::pair()?;
        socket::report_senders(&ours)?;
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::piped());
        let spawned = command.spawn();
        // The command holds init's end, which would keep the stream from ever ending.
        command.stdin(Stdio::null());
        let mut child = spawned?;
        Ok(Self { pid: child.id() as i32, init: Channel(ours).into(), stderr: child.stderr.take() })
    }

    /// A failure shows up as the end of what init says.
    pub fn send(&self, message: &impl Serialize, fds: &[BorrowedFd]) {
        let _ = self.init.send(message, fds);
    }

    /// For sending. It does not keep the stream from ending.
    pub fn sender(&self) -> Weak<Channel> {
        Rc::downgrade(&self.init)
    }

    /// Init's next message, or `None` once it has gone. Safe to cancel.
    pub async fn recv(&self) -> Option<(FromInit, Attached)> {
        // Init writes each message whole, so once one has begun a blocking read does not block.
        fd::readable(self.init.0.as_fd()).await.ok()?;
        self.init.receive().ok()
    }

    /// Returns once no process is left below the keeper, with what bwrap or init wrote to stderr.
    pub async fn end(self) -> String {
        // To init, the end of the stream is an order to kill everything and leave.
        drop(self.init);
        let mut child_ended = signal(SignalKind::child()).ok();
        let mut patience = PATIENCE;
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
        let mut written = Vec::new();
        if let Some(pipe) = self.stderr {
            let _ = pipe.take(2000).read_to_end(&mut written);
        }
        String::from_utf8_lossy(&written).split_whitespace().collect::<Vec<_>>().join(" ")
    }
}
