//! Connections out of a run and into it: checked dialling, published ports, and the bytes that they carry.

pub mod dial;
pub mod ports;
pub mod post;
pub mod splice;
pub mod traffic;
pub mod tunnel;
pub mod upstream;

use tokio::io::{AsyncRead, AsyncWrite};

pub use self::{post::post, traffic::Traffic};

/// A connection, of whatever kind.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}
