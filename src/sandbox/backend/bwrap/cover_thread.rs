//! The thread of init that keeps the right to mount.
//!
//! When the host replaces a file, as every `git config` does, the kernel drops each mount on that file. This thread
//! then covers the new file. It also answers the [calls](super::calls) that a mount point would refuse.

use std::{fs::File, io, os::fd::AsFd, sync::mpsc, thread};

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

/// Puts the copies in place unless bwrap has, and starts the thread. The thread keeps the capabilities that init has
/// now, and no filter of init's holds for it.
pub fn start(mounts: &[CopyMount], init_mounts_copies: bool) -> io::Result<()> {
    let mount_table = File::open("/proc/self/mountinfo")?;
    let (sender, receiver) = mpsc::sync_channel::<(Vec<Cover>, Option<Listener>)>(1);
    thread::Builder::new().spawn(move || {
        if let Ok((covers, listener)) = receiver.recv() {
            serve(&covers, &mount_table, listener);
        }
    })?;
    let listener = match call_filter::program(mounts).map_err(io::Error::other)? {
        // A process can have one listener, and some containers have taken it. The calls then fail with EBUSY, which
        // the keeper explains.
        Some(program) if notify::may_read_memory() => notify::install_for_quick_answers(&program).ok(),
        Some(_) | None => None,
    };
    let covers = if init_mounts_copies {
        cover::apply(mounts, listener.is_some())?
    } else {
        mounts.iter().map(Cover::mounted).collect()
    };
    sender
        .send((covers, listener))
        .map_err(|_| io::Error::other("the thread that covers protected files has ended"))
}

fn serve(covers: &[Cover], mount_table: &File, listener: Option<Listener>) {
    let mut handler = listener.map(|listener| CallHandler::new(listener, covers));
    let mut is_covered = cover_again(covers);
    loop {
        let has_removed_files = handler.as_mut().is_some_and(CallHandler::has_removed_files);
        let mut sources = vec![PollFd::new(mount_table.as_fd(), PollFlags::POLLPRI)];
        if let Some(handler) = &handler {
            sources.push(PollFd::new(handler.listener.0.as_fd(), PollFlags::POLLIN));
        }
        let timeout = if is_covered && !has_removed_files { PollTimeout::NONE } else { LOOK_MILLIS.into() };
        let _ = poll(&mut sources, timeout);
        let has_call = sources.get(1).is_some_and(|calls| calls.any() == Some(true));
        // This comes first, so that a waiting rename lands on the copy.
        if !is_covered || sources[0].any() == Some(true) {
            is_covered = cover_again(covers);
        }
        if has_call && let Some(handler) = &mut handler {
            handler.answer_next();
        }
    }
}

/// Returns whether every copy is in place. The keeper records what the run changes meanwhile as `tampered`.
fn cover_again(covers: &[Cover]) -> bool {
    let mut is_covered = true;
    for cover in covers.iter().filter(|cover| !cover.is_in_place()) {
        is_covered &= cover.put_in_place().is_ok() && cover.is_in_place();
    }
    is_covered
}
