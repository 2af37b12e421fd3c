//! `pinfold login`.

use std::io::{self, IsTerminal};

use super::{CommandResult, console, run};
use crate::{client::Client, model::RunRequest};

const AFTER_HELP: &str = "\
pinfold runs the agent CLI's own sign-in command in the sandbox. The CLI stores its credentials in the adapter's private home. The CLI cannot open your browser, so you must open the address that it prints.

Examples:
  pinfold login claude
  printenv OPENAI_API_KEY | pinfold login codex -- --with-api-key";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// The adapter to sign in, such as claude, or @AGENT for a named agent from config.toml
    adapter: String,
    #[command(flatten)]
    flags: run::Flags,
    /// Arguments for the CLI's sign-in command. They replace the options that pinfold would pass
    #[arg(last = true)]
    args: Vec<String>,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let mut request = RunRequest { login: true, args: args.args, ..args.flags.request(client).await? };
    run::name(&mut request, args.adapter);
    if io::stdin().is_terminal() {
        request.tty = true;
        request.tty_size = console::size();
    }
    run::foreground::run(client, request).await
}
