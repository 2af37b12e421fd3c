//! The socket calls that a Landlock run may not make, and those that its keeper decides.

use seccompiler::{
    BackendError, SeccompCmpArgLen,
    SeccompCmpOp::{Eq, MaskedEq, Ne},
    SeccompCondition, SeccompRule,
};

use crate::sandbox::seccomp::{Calls, when};

const REFUSED_OPTIONS: [(i32, &[i32]); 5] = [
    // The first two send a packet for loopback out of another interface. With the third, a send that the keeper
    // makes would have to leave the keeper's memory in the kernel's hands.
    (libc::SOL_SOCKET, &[libc::SO_BINDTODEVICE, libc::SO_BINDTOIFINDEX, libc::SO_ZEROCOPY]),
    // Source routes and interfaces lead to other hosts, and joining a multicast group tells the network.
    (
        libc::IPPROTO_IP,
        &[
            libc::IP_OPTIONS,
            libc::IP_UNICAST_IF,
            libc::IP_ADD_MEMBERSHIP,
            libc::IP_ADD_SOURCE_MEMBERSHIP,
            libc::MCAST_JOIN_GROUP,
            libc::MCAST_JOIN_SOURCE_GROUP,
        ],
    ),
    (
        libc::IPPROTO_IPV6,
        &[
            libc::IPV6_RTHDR,
            libc::IPV6_2292RTHDR,
            libc::IPV6_2292PKTOPTIONS,
            libc::IPV6_PKTINFO,
            libc::IPV6_UNICAST_IF,
            libc::IPV6_ADD_MEMBERSHIP,
            libc::MCAST_JOIN_GROUP,
            libc::MCAST_JOIN_SOURCE_GROUP,
        ],
    ),
    // These two put a packet off until after its address was judged.
    (libc::IPPROTO_TCP, &[libc::TCP_FASTOPEN_CONNECT]),
    (libc::IPPROTO_UDP, &[libc::UDP_CORK]),
];

fn of_type(family: i32, kind: i32) -> Result<SeccompRule, BackendError> {
    when(&[(0, Eq, family as u64), (1, MaskedEq(0xf), kind as u64)])
}

pub fn refused() -> Result<Calls, BackendError> {
    let [unix, inet, inet6, netlink] =
        [libc::AF_UNIX, libc::AF_INET, libc::AF_INET6, libc::AF_NETLINK].map(|family| family as u64);
    let mut sockets = vec![
        when(&[(0, Ne, unix), (0, Ne, inet), (0, Ne, inet6), (0, Ne, netlink)])?,
        when(&[(0, Eq, netlink), (2, Ne, libc::NETLINK_ROUTE as u64)])?,
        of_type(libc::AF_UNIX, libc::SOCK_RAW)?,
    ];
    for family in [libc::AF_INET, libc::AF_INET6] {
        let (tcp, udp) = (libc::IPPROTO_TCP as u64, libc::IPPROTO_UDP as u64);
        sockets.push(when(&[(0, Eq, family as u64), (2, Ne, 0), (2, Ne, tcp), (2, Ne, udp)])?);
        for kind in libc::SOCK_RAW..16 {
            sockets.push(of_type(family, kind)?);
        }
    }
    let mut options = Vec::new();
    for (level, names) in REFUSED_OPTIONS {
        for name in names {
            // With no value, a call only clears the option, as sshd does with IP_OPTIONS.
            options.push(when(&[(1, Eq, level as u64), (2, Eq, *name as u64), (4, Ne, 0)])?);
        }
    }
    let mut refused: Calls = [
        (libc::SYS_socket, sockets.clone()),
        (libc::SYS_socketpair, sockets),
        (libc::SYS_setsockopt, options),
    ]
    .into();
    // TCP Fast Open connects as it sends.
    let fast_open = libc::MSG_FASTOPEN as u64;
    for (call, flags) in [(libc::SYS_sendto, 3), (libc::SYS_sendmsg, 2), (libc::SYS_sendmmsg, 3)] {
        refused.insert(call, vec![when(&[(flags, MaskedEq(fast_open), fast_open)])?]);
    }
    Ok(refused)
}

/// Its flags are in memory, so the keeper could not tell which processes share their descriptors.
pub fn missing() -> Calls {
    [(libc::SYS_clone3, Vec::new())].into()
}

pub fn brokered() -> Result<Calls, BackendError> {
    let always = [
        libc::SYS_connect,
        libc::SYS_bind,
        libc::SYS_listen,
        libc::SYS_sendmsg,
        libc::SYS_sendmmsg,
        libc::SYS_getpeername,
    ];
    let mut calls: Calls = always.map(|call| (call, Vec::new())).into();
    // All 64 bits of the pointer count.
    let has_address = SeccompRule::new(vec![SeccompCondition::new(4, SeccompCmpArgLen::Qword, Ne, 0)?])?;
    let (files, thread) = (libc::CLONE_FILES as u64, libc::CLONE_THREAD as u64);
    calls.extend([
        (
            libc::SYS_socket,
            vec![of_type(libc::AF_INET, libc::SOCK_DGRAM)?, of_type(libc::AF_INET6, libc::SOCK_DGRAM)?],
        ),
        (libc::SYS_sendto, vec![has_address.clone()]),
        (libc::SYS_recvfrom, vec![has_address]),
        // Resolvers pass no flags. Programs that talk over Unix sockets mostly do, and are spared the detour.
        (libc::SYS_recvmsg, vec![when(&[(2, Eq, 0)])?]),
        (libc::SYS_clone, vec![when(&[(0, MaskedEq(files | thread), files)])?]),
    ]);
    Ok(calls)
}
