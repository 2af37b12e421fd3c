//! `pinfold shim`.

mod arguments;
mod exec;
mod grants;
mod own_sandbox;
mod saved_flags;
mod script;

use std::{
    ffi::OsString,
    path::{self, Path, PathBuf},
};

use self::{saved_flags::SavedFlags, script::Shims};
use super::{CommandResult, Failure, print, run::Flags};
use crate::client::Client;

const AFTER_HELP: &str = "\
A shim is a program with the CLI's name that runs the real CLI in the sandbox. Its arguments, stdin, stdout, stderr, \
signals and exit status pass unchanged. Put its directory first on PATH, or give its path to an SDK. Each run of the \
shim gets the options that you give here.

Examples:
  pinfold shim install claude
  pinfold shim install codex --dir ~/bin --allow-host docs.example.com";

#[derive(clap::Subcommand)]
pub enum ShimCommand {
    /// Make a program that is the agent CLI, confined, and print its path
    #[command(after_help = AFTER_HELP)]
    Install {
        /// The adapter, such as claude
        adapter: String,
        /// The directory to put the shim in [default: ~/.local/share/pinfold/shims]
        #[arg(long)]
        dir: Option<PathBuf>,
        #[command(flatten)]
        flags: SavedFlags,
    },
    /// Print the path of each shim that you have installed
    Ls,
    /// Remove an adapter's shims
    Rm {
        /// The adapter, such as claude
        adapter: String,
        /// Remove only the shim in this directory
        #[arg(long)]
        dir: Option<PathBuf>,
    },
    /// What a shim runs
    #[command(hide = true)]
    Exec {
        adapter: String,
        #[command(flatten)]
        flags: Flags,
        #[arg(last = true)]
        args: Vec<OsString>,
    },
}

/// `socket` is the one that the user named.
pub async fn main(client: &Client, socket: Option<&Path>, command: ShimCommand) -> CommandResult {
    match command {
        ShimCommand::Exec { adapter, flags, args } => return exec::main(client, adapter, flags, args).await,
        ShimCommand::Install { adapter, dir, flags } => {
            // A mistake shows now, and not in the program that starts the shim.
            client.command_line(&adapter).await?;
            flags.parsed.request(client).await?;
            let shims = Shims::of_user()?;
            let path = path::absolute(dir.as_ref().unwrap_or(&shims.default_dir))?.join(&adapter);
            shims.install(&path, &adapter, socket, &flags.words)?;
            print::line(path.display())?;
        }
        ShimCommand::Ls => {
            for path in Shims::of_user()?.installed()? {
                print::line(path.display())?;
            }
        }
        ShimCommand::Rm { adapter, dir } => {
            let shims = Shims::of_user()?;
            let mut paths = match dir {
                Some(dir) => vec![path::absolute(dir)?.join(&adapter)],
                None => shims.installed()?,
            };
            paths.retain(|path| path.ends_with(&adapter));
            if paths.is_empty() {
                return Err(Failure::Usage(format!(
                    "there is no shim for {adapter:?}; `pinfold shim ls` lists your shims"
                )));
            }
            for path in paths {
                shims.remove(&path)?;
            }
        }
    }
    Ok(0)
}
