//! Reads /proc, and tells a process that has gone from one that cannot be read.

use std::{fs, io, path::Path};

use nix::{errno::Errno, sys::signal::kill, unistd::Pid};
use procfs::{FromRead, process::Stat};

/// `None` if the process has gone. One that /proc hides is an error, like any other that cannot be read.
fn unless_gone<T>(pid: i32, read: io::Result<T>) -> io::Result<Option<T>> {
    let error = match read {
        Ok(found) => return Ok(Some(found)),
        Err(error) => error,
    };
    let is_missing = matches!(error.raw_os_error(), Some(libc::ENOENT | libc::ESRCH));
    if is_missing && !is_hidden(pid) {
        return Ok(None);
    }
    Err(io::Error::new(error.kind(), format!("cannot read /proc/{pid}: {error}")))
}

fn is_hidden(pid: i32) -> bool {
    let exists = || kill(Pid::from_raw(pid), None) != Err(Errno::ESRCH);
    // Asked before and after, since the process may be starting or ending just now.
    exists() && !Path::new(&format!("/proc/{pid}")).exists() && exists()
}

/// A file under /proc/PID. A process can put any bytes in its name, and so in several of these files.
pub(super) fn read_proc(pid: i32, file: &str) -> io::Result<Option<String>> {
    let bytes = unless_gone(pid, fs::read(format!("/proc/{pid}/{file}")))?;
    Ok(bytes.map(|bytes| String::from_utf8_lossy(&bytes).into()))
}

fn numbers_in(directory: &str) -> io::Result<Vec<i32>> {
    let mut numbers = Vec::new();
    for entry in fs::read_dir(directory)? {
        if let Some(name) = entry?.file_name().to_str()
            && let Ok(number) = name.parse()
        {
            numbers.push(number);
        }
    }
    Ok(numbers)
}

pub(super) fn all_pids() -> io::Result<Vec<i32>> {
    numbers_in("/proc")
}

pub(super) fn threads(pid: i32) -> io::Result<Vec<i32>> {
    Ok(unless_gone(pid, numbers_in(&format!("/proc/{pid}/task")))?.unwrap_or_default())
}

pub(super) fn try_stat(pid: i32) -> io::Result<Option<Stat>> {
    match read_proc(pid, "stat")? {
        Some(text) => Stat::from_read(text.as_bytes()).map(Some).map_err(io::Error::other),
        None => Ok(None),
    }
}
