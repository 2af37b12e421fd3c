//! Durations and sizes as people write them.

use std::{fmt, str::FromStr, time::Duration};

use super::Dollars;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de};

#[derive(Debug, thiserror::Error)]
pub enum UnitError {
    #[error("{0:?} is not a duration; write a number and a unit, such as \"500ms\", \"90s\" or \"1h 30m\"")]
    Duration(String),
    #[error("{0:?} is too long; the maximum is 3650 days")]
    TooLong(String),
    #[error("{0:?} is not a size; write a number and a unit, such as \"512MiB\" or \"4G\"")]
    Size(String),
    #[error("a limit of {0:?} allows nothing; write \"none\" for no limit")]
    Zero(String),
    #[error("{0:?} is not a number above zero; write one such as 5 or 0.50, or for tokens 500k or 2M")]
    Number(String),
}

/// A duration to the millisecond, of at most ten years so that no deadline overflows.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(u64);

impl Span {
    pub const MAX: Self = Self(3650 * 24 * 3600 * 1000);

    pub fn from_millis(millis: u64) -> Option<Self> {
        (millis <= Self::MAX.0).then_some(Self(millis))
    }

    pub const fn from_secs(seconds: u32) -> Self {
        Self(seconds as u64 * 1000)
    }

    pub fn as_millis(self) -> u64 {
        self.0
    }

    pub fn duration(self) -> Duration {
        Duration::from_millis(self.0)
    }
}

impl From<Duration> for Span {
    fn from(duration: Duration) -> Self {
        Self(duration.as_millis().min(Self::MAX.0.into()) as u64)
    }
}

impl FromStr for Span {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        // In lower case, because the parser takes "15M" for months and nobody means that.
        let duration = humantime::parse_duration(&text.trim().to_lowercase())
            .map_err(|_| UnitError::Duration(text.into()))?;
        let millis = u64::try_from(duration.as_nanos().div_ceil(1_000_000)).ok();
        millis.and_then(Self::from_millis).ok_or_else(|| UnitError::TooLong(text.into()))
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        const DAY: u64 = 24 * 3600 * 1000;
        match self.0 {
            whole if whole > 0 && whole.is_multiple_of(DAY) => write!(f, "{}d", whole / DAY),
            _ => humantime::format_duration(self.duration()).fmt(f),
        }
    }
}

/// A number of bytes. `K`, `M`, `G` and `T` are powers of 1024, with or without `B` or `iB`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Size(pub u64);

const SIZE_UNITS: [(u32, &str); 4] = [(40, "TiB"), (30, "GiB"), (20, "MiB"), (10, "KiB")];

impl Size {
    /// Rounded, for a table or a sentence.
    pub(crate) fn rounded(self) -> String {
        match SIZE_UNITS.into_iter().find(|(shift, _)| self.0 >> shift > 0) {
            Some((shift, unit)) => format!("{:.1}{unit}", self.0 as f64 / (1u64 << shift) as f64),
            None => self.to_string(),
        }
    }
}

impl FromStr for Size {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        let size = parse_size::Config::new().with_binary().parse_size(text.trim());
        size.map(Self).map_err(|_| UnitError::Size(text.into()))
    }
}

impl fmt::Display for Size {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match SIZE_UNITS.into_iter().find(|(shift, _)| self.0 > 0 && self.0.trailing_zeros() >= *shift) {
            Some((shift, unit)) => write!(f, "{}{unit}", self.0 >> shift),
            None => write!(f, "{}B", self.0),
        }
    }
}

/// A limit above zero, or `"none"`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Limit<T>(pub Option<T>);

/// What a [`Limit`] can be a limit on.
pub trait Quantity: Sized + Default + PartialEq + fmt::Display {
    fn read(text: &str) -> Result<Self, UnitError>;
}

impl Quantity for Span {
    fn read(text: &str) -> Result<Self, UnitError> {
        text.parse()
    }
}

impl Quantity for Size {
    fn read(text: &str) -> Result<Self, UnitError> {
        text.parse()
    }
}

impl Quantity for u32 {
    fn read(text: &str) -> Result<Self, UnitError> {
        text.trim().parse().map_err(|_| UnitError::Number(text.into()))
    }
}

