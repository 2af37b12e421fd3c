//! Wall-clock moments, for the record only. Deadlines use the monotonic clock.

use std::{fmt, str::FromStr, time::Duration};

use super::string_serde;

/// A moment, to the millisecond. Written as RFC 3339 in UTC.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Timestamp(i64);

impl Timestamp {
    /// The last moment that RFC 3339 can spell in every time zone.
    const LATEST: i64 = 253_402_000_000_000;

    pub fn now() -> Self {
        Self::from_millis(jiff::Timestamp::now().as_millisecond())
    }

    pub fn from_millis(since_1970: i64) -> Self {
        Self(since_1970.clamp(0, Self::LATEST))
    }

    pub fn as_millis(self) -> i64 {
        self.0
    }

    /// The time from `earlier` to this moment; zero if the clock was set back between them.
    pub fn since(self, earlier: Self) -> Duration {
        Duration::from_millis((self.0 - earlier.0).try_into().unwrap_or(0))
    }

    pub(crate) fn before(self, span: super::Span) -> Self {
        Self::from_millis(self.0 - span.as_millis() as i64)
    }

    pub(crate) fn to_jiff(self) -> jiff::Timestamp {
        jiff::Timestamp::from_millisecond(self.0).unwrap_or_default()
    }
}

impl FromStr for Timestamp {
    type Err = jiff::Error;

    fn from_str(text: &str) -> Result<Self, jiff::Error> {
        Ok(Self::from_millis(text.parse::<jiff::Timestamp>()?.as_millisecond()))
    }
}

impl fmt::Display for Timestamp {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.3}", self.to_jiff())
    }
}

string_serde!(Timestamp);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_number_is_a_valid_time() {
        for millis in [i64::MIN, 0, 1_798_178_400_120, i64::MAX] {
            let time = Timestamp::from_millis(millis);
            assert_eq!(time.to_string().parse::<Timestamp>().unwrap(), time);
        }
        assert_eq!(Timestamp::from_millis(1_798_178_400_120).to_string(), "2026-12-25T06:00:00.120Z");
    }
}
