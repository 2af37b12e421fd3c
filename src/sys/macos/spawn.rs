//! What starting a program takes on macOS.

use std::{
    env,
    path::{Path, PathBuf},
    sync::LazyLock,
};

use nix::sys::signal::{SigHandler, Signal, signal};

/// The path that this binary was started from, with no link in it. After an upgrade, that is the new version.
pub fn own_binary() -> &'static Path {
    // With no path, starting a role fails as a missing program does.
    static PATH: LazyLock<PathBuf> =
        LazyLock::new(|| env::current_exe().and_then(|path| path.canonicalize()).unwrap_or_default());
    &PATH
}

/// Gives every signal but SIGPIPE its default action.
pub(in crate::sys) fn restore_default_actions() {
    for each in Signal::iterator().filter(|each| *each != Signal::SIGPIPE) {
        // SAFETY: the default action runs no code of ours.
        let _ = unsafe { signal(each, SigHandler::SigDfl) };
    }
}
