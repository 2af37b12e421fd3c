//! The thread of init that keeps the right to mount.
//!
//! When the host replaces a file, as every `git config` does, the kernel drops each mount on that file. This thread
//! then covers the new file. It also answers the [calls](super::calls) that a mount point would refuse.

use std::{fs::File, io, os::fd::AsFd, sync::mpsc, thread};

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};

use super::{call_filter, calls::CallHandler, cover::Cover};
use crate::{
    model::CopyMount,
    sys::notify::{self, Listener},
};

/// How often to look again while a protected path is missing, or while git has removed a file.
const LOOK_MILLIS: u8 = 20;

pub struct CoverThread(mpsc::SyncSender<Option<Listener>>);

impl CoverThread {
    /// The thread keeps the capabilities that init has now, and no filter that init applies later holds for it.
    pub fn start(covers: Vec<Cover>) -> io::Result<Self> {
        let mount_table = File::open("/proc/self/mountinfo")?;
        let (sender, receiver) = mpsc::sync_channel(1);
        thread::Builder::new().spawn(move || {
            if let Ok(listener) = receiver.recv() {
                serve(&covers, &mount_table, listener);
            }
        })?;
        Ok(Self(sender))
    }

    /// Sends the thread the calls of the calling thread, and of every process that it starts.
    pub fn take_calls(self, mounts: &[CopyMount]) -> io::Result<()> {
        let listener = match call_filter::program(mounts).map_err(io::Error::other)? {
            // A process can have one listener, and some containers have taken it. The calls then fail with EBUSY,
            // which the keeper explains.
            Some(program) => notify::install_for_quick_answers(&program).ok(),
            None => None,
        };
        self.0
            .send(listener)
            .map_err(|_| io::Error::other("the thread that covers protected files has ended"))
    }
}

fn serve(covers: &[Cover], mount_table: &File, listener: Option<Listener>) {
    let mut handler = listener.map(|listener| CallHandler::new(listener, covers));
    let mut may_be_uncovered = true;
    loop {
        if may_be_uncovered {
            may_be_uncovered = false;
            for cover in covers.iter().filter(|cover| !cover.is_in_place()) {
                // The keeper records what the run changes meanwhile as `tampered`.
                let _ = cover.put_in_place();
                may_be_uncovered |= !cover.is_in_place();
            }
        }
        let is_waiting = may_be_uncovered || handler.as_mut().is_some_and(CallHandler::has_removed_files);
        let mut sources = vec![PollFd::new(mount_table.as_fd(), PollFlags::POLLPRI)];
        if let Some(handler) = &handler {
            sources.push(PollFd::new(handler.listener.0.as_fd(), PollFlags::POLLIN));
        }
        let _ = poll(&mut sources, if is_waiting { LOOK_MILLIS.into() } else { PollTimeout::NONE });
        may_be_uncovered |= sources[0].any() == Some(true);
        let has_call = sources.get(1).is_some_and(|calls| calls.any() == Some(true));
        if has_call && let Some(handler) = &mut handler {
            handler.answer_next();
        }
    }
}
