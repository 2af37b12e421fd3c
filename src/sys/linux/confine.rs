//! Confines a process to the descriptors that it already has.

use std::{collections::BTreeMap, io};

use landlock::{ABI, Access, AccessFs, AccessNet, Ruleset, RulesetAttr, RulesetError, RulesetStatus, Scope};
use seccompiler::{
    BackendError, BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

/// None of these opens a file or a socket, starts a process, or reaches another process.
const ALLOWED_CALLS: &[i64] = &[
    // Descriptors. Some C libraries make `fstat` out of `newfstatat`.
    libc::SYS_read,
    libc::SYS_write,
    libc::SYS_pread64,
    libc::SYS_pwrite64,
    libc::SYS_lseek,
    libc::SYS_recvfrom,
    libc::SYS_recvmsg,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_fstat,
    libc::SYS_newfstatat,
    libc::SYS_ftruncate,
    libc::SYS_fsync,
    libc::SYS_fdatasync,
    libc::SYS_close,
    // Memory.
    libc::SYS_brk,
    libc::SYS_mmap,
    libc::SYS_mremap,
    libc::SYS_mprotect,
    libc::SYS_madvise,
    libc::SYS_munmap,
    // Time and waiting.
    libc::SYS_clock_gettime,
    libc::SYS_gettimeofday,
    libc::SYS_clock_nanosleep,
    libc::SYS_nanosleep,
    libc::SYS_futex,
    libc::SYS_sched_yield,
    libc::SYS_restart_syscall,
    // The process itself.
    libc::SYS_getpid,
    libc::SYS_gettid,
    libc::SYS_geteuid,
    libc::SYS_getrandom,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_rt_sigreturn,
    libc::SYS_sigaltstack,
    libc::SYS_exit,
    libc::SYS_exit_group,
];

/// Some of the other commands of `fcntl` have signals sent to another process.
const ALLOWED_FCNTL: [i32; 5] =
    [libc::F_GETLK, libc::F_SETLK, libc::F_GETFD, libc::F_SETFD, libc::F_DUPFD_CLOEXEC];

/// Gives up every capability, and sets `no_new_privs`. The process must have one thread.
pub fn drop_privileges() -> io::Result<()> {
    super::privilege::drop_capabilities()
}

/// Enters a Landlock ruleset that allows nothing. The process must have one thread.
pub fn deny_files() -> io::Result<()> {
    let enter = || -> Result<RulesetStatus, RulesetError> {
        let ruleset = Ruleset::default()
            .handle_access(AccessFs::from_all(ABI::V6))?
            .handle_access(AccessNet::from_all(ABI::V6))?
            .scope(Scope::from_all(ABI::V6))?;
        Ok(ruleset.create()?.restrict_self()?.ruleset)
    };
    match enter().map_err(io::Error::other)? {
        RulesetStatus::NotEnforced => Err(io::Error::other("the kernel does not offer it")),
        // Every version of Landlock refuses to open files.
        _ => Ok(()),
    }
}

/// Makes all but the allowed system calls fail, in every thread.
pub fn deny_system_calls() -> io::Result<()> {
    seccompiler::apply_filter_all_threads(&filter().map_err(io::Error::other)?).map_err(io::Error::other)
}

fn filter() -> Result<BpfProgram, BackendError> {
    let mut allowed: BTreeMap<_, _> = ALLOWED_CALLS.iter().map(|call| (*call, Vec::new())).collect();
    let mut commands = Vec::new();
    for command in ALLOWED_FCNTL {
        let is_command = SeccompCondition::new(1, SeccompCmpArgLen::Dword, SeccompCmpOp::Eq, command as u64)?;
        commands.push(SeccompRule::new(vec![is_command])?);
    }
    allowed.insert(libc::SYS_fcntl, commands);
    let refuse = SeccompAction::Errno(libc::EPERM as u32);
    SeccompFilter::new(allowed, refuse, SeccompAction::Allow, std::env::consts::ARCH.try_into()?)?.try_into()
}
