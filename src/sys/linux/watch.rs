//! Notice of changes in directories.

use std::{io, os::fd::AsFd, path::Path, time::Duration};

use nix::{
    errno::Errno,
    sys::inotify::{AddWatchFlags, InitFlags, Inotify},
};

pub struct Watch(Inotify);

impl Watch {
    /// Fails when the user has used up the host's allowance of these.
    pub fn new() -> io::Result<Self> {
        Ok(Self(Inotify::init(InitFlags::IN_NONBLOCK | InitFlags::IN_CLOEXEC)?))
    }

    /// Watches a directory's entries: their names, modes and contents. Not those of its subdirectories.
    pub fn add(&self, directory: &Path) -> io::Result<()> {
        use AddWatchFlags as On;
        let changes = On::IN_CREATE | On::IN_DELETE | On::IN_MOVE | On::IN_ATTRIB | On::IN_MODIFY;
        Ok(self.0.add_watch(directory, changes | On::IN_ONLYDIR).map(drop)?)
    }

    /// Returns `delay` after the next change, and forgets those that came meanwhile.
    pub async fn changed(&self, delay: Duration) {
        let _ = crate::sys::fd::readable(self.0.as_fd()).await;
        tokio::time::sleep(delay).await;
        for _ in 0..1000 {
            if !self.has_changed() {
                break;
            }
        }
    }

    /// Whether anything may have changed since this was last asked. The kernel queues its notice before the
    /// change returns, so none is missed.
    pub fn has_changed(&self) -> bool {
        self.0.read_events().err() != Some(Errno::EAGAIN)
    }
}
