//! The one trait that every kind of connection has.

use tokio::io::{AsyncRead, AsyncWrite};

/// A connection, of whatever kind.
pub trait Io: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<T: AsyncRead + AsyncWrite + Unpin + Send + 'static> Io for T {}
