//! `pinfold acp`.

mod agent;
mod guard;
mod message;
mod places;
mod relay;

use std::{env, fs, path::PathBuf};

use tokio::sync::mpsc;

use self::{
    agent::{Heard, Lines},
    places::Place,
    relay::Relay,
};
use super::{CommandResult, Failure, console, print::words, run};
use crate::{
    client::Client,
    model::{RunId, RunRequest},
    sys::disk,
};

const AFTER_HELP: &str = "\
Give this command to an editor that speaks the Agent Client Protocol. Each session's directory becomes the workspace of a \
run, unless you name a workspace. The agent can show things in the editor and ask for your permission. It cannot have the \
editor read files or run commands.

Examples:
  pinfold acp gemini
  pinfold acp claude --allow-host docs.example.com";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The adapter, such as gemini, or @AGENT for a named agent from config.toml
    adapter: String,
    #[command(flatten)]
    flags: run::Flags,
    /// Further arguments for the agent
    #[arg(last = true)]
    args: Vec<String>,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let names_cwd = args.flags.names_cwd();
    let mut request = RunRequest {
        args: args.args,
        passthrough: true,
        acp: true,
        attached: true,
        open_stdin: true,
        ..args.flags.request(client).await?
    };
    run::name(&mut request, args.adapter);
    if request.tty {
        return Err(Failure::Usage("an editor talks to the agent through pipes, so leave out --tty".into()));
    }
    let is_fixed = names_cwd || request.workspace.is_some();
    // The first run must answer the editor before any session names a directory. An editor may start it in the home.
    let mut empty = None;
    if !is_fixed && client.inspect(&request, None).await.is_err() {
        let directory = env::temp_dir().join(format!("pinfold-acp-{}", RunId::random()?));
        disk::make_dirs(&directory, 0o700)?;
        empty = Some(fs::canonicalize(directory)?);
    }
    let done = serve(client, empty.clone().unwrap_or(request.cwd.clone()), request, is_fixed).await;
    if let Some(directory) = empty {
        let _ = fs::remove_dir(directory);
    }
    done
}

async fn serve(client: &Client, first: PathBuf, request: RunRequest, is_fixed: bool) -> CommandResult {
    let (heard, mut from_agents) = mpsc::channel(1);
    let mut relay = Relay::new(client, request, is_fixed, heard);
    relay.agent_for(Place::at(first)).await.map_err(Failure::Usage)?;
    let (mut stdin, mut lines, mut is_open) = (console::read_stdin(), Lines::default(), true);
    loop {
        tokio::select! {
            chunk = stdin.recv(), if is_open => match chunk {
                Some(chunk) => {
                    for line in lines.add(&chunk)? {
                        relay.hear_editor(&line).await?;
                    }
                }
                None => {
                    is_open = false;
                    relay.close();
                }
            },
            Some((number, heard)) = from_agents.recv() => match heard {
                Heard::Line(line) => relay.hear_agent(number, &line)?,
                Heard::End(end) => {
                    let reason = match &end {
                        Ok(outcome) => outcome.message.clone().unwrap_or(format!("the agent ended: {}", words::outcome(outcome))),
                        Err(failure) => failure.to_string(),
                    };
                    if relay.agent_has_ended(number, &reason)? {
                        return Ok(end?.process_exit_code());
                    }
                }
            },
        }
    }
}
