//! Terminals: a run's own, and the one that the command line sits on.

use std::{
    io,
    os::{
        fd::{AsRawFd, BorrowedFd, OwnedFd, RawFd},
        unix::process::CommandExt,
    },
    process::Command,
};

use nix::{
    errno::Errno,
    fcntl::{FcntlArg, FdFlag, fcntl},
    pty::{Winsize, openpty},
    sys::termios::{self, LocalFlags, OutputFlags, SetArg, Termios},
    unistd::{getpgrp, tcgetpgrp},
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

pub fn stop_echo_and_newline_conversion(terminal: BorrowedFd) -> io::Result<()> {
    let mut modes = termios::tcgetattr(terminal)?;
    modes.local_flags.remove(LocalFlags::ECHO);
    modes.output_flags.remove(OutputFlags::OPOST);
    Ok(termios::tcsetattr(terminal, SetArg::TCSANOW, &modes)?)
}

/// Whether this process is in a background job of `terminal`, and would be stopped for changing its modes.
pub fn is_in_background(terminal: BorrowedFd) -> bool {
    tcgetpgrp(terminal).is_ok_and(|foreground| foreground != getpgrp())
}

/// Makes `command`'s standard `stream` its controlling terminal. It must already be set to start a session.
pub fn control(command: &mut Command, stream: RawFd) {
    // SAFETY: the closure makes one async-signal-safe call and allocates nothing.
    unsafe {
        command.pre_exec(move || Ok(Errno::result(libc::ioctl(stream, libc::TIOCSCTTY as _, 0)).map(drop)?))
    };
}

/// While this lives, every key that is typed on a terminal reaches this process as it is, Ctrl-C too.
pub struct RawMode(OwnedFd, Termios);

impl RawMode {
    /// `None` if `terminal` is something else.
    pub fn enter(terminal: BorrowedFd) -> Option<Self> {
        let restore = Self(terminal.try_clone_to_owned().ok()?, termios::tcgetattr(terminal).ok()?);
        let mut raw = restore.1.clone();
        termios::cfmakeraw(&mut raw);
        termios::tcsetattr(terminal, SetArg::TCSANOW, &raw).ok()?;
        Some(restore)
    }

    pub fn leave_during(&self, act: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let raw = termios::tcgetattr(&self.0)?;
        termios::tcsetattr(&self.0, SetArg::TCSANOW, &self.1)?;
        let acted = act();
        termios::tcsetattr(&self.0, SetArg::TCSANOW, &raw)?;
        acted
    }
}

impl Drop for RawMode {
    fn drop(&mut self) {
        let _ = termios::tcsetattr(&self.0, SetArg::TCSANOW, &self.1);
    }
}
