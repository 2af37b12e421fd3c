//! What a keeper and its init say to each other.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use super::files::FileJob;
use crate::model::{CopyMount, Env, Exit, Inherited, Resources, Signal, TerminalSize};
use std::os::fd::OwnedFd;

/// The subcommand of an init, and the name that it has in the process table.
pub const ROLE: &str = "__init";
pub const PROCESS_NAME: &std::ffi::CStr = c"pinfold-init";

/// The first message to init.
#[derive(PartialEq, Serialize, Deserialize)]
pub struct InitSetup {
    pub isolation: Isolation,
    pub nested: bool,
}

/// The second, once there is a run.
#[derive(Serialize, Deserialize)]
pub struct InitRunConfig {
    pub terminal: Option<TerminalSize>,
    /// A directory for init to remove if the keeper dies.
    pub scratch: Option<PathBuf>,
}

/// What init is in, or must put the agent in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Isolation {
    None,
    /// With `socat`, that program carries connections to the proxy.
    Namespaces {
        socat: Option<PathBuf>,
        /// Paths for init to cover.
        masks: Vec<(PathBuf, Mask)>,
        /// Paths for init to bind onto themselves, parents first, each with whether that makes it read-only.
        binds: Vec<(PathBuf, bool)>,
        /// The private copies of protected paths, sorted by path. Init mounts them if it may, and else bwrap has.
        copies: Vec<CopyMount>,
        init_mounts_copies: bool,
        /// Files of users and groups for init to cover, each with the line that it must have.
        accounts: Vec<(PathBuf, Vec<u8>)>,
        /// Ports that the policy has a use for, and that the proxy must not take.
        ports: Vec<u16>,
    },
    Landlock {
        abi: u32,
    },
    Seatbelt,
}

/// What init has opened in setting its sandbox up.
#[derive(Default)]
pub struct Isolated {
    /// For [`FromInit::Ready`].
    pub network_fds: Vec<OwnedFd>,
    /// Where init has chosen it.
    pub proxy_port: Option<u16>,
    /// For [`Job::MountNamespaces`].
    pub mount_namespaces: Vec<OwnedFd>,
}

/// The third, sent with the agent's stdin, stdout and stderr, and then any Landlock ruleset.
#[derive(Serialize, Deserialize)]
pub struct AgentStart {
    /// Empty for an idle run.
    pub command: Vec<String>,
    pub env: Env,
    pub cwd: PathBuf,
    pub umask: u32,
    /// Where the agent is to differ from init.
    pub inherited: Inherited,
    /// Files to make first, and one to read when the agent has ended. All are in the run's new `TMPDIR`.
    pub files: Vec<(PathBuf, String)>,
    pub report: Option<PathBuf>,
}

/// The later ones. The end of the stream means that the keeper is dead, and acts as `Kill`.
#[derive(Serialize, Deserialize)]
pub enum ToInit {
    Signal(Signal),
    Kill,
    /// Attached is a socket on which a [`Job`] comes, and then the standard streams of any process that it starts.
    Job,
}

/// What init does beside the agent.
#[derive(Serialize, Deserialize)]
pub enum Job {
    Command {
        command: Vec<String>,
        cwd: Option<PathBuf>,
        env: Env,
    },
    Files(FileJob),
    /// Open a terminal, and send both of its sides.
    Terminal(TerminalSize),
    /// Send the mount namespace that bwrap made, and then init's own.
    MountNamespaces,
}

/// To a job that has a process. The end of the stream acts as `Kill`.
#[derive(Serialize, Deserialize)]
pub enum ToJob {
    Signal(Signal),
    /// Ask the process group to end, and kill the rest of it when its leader has.
    End,
    Kill,
}

/// A job's only answer.
#[derive(Serialize, Deserialize)]
pub enum FromJob {
    /// With descriptors.
    Opened,
    Failed(StartFailure),
    Exited(Exit),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct StartFailure {
    pub message: String,
    /// A shell's 126 or 127, where the command is at fault.
    pub code: Option<u8>,
}

impl From<String> for StartFailure {
    fn from(message: String) -> Self {
        Self { message, code: None }
    }
}

/// In the order in which they come.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromInit {
    /// Only under bwrap. Attached is the network namespace, which the keeper sets up while init does its mounts.
    Network,
    /// Attached are the proxy's listener (under bwrap) or the filter's notifications
    /// (under Landlock), and then both sides of any terminal.
    Ready { proxy_port: Option<u16> },
    /// Written by the agent's own process, just before it executes.
    Forked,
    /// With the agent's pid as init sees it. An idle run has init's own, and init itself has sent `Forked`.
    Started(i32),
    /// In place of `Started`.
    Failed(StartFailure),
    /// With the report, if the agent left one.
    Exited(Exit, Option<String>),
    /// Everything else has been killed and reaped.
    Finished(Option<Resources>),
}

/// What stands in the place of a denied path.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Mask {
    /// A file that cannot be opened.
    File,
    EmptyDirectory,
    /// A directory that cannot be entered.
    Closed,
}

impl Mask {
    pub fn of(is_dir: bool) -> Self {
        if is_dir { Self::EmptyDirectory } else { Self::File }
    }
}
