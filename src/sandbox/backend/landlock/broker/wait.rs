//! Finishes the calls that have to wait, so that they hold up no other call.

use std::{
    os::fd::{AsFd, OwnedFd},
    time::Duration,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, OFlag, fcntl},
};
use rustix::net::sockopt::{Timeout, socket_timeout};
use tokio::{
    io::Interest,
    time::{Instant, sleep, timeout},
};

use super::address::Address;
use crate::sys::{
    caller::{Caller, Interruption},
    fd,
    notify::Answer,
    quota::Share,
    sockets,
};

const FIRST_PAUSE: Duration = Duration::from_millis(1);
/// How soon a waiting call notices a signal, or anything else that its socket does not announce.
const LONGEST_PAUSE: Duration = Duration::from_millis(32);

pub enum Step {
    Done(Answer),
    Wait(Waiting),
}

pub const SUCCEEDED: Step = Step::Done(Answer::Result(Ok(())));
pub const CONTINUE: Step = Step::Done(Answer::Continue);

/// A call that the keeper makes in steps, none of which blocks.
pub trait Operation: Send + 'static {
    const INTEREST: Interest = Interest::WRITABLE;

    /// `EAGAIN` means that it is not finished.
    fn advance(&mut self, socket: &OwnedFd, caller: &Caller) -> Result<Answer, Errno>;

    /// What the call returns if it stops now, when it has done a part of its work.
    fn done_so_far(&self) -> Option<i64> {
        None
    }
}

/// Advances the operation, and also says how much it has done.
type Advance = Box<dyn FnMut(&OwnedFd, &Caller) -> (Result<Answer, Errno>, Option<i64>) + Send>;

pub struct Waiting {
    socket: OwnedFd,
    interest: Interest,
    advance: Advance,
    pub limit: Option<Duration>,
    pub timed_out: Errno,
    _share: Share,
}

pub fn is_blocking(socket: &OwnedFd) -> Result<bool, Errno> {
    Ok(fcntl(socket, FcntlArg::F_GETFL)? & libc::O_NONBLOCK == 0)
}

/// `connect` has no flag for not waiting, so a blocking socket is non-blocking for the length of the call.
pub fn connect_now(socket: &OwnedFd, to: &Address) -> Result<(), Errno> {
    let flags = OFlag::from_bits_retain(fcntl(socket, FcntlArg::F_GETFL)?);
    if flags.contains(OFlag::O_NONBLOCK) {
        return sockets::connect(socket, &to.bytes());
    }
    fcntl(socket, FcntlArg::F_SETFL(flags | OFlag::O_NONBLOCK))?;
    let connected = sockets::connect(socket, &to.bytes());
    fcntl(socket, FcntlArg::F_SETFL(flags))?;
    connected
}

/// Makes the first step, and waits for the rest if the caller would have. `flags` are those of a send or a receive.
pub fn begin(
    mut operation: impl Operation,
    socket: OwnedFd,
    caller: &Caller,
    flags: i32,
) -> Result<Step, Errno> {
    match operation.advance(&socket, caller) {
        Err(Errno::EAGAIN) if flags & libc::MSG_DONTWAIT == 0 && is_blocking(&socket)? => {
            Ok(Step::Wait(Waiting::new(operation, socket)?))
        }
        Err(error) => operation.done_so_far().map(|done| Step::Done(Answer::Value(done))).ok_or(error),
        Ok(answer) => Ok(Step::Done(answer)),
    }
}

impl Waiting {
    pub fn new<O: Operation>(mut operation: O, socket: OwnedFd) -> Result<Self, Errno> {
        let direction = if O::INTEREST.is_readable() { Timeout::Recv } else { Timeout::Send };
        Ok(Self {
            limit: socket_timeout(&socket, direction).map_err(|_| Errno::ENOTSOCK)?,
            timed_out: Errno::EAGAIN,
            socket,
            interest: O::INTEREST,
            advance: Box::new(move |socket, caller| {
                (operation.advance(socket, caller), operation.done_so_far())
            }),
            _share: Share::for_connection(1).ok_or(Errno::ENOBUFS)?,
        })
    }

    pub async fn finish(self, caller: Caller) {
        // The keeper's copy of the socket is closed first, so that the run's own `close` is the last.
        let answer = self.outcome(&caller).await;
        caller.answer(answer);
    }

    async fn outcome(mut self, caller: &Caller) -> Answer {
        let (began, mut pause, mut done, mut interruption) = (Instant::now(), FIRST_PAUSE, None, None);
        loop {
            let left = self.limit.map_or(pause, |limit| limit.saturating_sub(began.elapsed()));
            let was_ready =
                timeout(pause.min(left), fd::ready(self.socket.as_fd(), self.interest)).await.is_ok();
            let (result, done_now) = (self.advance)(&self.socket, caller);
            let stop = |otherwise| done_now.map_or(otherwise, Answer::Value);
            match result {
                Ok(answer) => return answer,
                Err(Errno::EAGAIN) if caller.check_waiting().is_ok() => {}
                Err(error) => return stop(Answer::Result(Err(error))),
            }
            if self.limit.is_some_and(|limit| began.elapsed() >= limit) {
                return stop(Answer::Result(Err(self.timed_out)));
            }
            if done_now != done {
                (done, pause) = (done_now, FIRST_PAUSE);
                continue;
            }
            if pause == LONGEST_PAUSE {
                match (interruption, caller.interruption()) {
                    (_, Some(Interruption::Certain)) => return stop(Answer::Interrupted),
                    // No other thread has taken the signal since the last look.
                    (Some(_), Some(Interruption::Likely)) => return stop(Answer::Result(Err(Errno::EINTR))),
                    (_, now) => interruption = now,
                }
            }
            // A Unix socket is ready to write even while the queue at its destination is full.
            if was_ready {
                sleep(pause).await;
            }
            pause = LONGEST_PAUSE.min(2 * pause);
        }
    }
}
