//! What init does beside the agent: callers' commands and transfers. Each job has a socket of its own to the keeper.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd, OwnedFd},
};

use super::starter::Starter;
use crate::{
    ipc::{
        channel::Channel,
        init::{FromJob, Job, StartFailure, ToJob},
    },
    model::{Exit, Signal},
    sys::{process, terminal, tree},
};

pub struct Jobs<'a> {
    starter: Starter<'a>,
    mount_namespaces: Vec<OwnedFd>,
    running: Vec<Running>,
}

/// Its process has not been reaped, so the pid, which is also its group's, is still its own.
struct Running {
    pid: i32,
    /// `None` once the keeper has hung up.
    keeper: Option<Channel>,
    is_ending: bool,
}

impl<'a> Jobs<'a> {
    pub fn new(starter: Starter<'a>, mount_namespaces: Vec<OwnedFd>) -> Self {
        Self { starter, mount_namespaces, running: Vec::new() }
    }

    pub fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// Each job's pid, and the socket on which the keeper may speak.
    pub fn sockets(&self) -> impl Iterator<Item = (i32, BorrowedFd<'_>)> {
        self.running.iter().filter_map(|job| Some((job.pid, job.keeper.as_ref()?.0.as_fd())))
    }

    /// `fds` came with `ToInit::Job`. The keeper learns of an error here when the socket closes.
    pub fn begin(&mut self, mut fds: Vec<OwnedFd>) -> io::Result<()> {
        if fds.is_empty() {
            return Err(io::Error::other("the job has no socket"));
        }
        let keeper = Channel(fds.remove(0).into());
        let send =
            |fds: &[OwnedFd]| keeper.send(&FromJob::Opened, &fds.iter().map(AsFd::as_fd).collect::<Vec<_>>());
        let started = match keeper.receive()?.0 {
            Job::Command { command, cwd, env } => self.starter.command(&command, cwd.as_deref(), env, fds),
            Job::Files(job) => self.starter.file_helper(job, fds),
            Job::MountNamespaces => return send(&self.mount_namespaces),
            Job::Terminal(size) => match terminal::open(size) {
                Ok(sides) => return send(&sides),
                Err(error) => Err(StartFailure::from(format!("cannot open a terminal: {error}"))),
            },
        };
        match started {
            Ok(pid) => self.running.push(Running { pid, keeper: Some(keeper), is_ending: false }),
            Err(failure) => keeper.send(&FromJob::Failed(failure), &[])?,
        }
        Ok(())
    }

    /// For a job whose socket can be read.
    pub fn obey(&mut self, pid: i32) {
        let Some(job) = self.running.iter_mut().find(|job| job.pid == pid) else { return };
        let order = job.keeper.as_ref().and_then(|keeper| keeper.receive().ok());
        if order.is_none() {
            job.keeper = None;
        }
        match order.map_or(ToJob::Kill, |(order, _)| order) {
            ToJob::Signal(signal) => process::signal_child(pid, signal, signal.is_for_the_job()),
            ToJob::End => {
                job.is_ending = true;
                // A stopped process cannot act until it is continued.
                for signal in [Signal::TERM, Signal::CONT] {
                    process::signal_child(pid, signal, true);
                }
            }
            ToJob::Kill => {
                // What this misses is killed when the run ends.
                let _ = tree::kill_below(pid);
                process::signal_child(pid, Signal::KILL, true);
            }
        }
    }

    /// For any child that init has reaped.
    pub fn ended(&mut self, pid: i32, exit: Exit) {
        for job in self.running.extract_if(.., |job| job.pid == pid) {
            if job.is_ending {
                process::signal_child(pid, Signal::KILL, true);
            }
            if let Some(keeper) = job.keeper {
                let _ = keeper.send(&FromJob::Exited(exit), &[]);
            }
        }
    }
}
