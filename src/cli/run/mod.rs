//! `pinfold run`.

mod flags;
mod foreground;

use std::ffi::OsString;

pub use self::flags::Flags;
use super::{Done, Failure, print};
use crate::{
    client::Client,
    model::{Reason, RunFilter, RunRequest, shell_words},
};

const AFTER_HELP: &str = "\
The command gets a writable workspace, read-only system files, a private HOME and TMPDIR, a clean environment and
no network. Its stdin, stdout and stderr pass byte for byte, and it ends if pinfold does.

Exit codes: the command's own, or 128 + the signal that ended it; 124 after a timeout; 125 if pinfold refused or
failed; 126 or 127 if the command could not be run or found.

Examples:
  pinfold run -- cargo test --offline
  pinfold run --allow-host api.example.com -e API_KEY --timeout 20m -- ./agent
  pinfold run --mode review --deny .env --policy ./team.toml -- ./reviewer";

#[derive(clap::Args)]
#[command(override_usage = "pinfold run [OPTIONS] -- <COMMAND> [ARG]...", after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// Label the run, to find it with `ps --label`
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
    /// Print the run's id and leave it running; without -t, its stdin is closed
    #[arg(short, long)]
    detach: bool,
    /// With --detach, print the whole run as JSON
    #[arg(long, requires = "detach")]
    json: bool,
    #[arg(hide = true)]
    before_dashes: Vec<String>,
    #[arg(last = true, hide = true)]
    command: Vec<OsString>,
}

pub async fn main(client: &Client, args: Args) -> Done {
    if !args.before_dashes.is_empty() {
        return Err(Failure::Usage(format!(
            "this version of pinfold has no adapters or named agents; to run a command, put -- before it: pinfold run -- {}",
            shell_words(&args.before_dashes)
        )));
    }
    if args.command.is_empty() {
        return Err(Failure::Usage(
            "there is no command to run; give one after --, as in: pinfold run -- make test".into(),
        ));
    }
    let labels = args.label.iter().map(|label| RunFilter::label(label));
    let request = RunRequest {
        command: args.command.into_iter().map(flags::text).collect::<Result<_, _>>()?,
        labels: labels.map(|(name, value)| (name, value.unwrap_or_default())).collect(),
        ..args.flags.request(client).await?
    };
    if !args.detach {
        return foreground::run(client, request).await;
    }
    let run = client.create(&request).await?;
    print::Format { json: args.json }.report(&run, |run| vec![run.id.to_string()])?;
    // Nobody else will be there to say that it never started.
    Ok(run.outcome().filter(|outcome| outcome.reason == Reason::SpawnError).map_or(0, |outcome| {
        outcome.message.iter().for_each(print::say);
        outcome.process_exit_code()
    }))
}
