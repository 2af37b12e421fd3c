//! Serves the run's control socket, on which whichever daemon is running sends its commands.

use std::{cell::OnceCell, io, rc::Rc, time::Duration};

use tokio::{
    net::{UnixListener, UnixStream},
    sync::{mpsc, oneshot},
    task::spawn_local,
};

use super::{
    approvals::PendingApprovals,
    budget::RunBudget,
    logger::RunLogger,
    streams::Input,
    {execs::ExecOrder, live_network::LiveNetwork, live_sandbox::LiveSandbox},
};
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
    pub network: Rc<LiveNetwork>,
    /// From the run's `started` event on.
    pub sandbox: Rc<OnceCell<Rc<LiveSandbox>>>,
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
        let reply = match channel::read::<Envelope>(&mut daemon).await.map(|envelope| envelope.request) {
            Ok(Request::Watch) => return self.logger.add_watcher(daemon.into_std()?),
            Ok(Request::Transfer { job, by }) => match self.open_sandbox() {
                Ok(sandbox) => return sandbox.transfer(daemon, job, by).await,
                Err(refusal) => refusal,
            },
            Ok(request) => self.perform(request, &mut daemon).await.unwrap_or_else(|refusal| refusal),
            Err(_) => Reply::Unsupported,
        };
        channel::write(&mut daemon, &reply).await
    }

    async fn perform(&self, request: Request, daemon: &mut UnixStream) -> Result<Reply, Reply> {
        let forward = |command| self.commands.send(command).map_or(Reply::Ending, |()| Reply::Done);
        let execs = || self.sandbox.get().map(|sandbox| &sandbox.execs).ok_or(Reply::NoExec);
        let unreadable = |_| Reply::Unsupported;
        Ok(match request {
            Request::Ping => Reply::Done,
            Request::Stop(outcome) => forward(ControlCommand::End(outcome)),
            Request::Signal(signal) => forward(ControlCommand::Signal(signal)),
            Request::Resize(size) => forward(ControlCommand::Resize(size)),
            Request::Decide { id, state, by, on_behalf_of } => {
                if self.approvals.decide(&id, state, by.map(|by| (by, on_behalf_of))) {
                    Reply::Done
                } else {
                    Reply::Settled
                }
            }
            Request::Extend(by) => {
                let (reply, replied) = oneshot::channel();
                forward(ControlCommand::Extend(by, reply));
                replied.await.unwrap_or(Reply::Ending)
            }
            Request::Stdin { offset, close } => {
                self.input.write(channel::read_bytes(daemon, MAX_STDIN), offset, close).await
            }
            Request::ExtendBudget { .. } if self.budget.is_spent() => Reply::Ending,
            Request::ExtendBudget { more, most } => {
                self.budget.extend(more, most).map_or_else(Reply::Beyond, |()| Reply::Done)
            }
            Request::Daily(daily) => {
                self.budget.set_daily(daily);
                Reply::Done
            }
            Request::Exec { by, idempotency, attached_to } => {
                let request = channel::read_long(daemon).await.map_err(unreadable)?;
                match idempotency.as_ref().and_then(|it| execs().ok()?.repeated(it)) {
                    Some(reply) => reply,
                    None => self.open_sandbox()?.execs.start(request, by, idempotency, attached_to)?,
                }
            }
            Request::FindExec(id) => execs()?.find(id),
            Request::SignalExec(id, signal) => execs()?.order(id, ExecOrder::Signal(signal)),
            Request::ResizeExec(id, size) => execs()?.order(id, ExecOrder::Resize(size)),
            Request::ExecStdin { id, offset, close } => {
                let bytes = channel::read_bytes(daemon, MAX_STDIN);
                match execs().and_then(|execs| execs.input(id)) {
                    Ok(input) => input.write(bytes, offset, close).await,
                    // The daemon reads no answer until it has sent them.
                    Err(refusal) => bytes.await.map_or_else(unreadable, |_| refusal),
                }
            }
            Request::Grant { by, is_held } => {
                let grants = channel::read_long(daemon).await.map_err(unreadable)?;
                self.open_sandbox()?.grant(grants, by, is_held).await.map_err(Reply::Cannot)?
            }
            Request::Revise => {
                self.network.revise(channel::read_long(daemon).await.map_err(unreadable)?);
                Reply::Done
            }
            Request::Interrupt { by } => self.open_sandbox()?.interrupt(by).await.map_err(Reply::Cannot)?,
            // These take the connection itself.
            Request::Watch | Request::Transfer { .. } => Reply::Unsupported,
        })
    }

    fn open_sandbox(&self) -> Result<&LiveSandbox, Reply> {
        self.sandbox.get().map(Rc::as_ref).filter(|sandbox| !sandbox.is_ending.get()).ok_or(Reply::Ending)
    }
}
