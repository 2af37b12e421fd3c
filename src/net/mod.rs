//! Connections out of a run and into it: checked dialling, names, published ports, and the bytes that they carry.

mod connect;
pub mod dial;
pub mod dns;
pub mod host_resolver;
pub mod made_up;
#[cfg_attr(target_os = "macos", path = "no_namespace.rs")]
pub mod namespace;
pub mod ports;
pub mod post;
pub mod splice;
pub mod tls;
pub mod traffic;
pub mod tunnel;
pub mod upstream;
mod verify;

pub use self::{post::post, traffic::Traffic};
pub use crate::sys::stream::Io;
