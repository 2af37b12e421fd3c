//! The socket calls that a Landlock run may not make, and those that its keeper decides.

use seccompiler::{
    BackendError,
    SeccompCmpOp::{Eq, MaskedEq, Ne},
};

use crate::sandbox::seccomp::{Calls, when};

pub fn refused() -> Result<Calls, BackendError> {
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
    let mut refused: Calls = [(libc::SYS_socket, sockets.clone()), (libc::SYS_socketpair, sockets)].into();
    // TCP Fast Open connects as it sends.
    let fast_open = libc::MSG_FASTOPEN as u64;
    for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        refused.insert(call, vec![when(&[(flags, MaskedEq(fast_open), fast_open)])?]);
    }
    Ok(refused)
}

pub fn brokered() -> Result<Calls, BackendError> {
    Ok([libc::SYS_connect, libc::SYS_bind, libc::SYS_listen].map(|call| (call, Vec::new())).into())
}
