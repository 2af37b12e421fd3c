//! What callers do to live runs, and how that reaches a keeper.

use std::{io, sync::Arc, time::Duration};

use futures_util::future::join_all;
use tokio::{net::UnixStream, time::timeout};

use super::{RunError, RunStore, Scheduler, live::Live, live::View};
use crate::{
    ipc::{
        channel,
        control::{Envelope, Reply, Request, VERSION},
    },
    model::{Budget, ExtendRequest, Outcome, Run, RunFilter, RunId, Signal, Spend, State, TerminalSize},
    store::RunFiles,
    sys::socket,
};

pub const ANSWER_TIME: Duration = Duration::from_secs(10);

pub async fn connect(files: &RunFiles, id: &RunId, request: Request) -> io::Result<UnixStream> {
    let mut keeper = socket::connect(&files.control_socket(id)).await?;
    channel::write(&mut keeper, &Envelope { version: VERSION, request }).await?;
    Ok(keeper)
}

pub async fn ask(files: &RunFiles, id: &RunId, request: Request, bytes: Option<&[u8]>) -> io::Result<Reply> {
    let mut keeper = connect(files, id, request).await?;
    if let Some(bytes) = bytes {
        // A keeper that does not know the request answers without reading this.
        let _ = channel::write_bytes(&mut keeper, bytes).await;
    }
    channel::read(&mut keeper).await
}

pub struct RunControl {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) store: Arc<RunStore>,
}

impl RunControl {
    fn unfinished(&self, id: &RunId) -> Result<Arc<Live>, RunError> {
        self.scheduler
            .live(id)
            .filter(|live| !live.state().is_final())
            .ok_or_else(|| RunError::Ended(id.clone()))
    }

    pub async fn stop(&self, id: &RunId, by: &str) -> Result<Run, RunError> {
        let live = self.unfinished(id)?;
        live.ask_to_stop(Outcome::stopped_by(by));
        Ok(live.ended().await)
    }

    /// Stops the runs of one caller or of all, with the `agent` and the `labels` of `filter`. Returns them newest first.
    pub async fn stop_all(&self, scope: Option<u32>, filter: &RunFilter, outcome: Outcome) -> Vec<Run> {
        let mut stopping = self.scheduler.all_live(scope);
        let agent = filter.agent.as_deref();
        stopping.retain(|live| !live.state().is_final() && (agent.is_none() || live.agent() == agent));
        stopping.retain(|live| filter.has_labels(&live.spec.labels));
        // Newest first also means that a queued run is told before a live one can give it a slot.
        stopping.sort_by_key(|live| std::cmp::Reverse(live.spec.serial));
        for live in &stopping {
            live.ask_to_stop(outcome.clone());
        }
        join_all(stopping.iter().map(|live| live.ended())).await
    }

    pub async fn signal(&self, id: &RunId, signal: Signal) -> Result<Run, RunError> {
        let live = self.started(id).await?;
        self.send(&live, Request::Signal(signal)).await?;
        Ok(live.run())
    }

    pub async fn resize(&self, id: &RunId, size: TerminalSize) -> Result<Run, RunError> {
        let live = self.started(id).await?;
        if live.spec.terminal.is_none() {
            return Err(RunError::NoTerminal(id.clone()));
        }
        self.send(&live, Request::Resize(size)).await?;
        Ok(live.run())
    }

    pub async fn extend(&self, id: &RunId, by: ExtendRequest) -> Result<Run, RunError> {
        let live = self.started(id).await?;
        let before = live.run().limits;
        let moves = (by.timeout_ms > 0 && before.timeout_ms.is_some())
            || (by.quiet_timeout_ms > 0 && before.quiet_timeout_ms.is_some());
        self.send(&live, Request::Extend(by)).await?;
        // The new limits reach the daemon through the log.
        let _ = timeout(
            ANSWER_TIME,
            live.until(|view| !moves || view.run.limits != before || view.run.state.is_final()),
        )
        .await;
        Ok(live.run())
    }

    /// `most` is the admin's ceiling.
    pub async fn extend_budget(&self, id: &RunId, more: Spend, most: Budget) -> Result<Run, RunError> {
        let live = self.started(id).await?;
        let before = live.run().limits.budget;
        if more.tokens > 0 && before.max_tokens.is_none()
            || more.cost_usd > 0.0 && before.max_cost_usd.is_none()
        {
            return Err(RunError::Invalid(format!("run {id} has no such limit of its own to raise")));
        }
        self.send(&live, Request::ExtendBudget { more, most }).await?;
        let has_come = |view: &View| view.run.limits.budget != before || view.run.state.is_final();
        let _ = timeout(ANSWER_TIME, live.until(has_come)).await;
        Ok(live.run())
    }

