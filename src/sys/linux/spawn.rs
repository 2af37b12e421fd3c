//! What starting a program takes on Linux.

use std::path::Path;

/// The binary that is running, even after an upgrade has replaced its file.
pub const OWN_BINARY: &str = "/proc/self/exe";

pub fn own_binary() -> &'static Path {
    Path::new(OWN_BINARY)
}

/// Gives every signal but SIGPIPE its default action.
pub(in crate::sys) fn restore_default_actions() {
    for signal in (1..=libc::SIGRTMAX()).filter(|signal| *signal != libc::SIGPIPE) {
        // SAFETY: all zeroes is the kernel's sigaction for the default, which runs no code of ours. The C library's
        // wrapper would refuse the two signals that its own posix_spawn leaves ignored.
        unsafe {
            libc::syscall(libc::SYS_rt_sigaction, signal, [0u64; 4].as_ptr(), std::ptr::null::<u8>(), 8)
        };
    }
}
