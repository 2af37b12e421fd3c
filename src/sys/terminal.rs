//! Terminals: a run's own, and the one that the command line sits on.

use std::{
    io,
    os::{
        fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, fcntl},
    pty::{Winsize, openpty},
    sys::termios::{self, SetArg, Termios},
};

use crate::model::TerminalSize;

fn window(size: TerminalSize) -> Winsize {
    Winsize { ws_row: size.rows.get(), ws_col: size.cols.get(), ws_xpixel: 0, ws_ypixel: 0 }
}

/// A new terminal's master, and then the side that programs use.
pub fn open(size: TerminalSize) -> io::Result<[OwnedFd; 2]> {
    let pair = openpty(&window(size), None)?;
    for side in [&pair.master, &pair.slave] {
        fcntl(side, FcntlArg::F_SETFD(FdFlag::FD_CLOEXEC))?;
    }
    Ok([pair.master, pair.slave])
}

/// The kernel sends SIGWINCH to the terminal's foreground job.
pub fn resize(master: BorrowedFd, size: TerminalSize) -> io::Result<()> {
    // SAFETY: the request only reads the size.
    Ok(Errno::result(unsafe { libc::ioctl(master.as_raw_fd(), libc::TIOCSWINSZ, &window(size)) })
        .map(drop)?)
}

/// Makes `command`'s stdin its controlling terminal. It must already be set to start a session.
pub fn control_stdin(command: &mut Command) {
    // SAFETY: the closure makes one async-signal-safe call and allocates nothing.
    unsafe { command.pre_exec(|| Ok(Errno::result(libc::ioctl(0, libc::TIOCSCTTY as _, 0)).map(drop)?)) };
}

/// While this lives, every key that is typed on stdin reaches this process as it is, Ctrl-C too.
pub struct RawMode(Termios);

impl RawMode {
    /// `None` if stdin is no terminal.
    pub fn enter() -> Option<Self> {
        let before = termios::tcgetattr(io::stdin().as_fd()).ok()?;
        let mut raw = before.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(io::stdin().as_fd(), SetArg::TCSANOW, &raw).ok()?;
        Some(Self(before))
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(io::stdin().as_fd(), SetArg::TCSANOW, &self.0);
    }
}
