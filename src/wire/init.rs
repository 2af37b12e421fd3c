//! What a keeper and its init say to each other.

use std::path::PathBuf;

use serde::{Deserialize, Serialize};

use crate::model::{Env, Exit, Resources, Signal};

/// The subcommand of an init, and the name that it has in the process table.
pub const ROLE: &str = "__init";
pub const PROCESS_NAME: &std::ffi::CStr = c"pinfold-init";

/// The first message to init, sent with the agent's stdin, stdout and stderr.
#[derive(Serialize, Deserialize)]
pub struct Start {
    pub command: Vec<String>,
    pub env: Env,
    pub cwd: PathBuf,
    pub umask: u32,
    pub nested: bool,
}

/// The later ones. The end of the stream means that the keeper is dead, and acts as `Kill`.
#[derive(Serialize, Deserialize)]
pub enum ToInit {
    Signal(Signal),
    Kill,
}

/// In the order in which they come.
#[derive(Debug, Serialize, Deserialize)]
pub enum FromInit {
    /// In a sandbox, the proxy's listener is attached.
    Ready,
    /// Written by the agent's own process, just before it executes.
    Forked,
    Started,
    /// In place of `Started`. `code` is a shell's 126 or 127 where the command is at fault.
    Failed {
        message: String,
        code: Option<u8>,
    },
    Exited(Exit),
    /// Everything else has been killed and reaped.
    Finished(Option<Resources>),
}
