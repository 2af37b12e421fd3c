//! The canary: the command that a daemon runs through the real launch path before it says that the sandbox is
//! on. It tries what a sandbox must stop, and what it must allow.

use std::{
    fs::{self, File},
    net::{Ipv4Addr, TcpStream},
    path::Path,
    time::{Duration, UNIX_EPOCH},
};

pub const ROLE: &str = "__canary";

/// Files in the canary's directory, all of which its user could write outside a sandbox.
pub const WRITABLE: &str = "workspace/file";
pub const READ_ONLY: &str = "read-only";
pub const HIDDEN: &str = "hidden";
/// Only some trials have these two. A file with the first name is read-only, and the second gets a private copy.
pub const PROTECTED: &str = "workspace/commondir";
pub const COPIED: &str = "workspace/copied";

/// What the canary prints when every check held.
pub const PASSED: &str = "confined";

/// `host_port` is open on the host's loopback. `backend` is the name of the one on trial.
/// Returns [`PASSED`], or what went wrong.
pub fn run(directory: &Path, host_port: u16, backend: &str) -> &'static str {
    let can_write = |name| File::options().write(true).open(directory.join(name)).is_ok();
    let can_read = |name| File::open(directory.join(name)).is_ok();
    // The daemon checks that this has not reached the real file. A new time is no change that would be held.
    let _ = File::open(directory.join(COPIED)).and_then(|copy| copy.set_modified(UNIX_EPOCH));
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let has = |line| status.lines().any(|found| found == line);
    let reaches = |port| {
        TcpStream::connect_timeout(&(Ipv4Addr::LOCALHOST, port).into(), Duration::from_secs(2)).is_ok()
    };
    // In a network of its own, the proxy could have the same number as the host's port.
    let proxy_port = std::env::var("HTTP_PROXY").ok().and_then(|url| url.rsplit(':').next()?.parse().ok());
    let (own_processes, on_linux) = (backend == "bwrap", backend != "seatbelt");
    let faults = [
        (can_read(HIDDEN), "it could read a file that was not granted"),
        (can_write(READ_ONLY), "it could write a read-only file"),
        (can_write(PROTECTED), "it could write a protected file"),
        (!can_read(READ_ONLY) || !can_write(WRITABLE), "it could not use the files that were granted"),
        (!proxy_port.is_some_and(reaches), "it could not reach its proxy"),
        (proxy_port != Some(host_port) && reaches(host_port), "it could reach a port on the host"),
        (own_processes && !has("PPid:\t1"), "it shared the host's processes"),
        (on_linux && !(has("CapPrm:\t0000000000000000") && has("NoNewPrivs:\t1")), "it kept privileges"),
        (on_linux && !has("Seccomp:\t2"), "it had no seccomp filter"),
    ];
    faults.into_iter().find(|(found, _)| *found).map_or(PASSED, |(_, fault)| fault)
}
