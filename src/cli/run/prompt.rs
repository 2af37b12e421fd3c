//! Where a prompt comes from: its argument, stdin, or both.

use std::{
    ffi::OsString,
    io::{self, IsTerminal, Read},
    os::fd::AsFd,
};

use nix::{
    poll::{PollFd, PollFlags, poll},
    sys::stat::fstat,
};

use crate::{
    adapter::MAX_PROMPT,
    cli::{console, print},
    model::RunRequest,
};

/// For stdin to say anything, when there is a prompt already. A caller may have left a pipe open and idle.
const STDIN_WAIT_MS: u16 = 3000;
const STDIN_ADVICE: &str =
    "to send stdin, pipe the prompt in too and give `-` as the prompt; to send nothing, use </dev/null";

/// With no prompt, a person at a terminal is given the CLI itself, and anything else is asked for one. With one, what
/// is piped in comes after it, as it does for the bare CLIs.
pub fn find(request: &mut RunRequest, prompt: Option<&str>, detached: bool) -> io::Result<()> {
    let at_terminal = io::stdin().is_terminal();
    match prompt {
        None if at_terminal => {
            request.tty = true;
            request.tty_size = console::size();
        }
        None | Some("-") if request.tty => {}
        None | Some("-") => request.prompt = Some(read_stdin()?),
        Some(prompt) => {
            request.prompt = Some(prompt.into());
            if detached {
                say_if_input_is_unread();
            } else if !at_terminal && !request.tty && wait_for_stdin()? {
                let text = read_stdin()?;
                request.stdin = if text.trim().is_empty() { None } else { Some(text) };
            }
        }
    }
    Ok(())
}

/// For a command that leaves stdin alone, so that it can be used in a loop.
pub fn say_if_input_is_unread() {
    let stdin = io::stdin();
    let mut polled = [PollFd::new(stdin.as_fd(), PollFlags::POLLIN)];
    let is_spent = poll(&mut polled, 0_u8).is_ok() && polled[0].revents() == Some(PollFlags::POLLHUP);
    let kind = fstat(stdin.as_fd()).map(|stdin| stdin.st_mode & libc::S_IFMT);
    if matches!(kind, Ok(libc::S_IFIFO | libc::S_IFREG)) && !is_spent {
        print::say(format!("stdin is not read beside this prompt; {STDIN_ADVICE}"));
    }
}

/// The argument, or for `-` all of stdin.
pub fn given(argument: String) -> io::Result<String> {
    if argument == "-" { read_stdin() } else { Ok(argument) }
}

/// The command line, in which a prompt that starts as a list does, with `- `, no longer reads as a flag.
pub fn arguments() -> impl Iterator<Item = OsString> {
    let mut is_before_dashes = true;
    std::env::args_os().map(move |word| {
        is_before_dashes &= word != "--";
        if is_before_dashes && word.as_encoded_bytes().starts_with(b"- ") {
            [" ".into(), word].into_iter().collect()
        } else {
            word
        }
    })
}

fn wait_for_stdin() -> io::Result<bool> {
    let is_ready = poll(&mut [PollFd::new(io::stdin().as_fd(), PollFlags::POLLIN)], STDIN_WAIT_MS)? > 0;
    if !is_ready {
        print::say(format!(
            "nothing came on stdin in time, so pinfold sends only the prompt; {STDIN_ADVICE}"
        ));
    }
    Ok(is_ready)
}

/// A byte more than a prompt may have, so that the daemon refuses it and nothing is cut.
fn read_stdin() -> io::Result<String> {
    let mut bytes = Vec::new();
    io::stdin().take(MAX_PROMPT as u64 + 1).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}
