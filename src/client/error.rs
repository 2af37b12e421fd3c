//! How a call to the daemon can fail.

use std::{io, path::PathBuf};

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("cannot reach the daemon at {}: {cause}; {}", socket.display(), advice(socket, cause))]
    Unreachable { socket: PathBuf, cause: io::Error },
    #[error("the daemon did not start: {0}")]
    NotStarted(String),
    #[error("the connection to the daemon was lost: {0}")]
    Lost(String),
    /// The daemon's own refusal. `code` is one of those in docs/api.md.
    #[error("{message}")]
    Refused { status: u16, code: String, message: String },
    #[error("cannot understand the daemon, which may be another version: {0}")]
    Protocol(String),
}

fn advice(socket: &std::path::Path, cause: &io::Error) -> &'static str {
    if socket.starts_with("https:") || socket.starts_with("http:") {
        return "check that a gateway listens there, and that PINFOLD_CA_FILE has the authority of its certificate";
    }
    match cause.kind() {
        io::ErrorKind::PermissionDenied => {
            "join the group that owns it, or set PINFOLD_HOME for a daemon of your own"
        }
        io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock => {
            "it is frozen, or still starting; resume it with SIGCONT or restart it, which keeps its runs"
        }
        _ => "start it with `systemctl start pinfold` or `pinfold serve`",
    }
}

impl Error {
    /// Whether nothing listens on the socket.
    pub fn is_no_daemon(&self) -> bool {
        matches!(self, Self::Unreachable { cause, .. } if is_absent(cause))
    }

    /// Whether a daemon has the socket, and answers nothing.
    pub fn is_frozen(&self) -> bool {
        let Self::Unreachable { cause, .. } = self else { return false };
        matches!(cause.kind(), io::ErrorKind::TimedOut | io::ErrorKind::WouldBlock)
    }

    pub fn has_code(&self, wanted: &str) -> bool {
        matches!(self, Self::Refused { code, .. } if code == wanted)
    }
}

pub fn is_absent(error: &io::Error) -> bool {
    matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::ConnectionRefused)
}
