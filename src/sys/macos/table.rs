//! Reads the kernel's table of processes. Only root sees those of other users.

use std::{mem::MaybeUninit, ptr};

use nix::{
    errno::Errno,
    unistd::{Pid, getsid},
};

use crate::{model::ProcessId, sys::tracker::ProcessRow};

const PROC_PIDFDSOCKETINFO: i32 = 3;
const SOCKINFO_TCP: i32 = 2;
/// As the argument of PROC_PIDTBSDINFO, this finds a process that has exited and is not yet reaped, too.
const WITH_ZOMBIES: u64 = 1;

/// `struct socket_fdinfo` of <sys/proc_info.h>, which the libc crate lacks, with only the fields that are used.
#[repr(C, align(8))]
struct SocketInfo {
    _common: [u8; 256],
    kind: i32,
    _reserved: u32,
    /// In network byte order, as is the next.
    far_port: i32,
    own_port: i32,
    _rest: [u8; 520],
}

/// # Safety
///
/// `T` must be the structure that `flavor` fills in, and valid as all zeroes.
unsafe fn info<T>(pid: i32, flavor: i32, argument: u64) -> nix::Result<T> {
    let (mut found, size) = (MaybeUninit::<T>::zeroed(), size_of::<T>() as i32);
    // SAFETY: `found` is writable for `size` bytes, and the caller vouches that what it then holds is a `T`.
    unsafe {
        match libc::proc_pidinfo(pid, flavor, argument, found.as_mut_ptr().cast(), size) {
            1.. => Ok(found.assume_init()),
            _ => Err(Errno::last()),
        }
    }
}

pub fn basics(pid: i32) -> nix::Result<libc::proc_bsdinfo> {
    // SAFETY: that is this flavor's structure, and it holds only integers.
    unsafe { info(pid, libc::PROC_PIDTBSDINFO, WITH_ZOMBIES) }
}

pub fn task(pid: i32) -> Option<libc::proc_taskinfo> {
    // SAFETY: that is this flavor's structure, and it holds only integers.
    unsafe { info(pid, libc::PROC_PIDTASKINFO, 0) }.ok()
}

pub fn id(process: &libc::proc_bsdinfo) -> ProcessId {
    ProcessId {
        pid: process.pbi_pid as i32,
        start: process.pbi_start_tvsec * 1_000_000 + process.pbi_start_tvusec,
    }
}

/// The memory that is charged to the process, as Activity Monitor shows it.
pub fn footprint(pid: i32) -> Option<u64> {
    // SAFETY: the structure holds only integers, and is the one that this flavor fills in. The parameter's type
    // says pointer to pointer, but the call takes the structure's own address.
    unsafe {
        let mut usage: libc::rusage_info_v0 = std::mem::zeroed();
        (libc::proc_pid_rusage(pid, libc::RUSAGE_INFO_V0, (&raw mut usage).cast()) == 0)
            .then_some(usage.ri_phys_footprint)
    }
}

pub fn rows() -> Vec<ProcessRow> {
    // SAFETY: with no buffer, the call only counts.
    let count = unsafe { libc::proc_listallpids(ptr::null_mut(), 0) };
    // With room for those that start meanwhile.
    let mut pids = vec![0i32; count.max(0) as usize + 256];
    // SAFETY: `pids` is writable for the size that is given, in bytes.
    let count = unsafe { libc::proc_listallpids(pids.as_mut_ptr().cast(), size_of_val(&*pids) as i32) };
    pids.truncate(count.max(0) as usize);
    let row = |pid: i32| {
        let found = basics(pid).ok()?;
        Some(ProcessRow {
            id: id(&found),
            parent: found.pbi_ppid as i32,
            group: found.pbi_pgid as i32,
            session: getsid(Some(Pid::from_raw(pid))).ok().map(Pid::as_raw),
            is_alive: found.pbi_status != libc::SZOMB,
        })
    };
    pids.into_iter().filter(|pid| *pid > 0).filter_map(row).collect()
}

pub fn command_line(pid: i32) -> Option<Vec<String>> {
    let mut name = [libc::CTL_KERN, libc::KERN_PROCARGS2, pid];
    let mut ask = |buffer: &mut [u8]| {
        let mut length = buffer.len();
        let place = if length == 0 { ptr::null_mut() } else { buffer.as_mut_ptr().cast() };
        // SAFETY: `name` has three parts, and `place` is writable for `length` bytes or null, which asks the size.
        let result = unsafe { libc::sysctl(name.as_mut_ptr(), 3, place, &mut length, ptr::null_mut(), 0) };
        (result == 0).then_some(length)
    };
    // Given no room to spare, the kernel can leave out the start.
    let mut bytes = vec![0; ask(&mut [])? + 64];
    let length = ask(&mut bytes)?;
    // The count, the program's path, some padding, the arguments, and then the environment.
    let (count, rest) = bytes.get(..length)?.split_first_chunk()?;
    let words = rest.split(|byte| *byte == 0).skip(1).skip_while(|word| word.is_empty());
    Some(
        words
            .take(u32::from_ne_bytes(*count) as usize)
            .map(|word| String::from_utf8_lossy(word).into())
            .collect(),
    )
}

/// The near and far port of each of the process's TCP sockets.
pub fn tcp_ports(pid: i32) -> Vec<(u16, u16)> {
    let room = basics(pid).map_or(0, |found| found.pbi_nfiles as usize);
    let mut fds = vec![libc::proc_fdinfo { proc_fd: 0, proc_fdtype: 0 }; room + 1];
    // SAFETY: `fds` is writable for the size that is given, and is an array of this flavor's structure.
    let bytes = unsafe {
        libc::proc_pidinfo(pid, libc::PROC_PIDLISTFDS, 0, fds.as_mut_ptr().cast(), size_of_val(&*fds) as i32)
    };
    fds.truncate(bytes.max(0) as usize / size_of::<libc::proc_fdinfo>());
    let ports = |fd: &libc::proc_fdinfo| {
        // SAFETY: the structure holds only integers, and the kernel writes no more than the size that is given.
        let (socket, written) = unsafe {
            let (mut socket, size): (SocketInfo, _) = (std::mem::zeroed(), size_of::<SocketInfo>() as i32);
            let written =
                libc::proc_pidfdinfo(pid, fd.proc_fd, PROC_PIDFDSOCKETINFO, (&raw mut socket).cast(), size);
            (socket, written)
        };
        (written > 0 && socket.kind == SOCKINFO_TCP)
            .then(|| (u16::from_be(socket.own_port as u16), u16::from_be(socket.far_port as u16)))
    };
    fds.iter().filter(|fd| fd.proc_fdtype == libc::PROX_FDTYPE_SOCKET as u32).filter_map(ports).collect()
}
