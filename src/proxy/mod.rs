//! A run's only way out: a proxy that lives in its keeper and serves that run alone.

mod abrupt;
pub(crate) mod authority;
mod credential_filter;
mod forward;
pub mod helpers;
mod intercept;
mod notice;
pub(crate) mod push;
mod scrub;
mod server;
pub(crate) mod socks;
mod token;
mod vault;

pub use self::{
    authority::{Tls, bundle},
    notice::{Asker, Notice, Question, Subject},
    server::{Listener, Proxy},
    token::Token,
    vault::Vault,
};
