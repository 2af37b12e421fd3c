//! The system calls that namespaces would have made harmless, and that Landlock does not cover.

use std::{collections::BTreeMap, io, os::fd::OwnedFd};

use seccompiler::{
    BackendError, BpfProgram, SeccompCmpArgLen,
    SeccompCmpOp::{Eq, MaskedEq, Ne},
    SeccompCondition, SeccompRule,
};

use crate::{
    sandbox::seccomp::{self, Calls, when},
    sys::notify,
};

/// Before this ABI, Landlock lets any file be truncated.
const COVERS_TRUNCATION: u32 = 3;

/// The host's own message queues, semaphores and shared memory.
const HOST_IPC: [i64; 13] = [
    libc::SYS_msgget,
    libc::SYS_msgsnd,
    libc::SYS_msgrcv,
    libc::SYS_msgctl,
    libc::SYS_semget,
    libc::SYS_semop,
    libc::SYS_semtimedop,
    libc::SYS_semctl,
    libc::SYS_shmget,
    libc::SYS_shmat,
    libc::SYS_shmctl,
    libc::SYS_mq_open,
    libc::SYS_mq_unlink,
];

/// Filters this process and all that it starts. Returns the descriptor on which the keeper hears of each
/// `connect`, `bind` and `listen`, and which must never reach the agent. The process has `no_new_privs` already.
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
    let [unix, inet, inet6, netlink] =
        [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| family as u64);
    let of_type = |family, kind: i32| when(&[(0, Eq, family), (1, MaskedEq(0xf), kind as u64)]);
    // Only sockets that must `connect` before they send are left: a datagram carries its own address.
    let mut sockets = vec![
        when(&[(0, Ne, unix), (0, Ne, inet), (0, Ne, inet6), (0, Ne, netlink)])?,
        when(&[(0, Eq, netlink), (2, Ne, libc::NETLINK_ROUTE as u64)])?,
        of_type(unix, libc::SOCK_DGRAM)?,
        of_type(unix, libc::SOCK_RAW)?,
    ];
    for family in [inet, inet6] {
        sockets.push(when(&[(0, Eq, family), (2, Ne, 0), (2, Ne, libc::IPPROTO_TCP as u64)])?);
        for kind in 2..16 {
            sockets.push(of_type(family, kind)?);
        }
    }
    let mut refused: Calls = HOST_IPC.map(|call| (call, Vec::new())).into();
    refused.extend([(libc::SYS_socket, sockets.clone()), (libc::SYS_socketpair, sockets)]);
    // TCP Fast Open connects as it sends.
    let fast_open = libc::MSG_FASTOPEN as u64;
    for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        refused.insert(call, vec![when(&[(flags, MaskedEq(fast_open), fast_open)])?]);
    }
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

    let mut missing = BTreeMap::new();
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
    let calls = [libc::SYS_connect, libc::SYS_bind, libc::SYS_listen].map(|call| (call, Vec::new()));
    let brokered = seccomp::notifying(calls.into())?;
    Ok([seccomp::failing(refused, libc::EPERM)?, seccomp::failing(missing, libc::ENOSYS)?, brokered])
}
