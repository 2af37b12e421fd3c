//! The system calls that namespaces would have made harmless, and that Landlock does not cover.

use std::{io, os::fd::OwnedFd};

use seccompiler::{
    BackendError, BpfProgram, SeccompCmpArgLen,
    SeccompCmpOp::{Eq, MaskedEq, Ne},
    SeccompCondition, SeccompRule,
};

use super::{served, socket_filter};
use crate::{
    sandbox::seccomp::{self, when},
    sys::notify,
};

/// Before this ABI, Landlock lets any file be truncated.
const COVERS_TRUNCATION: u32 = 3;

/// Filters this thread and all that it starts. Returns the descriptor on which the keeper hears of the
/// calls that it decides, and which must never reach the agent. The process has `no_new_privs` already.
pub fn apply(abi: u32) -> io::Result<OwnedFd> {
    let [refused, missing, brokered] = programs(abi).map_err(io::Error::other)?;
    // First, since `refused` forbids a listener.
    let calls = notify::install(&brokered)?;
    for program in [refused, missing] {
        seccompiler::apply_filter(&program).map_err(io::Error::other)?;
    }
    Ok(calls)
}

fn programs(abi: u32) -> Result<[BpfProgram; 3], BackendError> {
    let mut refused = socket_filter::refused()?;
    // Setting the limits of another of the user's processes is as good as killing it. The limit on locks is the
    // run's mark. All 64 bits of the pointer to a new value count.
    let locks = libc::RLIMIT_LOCKS as u64;
    let changes_mark = SeccompRule::new(vec![
        SeccompCondition::new(1, SeccompCmpArgLen::Dword, Eq, locks)?,
        SeccompCondition::new(2, SeccompCmpArgLen::Qword, Ne, 0)?,
    ])?;
    refused.insert(libc::SYS_prlimit64, vec![when(&[(0, Ne, 0)])?, changes_mark]);
    refused.insert(libc::SYS_setrlimit, vec![when(&[(0, Eq, locks)])?]);
    // The kernel refuses a second listener only while the keeper's is open, and the newest filter's would be asked.
    let (set_filter, listener) =
        (libc::SECCOMP_SET_MODE_FILTER.into(), libc::SECCOMP_FILTER_FLAG_NEW_LISTENER);
    refused.insert(libc::SYS_seccomp, vec![when(&[(0, Eq, set_filter), (1, MaskedEq(listener), listener)])?]);

    let mut missing = socket_filter::missing();
    if abi < COVERS_TRUNCATION {
        let (mask, truncate) = ((libc::O_TRUNC | libc::O_ACCMODE) as u64, libc::O_TRUNC as u64);
        // Modes 0 and 3 open without the right to write, and truncate all the same.
        let unchecked = |flags| {
            [0, 3]
                .into_iter()
                .map(|mode| when(&[(flags, MaskedEq(mask), truncate | mode)]))
                .collect::<Result<_, _>>()
        };
        refused.extend([(libc::SYS_truncate, Vec::new()), (libc::SYS_openat, unchecked(2)?)]);
        #[cfg(target_arch = "x86_64")]
        refused.insert(libc::SYS_open, unchecked(1)?);
        // Its flags are in memory.
        missing.insert(libc::SYS_openat2, Vec::new());
    }
    let mut brokered = socket_filter::brokered()?;
    brokered.extend(served::request::brokered()?);
    let brokered = seccomp::notifying(brokered)?;
    Ok([seccomp::failing(refused, libc::EPERM)?, seccomp::failing(missing, libc::ENOSYS)?, brokered])
}
