//! Kills a daemon just after its Nth durable step, by tracing its system calls. The daemon needs no hook for this.

use std::{collections::HashSet, fs, sync::mpsc, thread};

use anyhow::{Context, Result};
use nix::{
    errno::Errno,
    sys::{
        ptrace::{self, Options},
        signal::{Signal, kill},
        wait::{WaitPidFlag, WaitStatus, waitpid},
    },
    unistd::Pid,
};

/// The calls that change what a later daemon finds. `sendmsg` hands a run or a git step to a keeper.
const STEPS: &[(i64, &str)] = &[
    (libc::SYS_fsync, "fsync"),
    (libc::SYS_fdatasync, "fdatasync"),
    (libc::SYS_ftruncate, "ftruncate"),
    (libc::SYS_renameat, "rename"),
    (libc::SYS_renameat2, "rename"),
    (libc::SYS_unlinkat, "unlink"),
    (libc::SYS_mkdirat, "mkdir"),
    (libc::SYS_sendmsg, "sendmsg"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_rename, "rename"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_unlink, "unlink"),
    #[cfg(target_arch = "x86_64")]
    (libc::SYS_mkdir, "mkdir"),
];

pub struct Tracer(thread::JoinHandle<Result<Option<&'static str>>>);

impl Tracer {
    /// Returns once every thread of the daemon is traced. Its keepers are not.
    pub fn attach(daemon: Pid, fatal_step: usize) -> Result<Self> {
        let (attached, wait) = mpsc::channel();
        let tracer = thread::spawn(move || {
            seize_threads(daemon)?;
            attached.send(())?;
            trace(daemon, fatal_step)
        });
        if wait.recv().is_err() {
            Self(tracer).finish()?;
            anyhow::bail!("the tracer ended before it had attached");
        }
        Ok(Self(tracer))
    }

    /// Waits for the daemon to die, and reaps it. Returns the name of the fatal step, if the daemon got that far.
    pub fn finish(self) -> Result<Option<&'static str>> {
        self.0.join().ok().context("the tracer panicked")?
    }
}

fn seize_threads(daemon: Pid) -> Result<()> {
    let mut seen = HashSet::new();
    loop {
        let known = seen.len();
        for entry in fs::read_dir(format!("/proc/{daemon}/task"))? {
            let thread = Pid::from_raw(entry?.file_name().to_string_lossy().parse()?);
            if !seen.insert(thread) {
                continue;
            }
            let seized = ptrace::seize(thread, Options::PTRACE_O_TRACESYSGOOD | Options::PTRACE_O_TRACECLONE);
            match seized.and_then(|()| ptrace::interrupt(thread)) {
                // It has ended, or a traced thread has made it.
                Err(Errno::ESRCH | Errno::EPERM) if thread != daemon => {}
                seized => seized.context("cannot trace the daemon")?,
            }
        }
        if seen.len() == known {
            return Ok(());
        }
    }
}

fn trace(daemon: Pid, fatal_step: usize) -> Result<Option<&'static str>> {
    let (mut steps, mut killed_after) = (0, None);
    loop {
        let (thread, signal) = match waitpid(None, Some(WaitPidFlag::__WALL | WaitPidFlag::__WNOTHREAD))? {
            WaitStatus::Exited(thread, _) | WaitStatus::Signaled(thread, ..) if thread == daemon => {
                return Ok(killed_after);
            }
            WaitStatus::PtraceSyscall(thread) => {
                if let Some(name) = finished_step(thread) {
                    steps += 1;
                    if steps == fatal_step {
                        kill(daemon, Signal::SIGKILL)?;
                        killed_after = Some(name);
                    }
                }
                (thread, None)
            }
            WaitStatus::PtraceEvent(thread, ..) => (thread, None),
            WaitStatus::Stopped(thread, signal) => (thread, Some(signal)),
            _ => continue,
        };
        // This fails only for a thread that has just been killed.
        let _ = ptrace::syscall(thread, signal);
    }
}

/// The step that the thread has just taken, if its call was one and succeeded.
fn finished_step(thread: Pid) -> Option<&'static str> {
    if ptrace::syscall_info(thread).ok()?.op != libc::PTRACE_SYSCALL_INFO_EXIT {
        return None;
    }
    let registers = ptrace::getregs(thread).ok()?;
    #[cfg(target_arch = "x86_64")]
    let (number, result) = (registers.orig_rax as i64, registers.rax as i64);
    #[cfg(target_arch = "aarch64")]
    let (number, result) = (registers.regs[8] as i64, registers.regs[0] as i64);
    STEPS.iter().find(|(step, _)| *step == number && result >= 0).map(|(_, name)| *name)
}
