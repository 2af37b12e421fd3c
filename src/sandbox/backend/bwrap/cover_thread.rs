//! The two threads of init that keep the right to mount.
//!
//! When the host replaces a file, as every `git config` does, the kernel drops each mount on that file. One thread
//! then covers the new file. The other answers the [calls](super::calls) that a mount point would refuse.

use std::{
    fs::File,
    io,
    os::fd::{AsFd, BorrowedFd},
    sync::{Arc, mpsc},
    thread,
};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{
    call_filter,
    calls::CallHandler,
    cover::{self, Cover},
};
use crate::{
    model::CopyMount,
    sys::notify::{self, Listener},
};

/// How often to look again while a protected path is missing, or while git has removed a file.
const LOOK_MILLIS: u8 = 20;

/// Puts the copies in place unless bwrap has, and starts the threads. The threads keep the capabilities that init has
/// now, and no filter of init's holds for them.
pub fn start(mounts: &[CopyMount], init_mounts_copies: bool) -> io::Result<()> {
    let mount_table = File::open("/proc/self/mountinfo")?;
    let watcher = start_waiting(move |covers: Arc<[Cover]>| keep_covered(&covers, &mount_table))?;
    let mut answering = None;
    if let Some(program) = call_filter::program(mounts).map_err(io::Error::other)?
        && notify::may_read_memory()
    {
        let thread = start_waiting(|(covers, listener): (Arc<[Cover]>, _)| answer_calls(&covers, listener))?;
        // A process can have one listener, and some containers have taken it. The calls then fail with EBUSY, which
        // the keeper explains.
        answering = notify::install_for_quick_answers(&program).ok().map(|listener| (thread, listener));
    }
    let covers: Arc<[Cover]> = if init_mounts_copies {
        cover::apply(mounts, answering.is_some())?.into()
    } else {
        mounts.iter().map(Cover::mounted).collect()
    };
    let has_ended = || io::Error::other("a thread that covers protected files has ended");
    if let Some((thread, listener)) = answering {
        thread.send((covers.clone(), listener)).map_err(|_| has_ended())?;
    }
    watcher.send(covers).map_err(|_| has_ended())
}

/// Starts a thread now, before there is a filter for it to inherit. The thread does `work` on what it is sent.
fn start_waiting<T: Send + 'static>(
    work: impl FnOnce(T) + Send + 'static,
) -> io::Result<mpsc::SyncSender<T>> {
    let (sender, receiver) = mpsc::sync_channel(1);
    thread::Builder::new().spawn(move || {
        if let Ok(given) = receiver.recv() {
            work(given);
        }
    })?;
    Ok(sender)
}

fn keep_covered(covers: &[Cover], mount_table: &File) {
    loop {
        let timeout = if cover::apply_again(covers) { PollTimeout::NONE } else { LOOK_MILLIS.into() };
        wait_for(mount_table.as_fd(), PollFlags::POLLPRI, timeout);
    }
}

fn answer_calls(covers: &[Cover], listener: Listener) {
    let mut handler = CallHandler::new(listener, covers);
    loop {
        // As a rule this waits in the receive itself, since a poll would add a tenth to the cost of each call.
        if !handler.has_removed_files()
            || wait_for(handler.listener.0.as_fd(), PollFlags::POLLIN, LOOK_MILLIS.into())
        {
            handler.answer_next();
        }
    }
}

/// Returns whether the event came.
fn wait_for(source: BorrowedFd, event: PollFlags, timeout: PollTimeout) -> bool {
    poll(&mut [PollFd::new(source, event)], timeout).is_ok_and(|ready| ready > 0)
}
