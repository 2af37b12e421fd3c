//! What each process of a run is doing, as /proc shows it.

use std::{fs, io};

use procfs::{Current, Uptime, process::Stat};

use super::tree::{command_line, descendants};
use crate::model::ProcessState;

/// Up to `limit` of the processes below `root`, parents first.
pub fn below(root: i32, limit: usize) -> io::Result<Vec<ProcessState>> {
    let uptime = Uptime::current().map_or(0, |uptime| (uptime.uptime * 1000.0) as u64);
    let millis = |ticks: u64| ticks * 1000 / procfs::ticks_per_second();
    let describe = |stat: Stat| ProcessState {
        pid: stat.pid,
        parent: stat.ppid,
        command: command_line(stat.pid).filter(|words| words != &[""]).unwrap_or(vec![stat.comm.clone()]),
        state: match stat.state {
            'R' => "running",
            'D' => "uninterruptible",
            'T' | 't' => "stopped",
            'Z' | 'X' => "zombie",
            _ => "sleeping",
        }
        .into(),
        cpu_time_ms: millis(stat.utime + stat.stime),
        age_ms: uptime.saturating_sub(millis(stat.starttime)),
        blocked_on: match stat.state {
            'S' | 'D' => system_call(stat.pid).or_else(|| wait_channel(stat.pid)),
            _ => None,
        },
    };
    Ok(descendants(root)?.into_iter().take(limit).map(describe).collect())
}

/// The call that the main thread is in, where this process may trace it.
fn system_call(pid: i32) -> Option<String> {
    let line = fs::read_to_string(format!("/proc/{pid}/syscall")).ok()?;
    let mut fields = line.split(' ');
    let (call, first) = (fields.next()?.parse::<i64>().ok()?, fields.next()?.strip_prefix("0x")?);
    let on_file = |doing: &str| Some(format!("{doing} {}", file(pid, u32::from_str_radix(first, 16).ok()?)?));
    let what = match call {
        libc::SYS_read | libc::SYS_readv | libc::SYS_recvfrom | libc::SYS_recvmsg | libc::SYS_splice => {
            return on_file("reading");
        }
        libc::SYS_write | libc::SYS_writev | libc::SYS_sendto | libc::SYS_sendmsg => {
            return on_file("writing");
        }
        libc::SYS_flock | libc::SYS_fcntl => return on_file("locking"),
        libc::SYS_wait4 | libc::SYS_waitid => "a child process",
        libc::SYS_nanosleep | libc::SYS_clock_nanosleep => "a timer",
        libc::SYS_futex => "a lock, or another thread",
        libc::SYS_connect => "connecting",
        libc::SYS_accept | libc::SYS_accept4 => "an incoming connection",
        libc::SYS_openat => "opening a file",
        libc::SYS_rt_sigsuspend | libc::SYS_rt_sigtimedwait => "a signal",
        _ => return None,
    };
    Some(what.into())
}

fn file(pid: i32, fd: u32) -> Option<String> {
    let target = fs::read_link(format!("/proc/{pid}/fd/{fd}")).ok()?.to_string_lossy().into_owned();
    let target = target.split_once(":[").map_or(target.clone(), |(kind, _)| format!("a {kind}"));
    Some(
        ["stdin", "stdout", "stderr"]
            .get(fd as usize)
            .map_or(target.clone(), |name| format!("{name} ({target})")),
    )
}

/// The kernel function in which it sleeps. The calls that poll differ between architectures, and show here.
fn wait_channel(pid: i32) -> Option<String> {
    let name = fs::read_to_string(format!("/proc/{pid}/wchan")).ok().filter(|name| name != "0")?;
    Some(if name.contains("poll") || name.contains("select") {
        "input on any of its files or sockets".into()
    } else {
        name
    })
}