/// A number of tokens: `500000`, or with `k` for a thousand and `M` for a million.
impl Quantity for u64 {
    fn read(text: &str) -> Result<Self, UnitError> {
        let digits = text.trim().replace('_', "");
        let count = parse_size::parse_size(&digits).ok().filter(|_| !digits.to_lowercase().ends_with('b'));
        count.ok_or_else(|| UnitError::Number(text.into()))
    }
}

impl Quantity for Dollars {
    fn read(text: &str) -> Result<Self, UnitError> {
        let amount = text.trim().trim_start_matches('$').parse().ok();
        amount
            .filter(|amount| (0.0..=1e9).contains(amount))
            .map(Self)
            .ok_or_else(|| UnitError::Number(text.into()))
    }
}

/// A number of processors: `1.5`, or `"150%"`.
impl Quantity for f64 {
    fn read(text: &str) -> Result<Self, UnitError> {
        let (digits, scale) =
            text.trim().strip_suffix('%').map_or((text.trim(), 1.0), |digits| (digits, 100.0));
        let count = digits.parse::<f64>().ok().map(|number| number / scale);
        count.filter(|count| (0.0..=1e6).contains(count)).ok_or_else(|| UnitError::Number(text.into()))
    }
}

impl<T: Quantity> FromStr for Limit<T> {
    type Err = UnitError;

    fn from_str(text: &str) -> Result<Self, UnitError> {
        if text.trim().eq_ignore_ascii_case("none") {
            return Ok(Self(None));
        }
        match T::read(text)? {
            zero if zero == T::default() => Err(UnitError::Zero(text.into())),
            amount => Ok(Self(Some(amount))),
        }
    }
}

impl<T: fmt::Display> fmt::Display for Limit<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.0 {
            Some(amount) => amount.fmt(f),
            None => f.write_str("none"),
        }
    }
}

/// Reads a string or a bare number as text, so that `wall = 90` gets the same advice as `wall = "90"`.
fn from_text<'de, D: Deserializer<'de>, T: FromStr<Err = UnitError>>(deserializer: D) -> Result<T, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a number with its unit, in quotes")]
    enum Written {
        Text(String),
        Whole(i64),
        Fraction(f64),
    }
    let text = match Written::deserialize(deserializer)? {
        Written::Text(text) => text,
        Written::Whole(number) => number.to_string(),
        Written::Fraction(number) => number.to_string(),
    };
    text.parse().map_err(de::Error::custom)
}

macro_rules! unit_serde {
    ($($type:ty),*) => {$(
        impl Serialize for $type {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $type {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                from_text(deserializer)
            }
        }
    )*};
}
unit_serde!(Span, Size, Limit<Span>, Limit<Size>, Limit<u32>, Limit<f64>, Limit<u64>, Limit<Dollars>);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn reads_durations_as_people_write_them() {
        let cases = [
            ("90s", 90_000),
            ("1h 30m", 5_400_000),
            ("1h30m", 5_400_000),
            ("1.5h", 5_400_000),
            (" 15 min ", 900_000),
            ("15M", 900_000),
            ("1500ms", 1500),
            ("1us", 1),
            ("90d", 7_776_000_000),
            ("45d 1h", 3_891_600_000),
        ];
        for (text, millis) in cases {
            let span: Span = text.parse().unwrap();
            assert_eq!(
                (span.as_millis(), span.to_string().parse::<Span>().unwrap()),
                (millis, span),
                "{text}"
            );
        }
        for text in ["", "90", "-1s", "soon", "1:30", "11years", "99999999999999999999h"] {
            assert!(text.parse::<Span>().is_err(), "{text}");
        }
    }

    #[test]
    fn every_size_unit_is_binary() {
        for text in ["4G", "4g", "4GB", "4GiB", "4 gib", "4096M", "4294967296"] {
            assert_eq!(text.parse::<Size>().unwrap().to_string(), "4GiB", "{text}");
        }
        assert_eq!("1.5K".parse::<Size>().unwrap().to_string(), "1536B");
        for text in ["", "-1G", "lots", "1,5G"] {
            assert!(text.parse::<Size>().is_err(), "{text}");
        }
    }

    #[test]
    fn a_limit_is_above_zero_or_none() {
        assert_eq!("None".parse::<Limit<Span>>().unwrap(), Limit(None));
        assert_eq!("150%".parse::<Limit<f64>>().unwrap(), Limit(Some(1.5)));
        assert!("0s".parse::<Limit<Span>>().unwrap_err().to_string().contains("\"none\""));
        assert!("NaN".parse::<Limit<f64>>().is_err());
    }
}
