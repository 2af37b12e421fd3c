//! Linux's side of what differs between systems.

pub mod caller;
pub mod confine;
pub mod files;
pub mod host;
pub mod inherited;
pub mod ipc;
pub mod landlock;
pub mod mark;
pub mod namespace;
pub mod notify;
pub mod privilege;
mod proc;
pub mod process;
pub mod receivers;
pub mod socket;
pub mod sockets;
pub mod spawn;
pub mod states;
pub mod tree;
pub mod user;
pub mod watch;
