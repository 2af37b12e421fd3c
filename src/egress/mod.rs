//! A run's only way out: an HTTP proxy that lives in its keeper and serves that run alone.

mod dial;
mod forward;
mod proxy;
mod traffic;

pub use proxy::{Blocked, Proxy};
pub use traffic::Traffic;
