//! What must hold of each parser, whatever it is given. Each `check` takes any bytes, and panics at a fault.
//!
//! `cargo xtask fuzz` calls them through libFuzzer, and `cargo test` on fixed mutations of the same seeds.

pub mod adapter;
mod dice;
mod diff;
pub mod graphql;
pub mod host;
pub mod log;
pub mod message;
pub mod meter;
pub mod policy;
pub mod push;
mod request;
pub mod respell;
#[cfg(test)]
mod seeded;
pub mod socks;
mod srt;
mod team;
mod trickle;

use std::{
    fmt::{Debug, Display},
    str::FromStr,
};

fn lines(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    input.split(|byte| *byte == b'\n')
}

/// The first few lines that are text. Checks compare them in pairs, so more would only be slow.
fn words(input: &[u8]) -> Vec<&str> {
    lines(input).filter_map(|line| str::from_utf8(line).ok()).take(12).collect()
}

/// A spec stores values as they are printed, and a keeper parses them again.
fn assert_reads_back<T: Display + FromStr<Err: Debug> + PartialEq + Debug>(value: &T) {
    assert_eq!(value.to_string().parse::<T>().as_ref().ok(), Some(value), "printed as {value}");
}
