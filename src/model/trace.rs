//! A run's place in a distributed trace (W3C Trace Context). The id of its span is the run's own.

use std::io;

use serde::{Deserialize, Serialize};

use super::RunId;

/// What the standard says that everyone must be able to pass on.
const MAX_STATE: usize = 512;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    pub id: String,
    /// The caller's span.
    pub parent: Option<String>,
    pub sampled: bool,
    pub state: Option<String>,
}

impl Trace {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            id: format!("{}{}", RunId::random()?, RunId::random()?),
            parent: None,
            sampled: true,
            state: None,
        })
    }

    /// `None` for a `traceparent` that is not valid, which the standard says to ignore.
    pub fn parse(traceparent: &str, tracestate: Option<&str>) -> Option<Self> {
        let is_hex = |text: &str, length| {
            text.len() == length && text.bytes().all(|digit| matches!(digit, b'0'..=b'9' | b'a'..=b'f'))
        };
        let is_id = |text: &str, length| is_hex(text, length) && text.bytes().any(|digit| digit != b'0');
        let [version, id, parent, flags, ref later @ ..] =
            traceparent.trim().split('-').collect::<Vec<_>>()[..]
        else {
            return None;
        };
        let is_known = is_hex(version, 2) && version != "ff" && (version != "00" || later.is_empty());
        let state = tracestate.map(str::trim).filter(|state| {
            (1..=MAX_STATE).contains(&state.len()) && state.bytes().all(|byte| (b' '..=b'~').contains(&byte))
        });
        if !(is_known && is_id(id, 32) && is_id(parent, 16) && is_hex(flags, 2)) {
            return None;
        }
        Some(Self {
            id: id.into(),
            parent: Some(parent.into()),
            sampled: u8::from_str_radix(flags, 16).is_ok_and(|flags| flags & 1 == 1),
            state: state.map(String::from),
        })
    }

    /// The `traceparent` for whatever `run` starts.
    pub fn continued_by(&self, run: &RunId) -> String {
        format!("00-{}-{run}-{:02x}", self.id, u8::from(self.sampled))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_valid_parent_is_continued() {
        let (id, span, run) = ("a".repeat(32), "b".repeat(16), "c".repeat(16));
        let cases = [
            ("00-I-S-01", Some("01")),
            ("00-I-S-02", Some("00")),
            ("01-I-S-03-x", Some("01")),
            ("00-I-S-01-x", None),
            ("ff-I-S-01", None),
            ("00-I-Z-01", None),
            ("00-I-S", None),
            ("00-S-S-01", None),
        ];
        for (written, flags) in cases {
            let parsed = Trace::parse(
                &written.replace('I', &id).replace('S', &span).replace('Z', &"0".repeat(16)),
                Some("a\nb"),
            );
            assert!(parsed.as_ref().is_none_or(|trace| trace.state.is_none()));
            assert_eq!(
                parsed.map(|it| it.continued_by(&run.parse().unwrap())),
                flags.map(|flags| format!("00-{id}-{run}-{flags}")),
                "{written}"
            );
        }
    }
}
