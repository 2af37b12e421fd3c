//! `pinfold run`.

mod foreground;
mod request;

use std::{ffi::OsString, path::PathBuf};

use super::{Done, print};
use crate::{
    client::Client,
    model::{HostPattern, Limit, Mode, Reason, Span},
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
    /// The workspace, where the command starts
    #[arg(short = 'C', long, value_name = "DIR", default_value = ".")]
    cwd: PathBuf,
    /// Whether the workspace is writable (edit, the default) or not
    #[arg(long, hide_possible_values = true, value_name = "edit|plan|review")]
    mode: Option<Mode>,
    /// Add a policy: the name of an installed one, or a file (with a / or . in it)
    #[arg(long, value_name = "NAME|FILE")]
    policy: Vec<String>,
    /// Let it read this path; a relative one starts at the workspace
    #[arg(long, value_name = "PATH")]
    read: Vec<String>,
    /// Let it read and write this path
    #[arg(long, value_name = "PATH")]
    write: Vec<String>,
    /// Hide this path, even inside one that is granted
    #[arg(long, value_name = "PATH")]
    deny: Vec<String>,
    /// Let it reach this host: example.com, '*.example.com:443' or 127.0.0.1:5432
    #[arg(long, value_name = "HOST")]
    allow_host: Vec<HostPattern>,
    /// Pass a variable from this environment if it is set, or set it
    #[arg(short, long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// End it after this long without output, or `none` [default: 15m]
    #[arg(long, value_name = "DUR", allow_hyphen_values = true)]
    quiet_timeout: Option<Limit<Span>>,
    /// End it after this long in all, or `none` [default: 60m]
    #[arg(long, value_name = "DUR", allow_hyphen_values = true)]
    timeout: Option<Limit<Span>>,
    /// Use the private HOME of this name, and not the workspace's own
    #[arg(long, value_name = "KEY")]
    home: Option<String>,
    /// Run as this user, where the system daemon allows it
    #[arg(long)]
    user: Option<String>,
    /// Label the run, to find it with `ps --label`
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
    /// Print the run's id and leave it running, with its stdin closed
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
    let (detach, json) = (args.detach, args.json);
    let mut request = request::build(args)?;
    if request.user.is_none()
        && let Some(invoker) = request::sudo_invoker()
        && client.host().await?.system
    {
        request.user = Some(invoker);
    }
    if !detach {
        return foreground::run(client, request).await;
    }
    let run = client.create(&request).await?;
    print::Format { json }.report(&run, |run| vec![run.id.to_string()])?;
    // Nobody else will be there to say that it never started.
    Ok(run.outcome().filter(|outcome| outcome.reason == Reason::SpawnError).map_or(0, |outcome| {
        outcome.message.iter().for_each(print::say);
        outcome.process_exit_code()
    }))
}
