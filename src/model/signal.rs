//! Signals by name, since their numbers differ between systems.

use std::{fmt, str::FromStr};

use nix::sys::signal::Signal as Named;

use super::string_serde;

/// A signal, written as `SIGTERM`. One without a name (the real-time range) is written as `SIG34`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Signal(i32);

#[derive(Debug, thiserror::Error)]
#[error("{0:?} is not a signal; use a name such as SIGTERM or SIGINT")]
pub struct UnknownSignal(String);

impl Signal {
    pub const HUP: Self = Self(libc::SIGHUP);
    pub const INT: Self = Self(libc::SIGINT);
    pub const QUIT: Self = Self(libc::SIGQUIT);
    pub const KILL: Self = Self(libc::SIGKILL);
    pub const USR1: Self = Self(libc::SIGUSR1);
    pub const USR2: Self = Self(libc::SIGUSR2);
    pub const PIPE: Self = Self(libc::SIGPIPE);
    pub const TERM: Self = Self(libc::SIGTERM);
    pub const CONT: Self = Self(libc::SIGCONT);
    pub const STOP: Self = Self(libc::SIGSTOP);
    pub const TSTP: Self = Self(libc::SIGTSTP);

    pub fn from_number(number: i32) -> Option<Self> {
        (1..=64).contains(&number).then_some(Self(number))
    }

    pub fn number(self) -> i32 {
        self.0
    }

    /// What a shell reports for a command that this signal ended.
    pub fn exit_code(self) -> u8 {
        128 + self.0 as u8
    }

    /// Whether the signal ends or pauses a job, and so goes to the whole process group as a terminal's would.
    /// The others carry a meaning that the main process defines, and would only kill its children.
    pub(crate) fn is_for_the_job(self) -> bool {
        [Self::HUP, Self::INT, Self::QUIT, Self::KILL, Self::TERM, Self::CONT, Self::STOP, Self::TSTP]
            .contains(&self)
    }
}

impl FromStr for Signal {
    type Err = UnknownSignal;

    fn from_str(text: &str) -> Result<Self, UnknownSignal> {
        let upper = text.to_ascii_uppercase();
        let bare = upper.strip_prefix("SIG").unwrap_or(&upper);
        let number =
            format!("SIG{bare}").parse::<Named>().map(|named| named as i32).or_else(|_| bare.parse());
        number.ok().and_then(Self::from_number).ok_or_else(|| UnknownSignal(text.into()))
    }
}

impl fmt::Display for Signal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match Named::try_from(self.0) {
            Ok(named) => f.write_str(named.as_str()),
            Err(_) => write!(f, "SIG{}", self.0),
        }
    }
}

string_serde!(Signal);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_the_usual_spellings() {
        for text in ["SIGTERM", "term", "15"] {
            assert_eq!(text.parse::<Signal>().unwrap().to_string(), "SIGTERM");
        }
        assert_eq!("SIG34".parse::<Signal>().unwrap().to_string(), "SIG34");
        for text in ["", "0", "-9", "SIGNOPE", "65"] {
            assert!(text.parse::<Signal>().is_err(), "{text}");
        }
    }
}
