//! The operating system, behind safe functions. This is the only module that may use `unsafe`.
//!
//! What differs between systems is in `linux/` and `macos/`, under the same names.

#![allow(unsafe_code)]

#[cfg(not(all(
    any(target_os = "linux", target_os = "macos"),
    any(target_arch = "x86_64", target_arch = "aarch64")
)))]
compile_error!("pinfold runs on Linux and macOS, on x86-64 and aarch64");

#[cfg_attr(target_os = "linux", path = "linux/mod.rs")]
#[cfg_attr(target_os = "macos", path = "macos/mod.rs")]
mod os;

pub mod cgroup;
pub mod disk;
pub mod fd;
pub mod heap;
pub mod hosts;
pub mod inherited;
pub mod layout;
pub mod net;
pub mod path;
pub mod process;
pub mod quota;
mod records;
pub mod socket;
pub mod spawn;
pub mod sqlite;
pub mod stream;
pub mod terminal;
pub mod time;
#[cfg(any(target_os = "macos", test))]
mod tracker;
pub mod tree;
pub mod user;
mod wait;

#[cfg(target_os = "linux")]
pub use os::{caller, ipc, namespace, notify, receivers, sockets};
pub use os::{confine, host, landlock, mark, privilege, states, watch};
