//! A run's only way out: a proxy that lives in its keeper and serves that run alone.

mod abrupt;
mod authority;
mod dial;
mod forward;
mod gate;
pub mod helpers;
mod intercept;
mod notice;
pub mod ports;
mod post;
mod proxy;
pub(crate) mod push;
mod scrub;
pub(crate) mod socks;
mod splice;
mod token;
mod traffic;
mod tunnel;
mod upstream;
mod vault;

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::{
    authority::{Tls, bundle},
    notice::{Asker, Notice, Question, Subject},
    post::post,
    proxy::{Listener, Proxy},
    token::Token,
    traffic::Traffic,
    vault::Vault,
};

/// A connection, of whatever kind.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}
