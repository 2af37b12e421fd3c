//! The system calls that a run's private copies need help with, and what each of them asks for.

use libc::{AT_FDCWD, AT_REMOVEDIR};
use seccompiler::{BackendError, BpfProgram, SeccompCmpOp::Eq, SeccompCmpOp::MaskedEq};

use crate::{
    model::{CopyForm, CopyMount},
    sandbox::seccomp::{self, Calls, when},
    sys::notify::Call,
};

/// How git creates a file in a work tree. Few other programs use exactly these flags.
const AS_GIT_CREATES: u64 = (libc::O_WRONLY | libc::O_CREAT | libc::O_EXCL) as u64;
/// And how it takes a lock.
const AS_GIT_LOCKS: u64 = (libc::O_RDWR | libc::O_CREAT | libc::O_EXCL | libc::O_CLOEXEC) as u64;
const OPEN_FLAGS: u64 = AS_GIT_CREATES | AS_GIT_LOCKS | (libc::O_NOFOLLOW | libc::O_TRUNC) as u64;
/// git asks for these permissions, and leaves the rest to the umask. `cp`, `tar` and `mkstemp` ask for fewer.
const GITS_PERMISSIONS: u64 = 0o666;
const HERE: u64 = AT_FDCWD as u32 as u64;

/// A path in the caller's memory, and the descriptor of the directory that it starts from.
#[derive(Clone, Copy)]
pub struct PathArgument {
    pub directory: i32,
    pub address: u64,
}

pub enum Request {
    Unlink(PathArgument),
    Create { path: PathArgument, mode: u32 },
    Lock(PathArgument),
    Execute { program: u64, words: u64 },
    Rename { from: PathArgument, to: PathArgument, flags: u32 },
    RemoveDirectory(PathArgument),
    MakeDirectory { path: PathArgument, mode: u32 },
}

impl Request {
    pub fn of(call: &Call) -> Option<Self> {
        let arguments = call.arguments;
        let at =
            |first: usize| PathArgument { directory: arguments[first] as i32, address: arguments[first + 1] };
        #[cfg(target_arch = "x86_64")]
        let here = |argument: usize| PathArgument { directory: AT_FDCWD, address: arguments[argument] };
        Some(match call.number {
            libc::SYS_unlinkat if arguments[2] as i32 & AT_REMOVEDIR != 0 => Self::RemoveDirectory(at(0)),
            libc::SYS_unlinkat => Self::Unlink(at(0)),
            libc::SYS_openat if arguments[2] & OPEN_FLAGS == AS_GIT_LOCKS => Self::Lock(at(0)),
            libc::SYS_openat => Self::Create { path: at(0), mode: arguments[3] as u32 },
            RENAMEAT => Self::Rename { from: at(0), to: at(2), flags: 0 },
            libc::SYS_renameat2 => Self::Rename { from: at(0), to: at(2), flags: arguments[4] as u32 },
            libc::SYS_execve => Self::Execute { program: arguments[0], words: arguments[1] },
            libc::SYS_mkdirat => Self::MakeDirectory { path: at(0), mode: arguments[2] as u32 },
            #[cfg(target_arch = "x86_64")]
            number => match number {
                libc::SYS_unlink => Self::Unlink(here(0)),
                libc::SYS_open if arguments[1] & OPEN_FLAGS == AS_GIT_LOCKS => Self::Lock(here(0)),
                libc::SYS_open => Self::Create { path: here(0), mode: arguments[2] as u32 },
                libc::SYS_rename => Self::Rename { from: here(0), to: here(1), flags: 0 },
                libc::SYS_rmdir => Self::RemoveDirectory(here(0)),
                libc::SYS_mkdir => Self::MakeDirectory { path: here(0), mode: arguments[1] as u32 },
                _ => return None,
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return None,
        })
    }
}

/// libc lacks this one for some aarch64 targets.
const RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };

/// A filter that stops only the calls that `mounts` need help with, since each stop costs some microseconds. It
/// passes removals that start from a descriptor, which is how programs remove large trees. `None` if it would stop none.
pub fn program(mounts: &[CopyMount]) -> Result<Option<BpfProgram>, BackendError> {
    let writable = || mounts.iter().filter(|mount| mount.is_writable);
    let has = |form: CopyForm| writable().any(|mount| mount.form == form);
    let removal = |flags: i32| when(&[(0, Eq, HERE), (2, Eq, flags as u64)]);
    let creations = |flags: u8| {
        let mode = (flags + 1, MaskedEq(GITS_PERMISSIONS), GITS_PERMISSIONS);
        let each = [AS_GIT_CREATES, AS_GIT_LOCKS]
            .map(|how| when(&[(flags, MaskedEq(OPEN_FLAGS), how), mode.clone()]));
        each.into_iter().collect::<Result<Vec<_>, _>>()
    };
    let mut calls = Calls::new();
    let mut always: Vec<i64> = Vec::new();
    if has(CopyForm::File) {
        calls.entry(libc::SYS_unlinkat).or_default().push(removal(0)?);
        calls.insert(libc::SYS_openat, creations(2)?);
        #[cfg(target_arch = "x86_64")]
        {
            calls.insert(libc::SYS_open, creations(1)?);
            always.push(libc::SYS_unlink);
        }
    }
    if writable().any(|mount| mount.form == CopyForm::Directory && mount.is_in_work_tree()) {
        calls.entry(libc::SYS_unlinkat).or_default().push(removal(AT_REMOVEDIR)?);
        always.push(libc::SYS_mkdirat);
        #[cfg(target_arch = "x86_64")]
        always.extend([libc::SYS_rmdir, libc::SYS_mkdir]);
    }
    if has(CopyForm::File) || has(CopyForm::GitConfig) {
        always.extend([RENAMEAT, libc::SYS_renameat2]);
        #[cfg(target_arch = "x86_64")]
        always.push(libc::SYS_rename);
    }
    if mounts.iter().any(CopyMount::is_in_work_tree) {
        always.push(libc::SYS_execve);
    }
    calls.extend(always.into_iter().map(|call| (call, Vec::new())));
    if calls.is_empty() { Ok(None) } else { seccomp::notifying(calls).map(Some) }
}
