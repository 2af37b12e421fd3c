//! The operating system, behind safe functions. This is the only module that may use `unsafe`.

#![allow(unsafe_code)]

#[cfg(not(all(target_os = "linux", any(target_arch = "x86_64", target_arch = "aarch64"))))]
compile_error!("pinfold runs on Linux, on x86-64 and aarch64");

pub mod cgroup;
pub mod disk;
pub mod fd;
pub mod net;
pub mod notify;
pub mod privilege;
pub mod process;
pub mod socket;
pub mod spawn;
pub mod terminal;
pub mod time;
pub mod tree;
pub mod user;
pub mod watch;
