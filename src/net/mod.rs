//! Connections out of a run and into it: checked dialling, published ports, and the bytes that they carry.

mod connect;
pub mod dial;
pub mod ports;
pub mod post;
pub mod splice;
mod stream;
pub mod tls;
pub mod traffic;
pub mod tunnel;
pub mod upstream;

pub use self::{post::post, stream::Io, traffic::Traffic};
