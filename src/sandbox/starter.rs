//! Starts a run's processes from init: the agent, and the commands and helpers that come later. All get the same
//! confinement.

use std::{
    env,
    io::IsTerminal,
    os::fd::{AsFd, OwnedFd},
    path::Path,
    process::Command,
};

use super::{spawner::Spawner, unstarted::explain};
use crate::{
    ipc::{
        channel::{self, Channel},
        files::{self, FileJob},
        init::{AgentStart, FromInit, StartFailure},
    },
    model::{Env, Inherited},
    sys::{inherited, spawn, terminal},
};

pub struct Starter<'a> {
    pub is_confined: bool,
    pub spawner: &'a Spawner,
    pub start: &'a AgentStart,
}

impl Starter<'_> {
    /// The new process sends `Forked` itself just before `exec`, so that the kernel tells the keeper its pid.
    pub fn agent(&self, streams: Vec<OwnedFd>, keeper: &Channel) -> Result<i32, StartFailure> {
        let AgentStart { command: words, env, cwd, inherited, .. } = self.start;
        let mut command = command_of(words, env, streams)?;
        inherited::give(&mut command, inherited);
        let forked = channel::encode(&FromInit::Forked).map_err(|error| error.to_string())?;
        spawn::announce(&mut command, keeper.0.as_fd(), forked);
        self.spawn(command, cwd, env)
    }

    pub fn command(
        &self,
        words: &[String],
        cwd: Option<&Path>,
        more: Env,
        streams: Vec<OwnedFd>,
    ) -> Result<i32, StartFailure> {
        let mut env = self.start.env.clone();
        env.0.extend(more.0);
        let mut command = command_of(words, &env, streams)?;
        // What the agent's caller ignores or blocks has nothing to do with this command.
        let inherited = Inherited {
            ignored_signals: Default::default(),
            blocked_signals: Default::default(),
            ..self.start.inherited.clone()
        };
        inherited::give(&mut command, &inherited);
        self.spawn(command, &self.place(cwd.unwrap_or("".as_ref())), &env)
    }

    /// The helper is a process of its own, since init has descriptors to which a link through /proc could lead.
    pub fn file_helper(&self, mut job: FileJob, streams: Vec<OwnedFd>) -> Result<i32, StartFailure> {
        job.path = self.place(job.path.as_ref()).to_string_lossy().into();
        let job = serde_json::to_string(&job).map_err(|error| error.to_string())?;
        let words = [spawn::own_binary().to_string_lossy().into(), files::ROLE.into(), job];
        self.spawn(command_of(&words, &Env::default(), streams)?, "/".as_ref(), &Env::default())
    }

    fn place(&self, path: &Path) -> std::path::PathBuf {
        match (path.strip_prefix("~"), self.start.env.get("HOME")) {
            (Ok(rest), Some(home)) => Path::new(home).join(rest),
            _ => self.start.cwd.join(path),
        }
    }

    fn spawn(&self, mut command: Command, cwd: &Path, env: &Env) -> Result<i32, StartFailure> {
        // Init goes there itself, so that a missing directory is not taken for a missing program.
        env::set_current_dir(cwd).map_err(|error| format!("cannot enter {cwd:?}: {error}"))?;
        let program = command.get_program().to_string_lossy().into_owned();
        self.spawner.run(move || Ok(command.spawn()?.id() as i32)).map_err(|error| {
            let (message, code) =
                explain(&program, env.get("PATH").unwrap_or_default(), &error, self.is_confined);
            StartFailure { message, code: Some(code) }
        })
    }
}

fn command_of(words: &[String], env: &Env, streams: Vec<OwnedFd>) -> Result<Command, String> {
    let (program, arguments) = words.split_first().ok_or("the command is empty")?;
    let [stdin, stdout, stderr]: [OwnedFd; 3] =
        streams.try_into().map_err(|_| "the keeper sent no standard streams")?;
    // With only stderr on the terminal nobody types, so a question on /dev/tty must fail and not wait.
    let controlling = [&stdin, &stdout].iter().position(|stream| stream.is_terminal());
    let mut command = Command::new(program);
    command.args(arguments).env_clear().envs(&env.0).stdin(stdin).stdout(stdout).stderr(stderr);
    spawn::in_new_session(&mut command);
    if let Some(stream) = controlling {
        terminal::control(&mut command, stream as _);
    }
    Ok(command)
}
