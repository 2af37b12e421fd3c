//! The system calls that may need the keeper, and what each of them asks for.

use std::path::{Path, PathBuf};

use libc::{
    AT_FDCWD, O_ACCMODE, O_CREAT, O_DIRECTORY, O_NOCTTY, O_NOFOLLOW, O_NONBLOCK, O_PATH, O_RDWR, O_WRONLY,
};
use nix::fcntl::OFlag;
use seccompiler::{
    BackendError,
    SeccompCmpOp::{Eq, MaskedEq},
    SeccompRule,
};

use crate::{
    sandbox::seccomp::{Calls, when},
    sys::{caller::Caller, ipc::Kind, notify::Call},
};

/// libc lacks this one for some aarch64 targets.
const RENAMEAT: i64 = if cfg!(target_arch = "x86_64") { 264 } else { 38 };
/// The kernel's value. musl passes it, and libc has 0 for glibc.
const O_LARGEFILE: i32 = if cfg!(target_arch = "x86_64") { 0o100000 } else { 0o400000 };
const TIOCGPTPEER: u64 = 0x5441;

const IPC_CALLS: [i64; 13] = [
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

/// The calls that wait for the keeper. Each wait costs some microseconds, so the commonest calls are not among them:
/// `stat`, `exec`, the opens by which most programs read a file, and those by which they walk a tree.
pub fn brokered() -> Result<Calls, BackendError> {
    let mut always = vec![
        libc::SYS_mkdirat,
        libc::SYS_mknodat,
        libc::SYS_symlinkat,
        libc::SYS_unlinkat,
        RENAMEAT,
        libc::SYS_renameat2,
    ];
    always.extend(IPC_CALLS);
    let mut calls =
        Calls::from([(libc::SYS_openat, opens(2)?), (libc::SYS_ioctl, vec![when(&[(1, Eq, TIOCGPTPEER)])?])]);
    #[cfg(target_arch = "x86_64")]
    {
        calls.insert(libc::SYS_open, opens(1)?);
        always.extend([libc::SYS_creat, libc::SYS_mkdir, libc::SYS_mknod, libc::SYS_symlink]);
        always.extend([libc::SYS_unlink, libc::SYS_rmdir, libc::SYS_rename]);
    }
    calls.extend(always.into_iter().map(|call| (call, Vec::new())));
    Ok(calls)
}

fn opens(flags: u8) -> Result<Vec<SeccompRule>, BackendError> {
    let masks_and_values = [
        (O_CREAT, O_CREAT),
        (O_ACCMODE, O_WRONLY),
        (O_ACCMODE, O_RDWR),
        (O_DIRECTORY | O_NOCTTY | O_NOFOLLOW, O_DIRECTORY),
        // As the JVM reads a file, and `stty` a terminal.
        (!(O_NOFOLLOW | O_NONBLOCK | O_LARGEFILE), 0),
    ];
    let rule =
        |(mask, value): (i32, i32)| when(&[(flags, MaskedEq((mask | O_PATH) as u32 as u64), value as u64)]);
    masks_and_values.into_iter().map(rule).collect()
}

/// A copy of a path that a thread of the run has passed.
pub struct CallerPath {
    pub thread: i32,
    directory: i32,
    pub given: PathBuf,
}

impl CallerPath {
    pub fn from_cwd(thread: i32, given: PathBuf) -> Self {
        Self { thread, directory: AT_FDCWD, given }
    }

    /// The path by which the keeper reaches `path`, where that starts from the same directory.
    pub fn beside(&self, path: &Path) -> PathBuf {
        let start = match self.directory {
            AT_FDCWD => format!("/proc/{}/cwd", self.thread),
            fd => format!("/proc/{}/fd/{fd}", self.thread),
        };
        Path::new(&start).join(path)
    }

    pub fn reachable(&self) -> PathBuf {
        self.beside(&self.given)
    }
}

pub enum Request {
    /// The kernel says what is wrong with the path, or Landlock judges it.
    ForKernel,
    Open {
        path: CallerPath,
        flags: OFlag,
        mode: u32,
    },
    MakeDirectory {
        path: CallerPath,
        mode: u32,
    },
    MakePipe {
        path: CallerPath,
        mode: u32,
    },
    MakeSymlink {
        path: CallerPath,
        target: PathBuf,
    },
    Remove {
        path: CallerPath,
        is_dir: bool,
    },
    Rename {
        from: CallerPath,
        to: CallerPath,
        flags: u32,
    },
    TerminalPeer {
        master: i32,
        flags: OFlag,
    },
    Ipc(IpcRequest),
}

pub enum IpcRequest {
    Get {
        kind: Kind,
        key: i32,
        size: u64,
        flags: i32,
    },
    Use {
        kind: Kind,
        id: i32,
    },
    Control {
        kind: Kind,
        id: i32,
        command: i32,
    },
    OpenQueue {
        name: PathBuf,
        flags: i32,
        mode: u32,
        attributes: Option<[u8; 64]>,
    },
    RemoveQueue {
        name: PathBuf,
    },
    /// Nothing but the keeper would judge this call, so it must not continue.
    Unreadable,
}

impl Request {
    /// `None` for a call that is not among the [`brokered`] ones.
    pub fn of(caller: &Caller) -> Option<Self> {
        let call = &caller.call;
        match call.number {
            libc::SYS_ioctl => Some(Self::TerminalPeer {
                master: call.arguments[0] as i32,
                flags: OFlag::from_bits_retain(call.arguments[2] as i32),
            }),
            number if IPC_CALLS.contains(&number) => {
                Some(Self::Ipc(IpcRequest::of(caller).unwrap_or(IpcRequest::Unreadable)))
            }
            _ => Self::of_file_call(call).unwrap_or(Some(Self::ForKernel)),
        }
    }

    fn of_file_call(call: &Call) -> std::io::Result<Option<Self>> {
        let arguments = call.arguments;
        let read = |directory: i32, address: u64| {
            call.read_path(address).map(|given| CallerPath { thread: call.thread, directory, given })
        };
        let at = |first: usize| read(arguments[first] as i32, arguments[first + 1]);
        #[cfg(target_arch = "x86_64")]
        let here = |argument: usize| read(AT_FDCWD, arguments[argument]);
        let open = |path, flags: u64, mode: u64| Self::Open {
            path,
            flags: OFlag::from_bits_retain(flags as i32),
            mode: mode as u32,
        };
        let node = |path, mode: u64| match mode as u32 & libc::S_IFMT {
            libc::S_IFIFO => Self::MakePipe { path, mode: mode as u32 },
            _ => Self::ForKernel,
        };
        Ok(Some(match call.number {
            libc::SYS_openat => open(at(0)?, arguments[2], arguments[3]),
            libc::SYS_mkdirat => Self::MakeDirectory { path: at(0)?, mode: arguments[2] as u32 },
            libc::SYS_mknodat => node(at(0)?, arguments[2]),
            libc::SYS_symlinkat => Self::MakeSymlink { path: at(1)?, target: call.read_path(arguments[0])? },
            libc::SYS_unlinkat => {
                Self::Remove { path: at(0)?, is_dir: arguments[2] as i32 & libc::AT_REMOVEDIR != 0 }
            }
            RENAMEAT => Self::Rename { from: at(0)?, to: at(2)?, flags: 0 },
            libc::SYS_renameat2 => Self::Rename { from: at(0)?, to: at(2)?, flags: arguments[4] as u32 },
            #[cfg(target_arch = "x86_64")]
            number => match number {
                libc::SYS_open => open(here(0)?, arguments[1], arguments[2]),
                libc::SYS_creat => open(here(0)?, (O_CREAT | O_WRONLY | libc::O_TRUNC) as u64, arguments[1]),
                libc::SYS_mkdir => Self::MakeDirectory { path: here(0)?, mode: arguments[1] as u32 },
                libc::SYS_mknod => node(here(0)?, arguments[1]),
                libc::SYS_symlink => {
                    Self::MakeSymlink { path: here(1)?, target: call.read_path(arguments[0])? }
                }
                libc::SYS_unlink => Self::Remove { path: here(0)?, is_dir: false },
                libc::SYS_rmdir => Self::Remove { path: here(0)?, is_dir: true },
                libc::SYS_rename => Self::Rename { from: here(0)?, to: here(1)?, flags: 0 },
                _ => return Ok(None),
            },
            #[cfg(not(target_arch = "x86_64"))]
            _ => return Ok(None),
        }))
    }
}

impl IpcRequest {
    fn of(caller: &Caller) -> Option<Self> {
        let call = &caller.call;
        let [first, second, third, fourth, ..] = call.arguments;
        let get = |kind, size, flags: u64| Self::Get { kind, key: first as i32, size, flags: flags as i32 };
        let id = first as i32;
        Some(match call.number {
            libc::SYS_shmget => get(Kind::Memory, second, third),
            libc::SYS_semget => get(Kind::Semaphores, second, third),
            libc::SYS_msgget => get(Kind::Messages, 0, second),
            libc::SYS_shmat => Self::Use { kind: Kind::Memory, id },
            libc::SYS_semop | libc::SYS_semtimedop => Self::Use { kind: Kind::Semaphores, id },
            libc::SYS_msgsnd | libc::SYS_msgrcv => Self::Use { kind: Kind::Messages, id },
            libc::SYS_shmctl => Self::Control { kind: Kind::Memory, id, command: second as i32 },
            libc::SYS_semctl => Self::Control { kind: Kind::Semaphores, id, command: third as i32 },
            libc::SYS_msgctl => Self::Control { kind: Kind::Messages, id, command: second as i32 },
            libc::SYS_mq_unlink => Self::RemoveQueue { name: call.read_path(first).ok()? },
            libc::SYS_mq_open => {
                let mut attributes = None;
                if fourth != 0 {
                    attributes = Some(caller.read(fourth, size_of::<libc::mq_attr>()).ok()?.try_into().ok()?);
                }
                let name = call.read_path(first).ok()?;
                Self::OpenQueue { name, flags: second as i32, mode: third as u32, attributes }
            }
            _ => return None,
        })
    }
}

pub fn is_number(name: &std::ffi::OsStr) -> bool {
    !name.is_empty() && name.as_encoded_bytes().iter().all(u8::is_ascii_digit)
}
