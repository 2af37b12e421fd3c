//! `pinfold login`.

use std::io::{self, IsTerminal};

use super::{Done, console, run};
use crate::{client::Client, model::RunRequest};

const AFTER_HELP: &str = "\
The CLI's own sign-in runs in the sandbox, and keeps what it gets in the adapter's private home. It cannot open your
browser, so open the address that it prints yourself.

Examples:
  pinfold login claude
  printenv OPENAI_API_KEY | pinfold login codex -- --with-api-key";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// An adapter, or @AGENT
    adapter: String,
    #[command(flatten)]
    flags: run::Flags,
    /// For the CLI's sign-in, in place of pinfold's choice of its options
    #[arg(last = true)]
    args: Vec<String>,
}

pub async fn main(client: &Client, args: Args) -> Done {
    let mut request = RunRequest { login: true, args: args.args, ..args.flags.request(client).await? };
    run::name(&mut request, args.adapter);
    if io::stdin().is_terminal() {
        (request.tty, request.tty_size) = (true, console::size());
    }
    run::foreground::run(client, request).await
}
