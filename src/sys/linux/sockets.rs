//! Socket calls that one process makes for another, with addresses and control messages as the kernel's own bytes.

use std::os::fd::{AsFd, AsRawFd, FromRawFd, OwnedFd};

use nix::errno::Errno;

/// The index of the loopback interface, in every network namespace.
pub const LOOPBACK: i32 = 1;

/// The descriptor is close-on-exec. `kind` may include `SOCK_NONBLOCK`.
pub fn new(family: i32, kind: i32, protocol: i32) -> Result<OwnedFd, Errno> {
    // SAFETY: the call takes plain integers.
    let fd = Errno::result(unsafe { libc::socket(family, kind | libc::SOCK_CLOEXEC, protocol) })?;
    // SAFETY: the call has just made this descriptor, and nothing else owns it.
    Ok(unsafe { OwnedFd::from_raw_fd(fd) })
}

pub fn bind(socket: impl AsFd, address: &[u8]) -> Result<(), Errno> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel only copies the bytes of `address`.
    Errno::result(unsafe { libc::bind(fd, address.as_ptr().cast(), address.len() as _) }).map(drop)
}

pub fn connect(socket: impl AsFd, address: &[u8]) -> Result<(), Errno> {
    let fd = socket.as_fd().as_raw_fd();
    // SAFETY: the kernel only copies the bytes of `address`.
    Errno::result(unsafe { libc::connect(fd, address.as_ptr().cast(), address.len() as _) }).map(drop)
}

pub fn disconnect(socket: impl AsFd) -> Result<(), Errno> {
    connect(socket, &(libc::AF_UNSPEC as u16).to_ne_bytes())
}

/// With whatever backlog the caller gave: nix refuses those that the kernel would only cut down.
pub fn listen(socket: impl AsFd, backlog: i32) -> Result<(), Errno> {
    // SAFETY: the call takes plain integers.
    Errno::result(unsafe { libc::listen(socket.as_fd().as_raw_fd(), backlog) }).map(drop)
}

/// Never waits and raises no signal. `to` and `control` may be empty.
pub fn send(socket: impl AsFd, to: &[u8], data: &[u8], control: &[u8], flags: i32) -> Result<usize, Errno> {
    // With MSG_ZEROCOPY, the kernel would send whatever is in this memory later.
    let flags = (flags & !libc::MSG_ZEROCOPY) | libc::MSG_DONTWAIT | libc::MSG_NOSIGNAL;
    let mut part = libc::iovec { iov_base: data.as_ptr().cast_mut().cast(), iov_len: data.len() };
    // SAFETY: all zeroes is a message with no address, data or control.
    let mut message: libc::msghdr = unsafe { std::mem::zeroed() };
    (message.msg_iov, message.msg_iovlen) = (&mut part, 1);
    if !to.is_empty() {
        (message.msg_name, message.msg_namelen) = (to.as_ptr().cast_mut().cast(), to.len() as _);
    }
    if !control.is_empty() {
        (message.msg_control, message.msg_controllen) =
            (control.as_ptr().cast_mut().cast(), control.len() as _);
    }
    // SAFETY: the kernel only reads the three slices, which outlive the call.
    Errno::result(unsafe { libc::sendmsg(socket.as_fd().as_raw_fd(), &message, flags) })
        .map(|sent| sent as usize)
}

/// An option whose value is an `int`.
pub fn option(socket: impl AsFd, level: i32, name: i32) -> Result<i32, Errno> {
    let (fd, mut value, mut length) = (socket.as_fd().as_raw_fd(), 0i32, size_of::<i32>() as libc::socklen_t);
    // SAFETY: the kernel writes no more than `length` bytes to `value`.
    Errno::result(unsafe { libc::getsockopt(fd, level, name, (&raw mut value).cast(), &mut length) })?;
    Ok(value)
}

pub fn set_option(socket: impl AsFd, level: i32, name: i32, value: i32) -> Result<(), Errno> {
    let (fd, length) = (socket.as_fd().as_raw_fd(), size_of::<i32>() as libc::socklen_t);
    // SAFETY: the kernel only reads `value`.
    Errno::result(unsafe { libc::setsockopt(fd, level, name, (&raw const value).cast(), length) }).map(drop)
}

/// Ties the socket to the loopback interface, whatever address it has. Undoing that takes a capability.
pub fn tie_to_loopback(socket: impl AsFd) -> Result<(), Errno> {
    match option(&socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX)? {
        LOOPBACK => Ok(()),
        0 => set_option(&socket, libc::SOL_SOCKET, libc::SO_BINDTOIFINDEX, LOOPBACK),
        _ => Err(Errno::EACCES),
    }
}

/// Makes the socket drop, for good, every packet that came in by another interface than loopback.
pub fn receive_only_from_loopback(socket: impl AsFd) -> Result<(), Errno> {
    let step = |code: u32, jf, k| libc::sock_filter { code: code as u16, jt: 0, jf, k };
    let mut steps = [
        step(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, 0, (libc::SKF_AD_OFF + libc::SKF_AD_IFINDEX) as u32),
        step(libc::BPF_JMP | libc::BPF_JEQ | libc::BPF_K, 1, LOOPBACK as u32),
        step(libc::BPF_RET | libc::BPF_K, 0, u32::MAX),
        step(libc::BPF_RET | libc::BPF_K, 0, 0),
    ];
    let program = libc::sock_fprog { len: steps.len() as u16, filter: steps.as_mut_ptr() };
    let (fd, length) = (socket.as_fd().as_raw_fd(), size_of_val(&program) as libc::socklen_t);
    // SAFETY: the kernel only reads the program and its steps, which outlive the call.
    Errno::result(unsafe {
        libc::setsockopt(fd, libc::SOL_SOCKET, libc::SO_ATTACH_FILTER, (&raw const program).cast(), length)
    })?;
    set_option(socket, libc::SOL_SOCKET, libc::SO_LOCK_FILTER, 1)
}
