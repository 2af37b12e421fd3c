//! Writes a run's output to the command line's own stdout and stderr.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use nix::{
    errno::Errno,
    poll::{PollFd, PollFlags, PollTimeout, poll},
};

use crate::model::{Event, EventKind, printable};

/// Writes the output among `events`, each stream to its own. `escape` says, for stdout and for stderr, whether
/// to spell out what a terminal would act on. Blocks.
pub fn write(events: &[Event], escape: [bool; 2]) -> io::Result<()> {
    let (stdout, stderr) = (io::stdout(), io::stderr());
    for event in events {
        let (to, bytes, escape) = match &event.kind {
            EventKind::Stdout(chunk) => (stdout.as_fd(), &chunk.0, escape[0]),
            EventKind::Stderr(chunk) => (stderr.as_fd(), &chunk.0, escape[1]),
            _ => continue,
        };
        if escape { write_all(to, as_text(bytes).as_bytes()) } else { write_all(to, bytes) }?;
    }
    Ok(())
}

/// Unbuffered, and patient with a descriptor that someone else has made non-blocking.
pub fn write_all(to: BorrowedFd, mut bytes: &[u8]) -> io::Result<()> {
    while !bytes.is_empty() {
        match nix::unistd::write(to, bytes) {
            Ok(written) => bytes = &bytes[written..],
            Err(Errno::EAGAIN | Errno::EINTR) => {
                let _ = poll(&mut [PollFd::new(to, PollFlags::POLLOUT)], PollTimeout::NONE);
            }
            Err(error) => return Err(error.into()),
        }
    }
    Ok(())
}

/// Keeps the lines and tabs, and nothing else that moves a cursor.
pub fn as_text(bytes: &[u8]) -> String {
    let text = String::from_utf8_lossy(bytes).replace("\r\n", "\n");
    let line = |line: &str| line.split('\t').map(printable).collect::<Vec<_>>().join("\t");
    text.split('\n').map(line).collect::<Vec<_>>().join("\n")
}

#[cfg(test)]
mod tests {
    #[test]
    fn escapes_are_spelled_out_and_lines_are_kept() {
        assert_eq!(super::as_text(b"a\tb\r\n\x1b]0;x\x07\rc\xff\n"), "a\tb\n\\u{1b}]0;x\\u{7}\\rc\u{fffd}\n");
    }
}
