//! Serves the run's control socket, on which whichever daemon is running sends its commands.

use std::{io, rc::Rc, time::Duration};

use tokio::{
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot},
    task::spawn_local,
};

use super::{approvals::PendingApprovals, budget::RunBudget, logger::RunLogger, streams::Input};
use crate::{
    ipc::{
        channel,
        control::{Envelope, MAX_STDIN, Reply, Request},
    },
    model::{ExtendRequest, Outcome, Signal, TerminalSize},
};

/// What only the supervising loop can do.
pub enum ControlCommand {
    End(Outcome),
    Signal(Signal),
    Resize(TerminalSize),
    Extend(ExtendRequest, oneshot::Sender<Reply>),
}

pub struct Control {
    pub logger: Rc<RunLogger>,
    pub approvals: Rc<PendingApprovals>,
    pub input: Rc<Input>,
    pub budget: Rc<RunBudget>,
    pub commands: mpsc::UnboundedSender<ControlCommand>,
}

impl Control {
    pub async fn serve(self, listener: UnixListener) {
        let control = Rc::new(self);
        loop {
            match listener.accept().await {
                Ok((daemon, _)) => {
                    spawn_local(control.clone().answer(daemon));
                }
                Err(_) => tokio::time::sleep(Duration::from_millis(100)).await,
            }
        }
    }

    async fn answer(self: Rc<Self>, mut daemon: UnixStream) -> io::Result<()> {
        let forward = |command| self.commands.send(command).map_or(Reply::Ending, |()| Reply::Done);
        let reply = match channel::read::<Envelope>(&mut daemon).await.map(|envelope| envelope.request) {
            Ok(Request::Watch) => return self.logger.add_watcher(daemon.into_std()?),
            Ok(Request::Ping) => Reply::Done,
            Ok(Request::Stop(outcome)) => forward(ControlCommand::End(outcome)),
            Ok(Request::Signal(signal)) => forward(ControlCommand::Signal(signal)),
            Ok(Request::Resize(size)) => forward(ControlCommand::Resize(size)),
            Ok(Request::Decide { id, state, by, on_behalf_of }) => {
                if self.approvals.decide(&id, state, by.map(|by| (by, on_behalf_of))) {
                    Reply::Done
                } else {
                    Reply::Settled
                }
            }
            Ok(Request::Extend(by)) => {
                let (reply, replied) = oneshot::channel();
                forward(ControlCommand::Extend(by, reply));
                replied.await.unwrap_or(Reply::Ending)
            }
            Ok(Request::Stdin { offset, close }) => {
                self.input.write(channel::read_bytes(&mut daemon, MAX_STDIN), offset, close).await
            }
            Ok(Request::ExtendBudget { .. }) if self.budget.is_spent() => Reply::Ending,
            Ok(Request::ExtendBudget { more, most }) => {
                self.budget.extend(more, most).map_or_else(Reply::Beyond, |()| Reply::Done)
            }
            Ok(Request::Daily(daily)) => {
                self.budget.set_daily(daily);
                Reply::Done
            }
            Err(_) => Reply::Unsupported,
        };
        channel::write(&mut daemon, &reply).await
    }
}
