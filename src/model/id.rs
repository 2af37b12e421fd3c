//! The name of a run.

use std::{fmt, io, str::FromStr};

use super::string_serde;

const LENGTH: usize = 16;

/// Sixteen random hexadecimal digits. Safe as a file name and in a URL.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct RunId(String);

#[derive(Debug, thiserror::Error)]
#[error("a run's id is {LENGTH} hexadecimal digits")]
pub struct InvalidRunId;

impl RunId {
    pub(crate) fn random() -> io::Result<Self> {
        Ok(Self(format!("{:016x}", getrandom::u64().map_err(io::Error::other)?)))
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// Whether some id could start with `text`.
    pub(crate) fn could_start_with(text: &str) -> bool {
        (1..=LENGTH).contains(&text.len()) && text.bytes().all(|b| matches!(b, b'0'..=b'9' | b'a'..=b'f'))
    }
}

impl FromStr for RunId {
    type Err = InvalidRunId;

    fn from_str(text: &str) -> Result<Self, InvalidRunId> {
        if text.len() == LENGTH && Self::could_start_with(text) {
            Ok(Self(text.into()))
        } else {
            Err(InvalidRunId)
        }
    }
}

impl fmt::Display for RunId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.pad(&self.0)
    }
}

string_serde!(RunId);
