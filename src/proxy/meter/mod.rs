//! Counts the tokens in a run's calls to models, from the answers that the proxy passes on.
//!
//! The meter reads a copy of each answer, and never holds an answer back. It reads a request whole before the request is
//! sent, so that a call which must not be made is not.

pub(crate) mod framing;
mod http;
mod tally;
mod websocket;
pub(crate) mod wire;

pub use self::tally::{Limited, Meter, Passage};
pub(super) use self::{
    http::{count_answer, prepare},
    websocket::join_websocket,
};
