//! A run's only way out: an HTTP proxy that lives in its keeper and serves that run alone.

mod dial;
mod forward;
mod proxy;
mod token;
mod traffic;

pub use proxy::{Asker, Blocked, Listener, Proxy};
pub use token::Token;
pub use traffic::Traffic;