    /// Waits while the run is queued, and for as long as the agent takes to read.
    pub async fn feed_stdin(
        &self,
        id: &RunId,
        bytes: &[u8],
        offset: Option<u64>,
        close: bool,
    ) -> Result<Run, RunError> {
        let live = self.unfinished(id)?;
        if !live.spec.open_stdin {
            return Err(RunError::StdinClosed(id.clone()));
        }
        live.until(|view| view.run.state != State::Queued).await;
        let reply = ask(&self.store.files, id, Request::Stdin { offset, close }, Some(bytes)).await;
        interpret(id, reply)?;
        Ok(live.run())
    }

    /// A run that is being launched is waited for, and one that is in the queue is not.
    async fn started(&self, id: &RunId) -> Result<Arc<Live>, RunError> {
        let live = self.unfinished(id)?;
        match live.launched().await.state {
            State::Queued => Err(RunError::NotStarted(id.clone())),
            _ => Ok(live),
        }
    }

    /// Waits for as long as the run is queued.
    pub(super) async fn running(&self, id: &RunId) -> Result<Arc<Live>, RunError> {
        self.unfinished(id)?.until(|view| view.run.state != State::Queued).await;
        self.unfinished(id)
    }

    pub async fn interrupt(&self, id: &RunId, by: &str) -> Result<Run, RunError> {
        let live = self.started(id).await?;
        self.send(&live, Request::Interrupt { by: by.into() }).await?;
        Ok(live.run())
    }

    pub(super) async fn send(&self, live: &Live, request: Request) -> Result<Reply, RunError> {
        self.send_with(live, request, None).await
    }

    /// `second` is the message that follows the request. Returns once the run shows what the keeper has recorded.
    pub(super) async fn send_with(
        &self,
        live: &Live,
        request: Request,
        second: Option<&[u8]>,
    ) -> Result<Reply, RunError> {
        let id = &live.spec.id;
        let reply = timeout(ANSWER_TIME, ask(&self.store.files, id, request, second)).await;
        let reply = interpret(id, reply.map_err(|_| RunError::Unresponsive(id.clone()))?)?;
        if let Reply::Recorded(seq) = reply {
            let _ =
                timeout(ANSWER_TIME, live.until(|view| view.seq >= seq || view.run.state.is_final())).await;
        }
        Ok(reply)
    }
}

/// Turns each refusal into an error.
pub(super) fn interpret(id: &RunId, reply: io::Result<Reply>) -> Result<Reply, RunError> {
    match reply {
        Ok(reply @ (Reply::Done | Reply::Exec(_) | Reply::Recorded(_))) => Ok(reply),
        Ok(Reply::NoExec) => Err(RunError::NoExec),
        Ok(Reply::ExecEnded) => Err(RunError::ExecEnded),
        Ok(Reply::KeyReused(exec)) => Err(RunError::ExecKeyReused(exec)),
        Ok(Reply::Busy(why)) => Err(RunError::RunBusy(why)),
        Ok(Reply::Cannot(why)) => Err(RunError::Impossible(why)),
        Ok(Reply::Ending) => Err(RunError::Ended(id.clone())),
        Ok(Reply::Settled) => Err(RunError::Settled),
        Ok(Reply::StdinClosed) => Err(RunError::StdinClosed(id.clone())),
        Ok(Reply::StdinGap(accepted)) => Err(RunError::StdinGap(accepted)),
        Ok(Reply::Beyond(limit)) => Err(RunError::Forbidden(format!(
            "the admin's policies hold you to {limit}; root can go beyond that"
        ))),
        Ok(Reply::Unsupported) => Err(RunError::OldKeeper(id.clone())),
        Err(error) => Err(failure(id, error)),
    }
}

/// For a keeper that could not be asked.
pub(super) fn failure(id: &RunId, error: io::Error) -> RunError {
    use io::ErrorKind::{BrokenPipe, ConnectionRefused, ConnectionReset, NotFound, UnexpectedEof};
    match error.kind() {
        BrokenPipe | ConnectionRefused | ConnectionReset | NotFound | UnexpectedEof => {
            RunError::Ended(id.clone())
        }
        _ => error.into(),
    }
}
