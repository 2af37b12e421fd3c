//! `pinfold run`.

mod caution;
pub mod ending;
mod flags;
pub mod foreground;
pub mod passthrough;
pub mod progress;
pub mod prompt;
mod resume;
mod source;
pub mod widen;

use std::ffi::OsString;

pub use self::flags::{Flags, directory, offered_environment, text, user};
pub use self::resume::SHIMS_POLICY;
use super::{CommandResult, Failure, print};
use crate::{
    client::Client,
    model::{Reason, RunFilter, RunRequest, shell_words},
};

const AFTER_HELP: &str = "\
To run a command, put it after --. The command gets a writable workspace, read-only system files, a private HOME and \
TMPDIR, a clean environment and no network. pinfold passes stdin, stdout and stderr through byte for byte. Unless you \
give --detach, the run ends when this pinfold process exits.

To run an agent, name its ADAPTER (claude, codex, gemini, opencode, copilot), or a named @AGENT from config.toml. The \
agent can also reach its provider's hosts, and gets your key for those hosts. pinfold prints the agent's progress to \
stderr and the result to stdout. pinfold appends piped input to the PROMPT. With no PROMPT and no piped input, the \
agent runs interactively. pinfold passes each EXTRA ARG to the agent CLI. In a subfolder of a repository, the agent's \
workspace is the whole repository, unless you give -C or --workspace.

pinfold exits with the command's own exit code, or with 128 + the number of the signal that ended the command. The \
code is 124 after a timeout, and 125 if pinfold refused the run or failed. The code is 126 if the command could not \
be executed, and 127 if the command was not found.

Examples:
  pinfold run claude \"fix the failing test\"
  pinfold run --resume last claude \"now add a test\" -- --max-turns 20
  pinfold run -- cargo test --offline
  pinfold run --allow-host api.example.com -e API_KEY --timeout 20m -- ./agent
  pinfold run --mode review --deny .env --policy ./team.toml -- ./reviewer";

#[derive(clap::Args)]
#[command(override_usage = "pinfold run [OPTIONS] -- <COMMAND> [ARG]...\n       pinfold run [OPTIONS] <ADAPTER|@AGENT> [PROMPT] [-- EXTRA ARG...]", after_help = AFTER_HELP)]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// Label the run, so that `pinfold ps --label` can find it
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
    /// Print the run's id, and leave the run going in the background. Without -t, the run's stdin is closed.
    /// With -t, `pinfold attach` connects you to the run's terminal
    #[arg(short, long)]
    detach: bool,
    /// Start a sandbox with no command, for `pinfold exec` and `pinfold cp`. This implies --detach
    #[arg(long, conflicts_with_all = ["before_dashes", "command", "resume", "model", "tty"])]
    idle: bool,
    /// The model for the agent CLI to use
    #[arg(long)]
    model: Option<String>,
    /// Continue the agent's conversation from this earlier run, with the same workspace, mode and --policy
    #[arg(long, value_name = "RUN")]
    resume: Option<String>,
    /// With --detach, print the whole run as JSON. Otherwise, print an adapter's events as JSON, one event
    /// per line
    #[arg(long)]
    json: bool,
    #[arg(hide = true)]
    before_dashes: Vec<String>,
    #[arg(last = true, hide = true)]
    command: Vec<OsString>,
}

/// Makes `request` one for the adapter or `@AGENT` of this name.
pub fn name(request: &mut RunRequest, name: String) {
    if name.starts_with('@') {
        request.agent = Some(name);
    } else {
        request.adapter = Some(name);
    }
}

/// Makes sure that the daemon can give a run this command's limits and priority, or says why not.
pub async fn renew_daemon(client: &Client) {
    if let Some(why_not) = client.renew_daemon().await {
        print::say(why_not);
    }
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let usage = |text: String| Err(Failure::Usage(text));
    let words: Vec<_> = args.command.into_iter().map(flags::text).collect::<Result<_, _>>()?;
    let labels = args.label.iter().map(|label| RunFilter::label(label));
    let (names_cwd, names_place) = (args.flags.names_cwd(), args.flags.names_place());
    let from_flags = match args.before_dashes[..] {
        [] if args.resume.is_none() => args.flags.request_without_agent(client).await?,
        _ => args.flags.request(client).await?,
    };
    let mut request = RunRequest {
        labels: labels.map(|(name, value)| (name, value.unwrap_or_default())).collect(),
        model: args.model,
        idle: args.idle,
        ..from_flags
    };
    if let Some(earlier) = &args.resume {
        resume::go_on_from(client, earlier, &mut request, names_cwd).await?;
    }
    let as_command =
        format!("To run a command, put -- before it: pinfold run -- {}", shell_words(&args.before_dashes));
    match &args.before_dashes[..] {
        [] if args.idle => {}
        [] if request.resume.is_some() => {
            request.args = words;
            prompt::find(&mut request, None, args.detach)?;
        }
        [] if words.is_empty() => {
            return usage("there is no command to run; name an adapter, or give a command after --, as in: pinfold run -- make test".into());
        }
        [] if args.json && !args.detach => return usage("--json needs --detach, or an adapter".into()),
        [] => request.command = words,
        // No adapter's name has a space, and the resumed run has its own.
        [prompt] if request.resume.is_some() && prompt.contains(' ') => {
            request.args = words;
            prompt::find(&mut request, Some(prompt), args.detach)?;
        }
        [adapter, prompt @ ..] if prompt.len() < 2 => {
            name(&mut request, adapter.clone());
            request.args = words;
            prompt::find(&mut request, prompt.first().map(String::as_str), args.detach)?;
        }
        _ => return usage(format!("a prompt is one argument, so put quotes around it. {as_command}")),
    }
    let is_elsewhere = client.is_remote() || request.source.is_some();
    if client.is_remote() && request.source.is_none() && request.resume.is_none() && !names_place {
        return usage("a gateway does not have this directory; give --fresh, --upload DIR, --clone URL or --workspace-of RUN".into());
    }
    if request.command.is_empty() && request.resume.is_none() && !args.idle && !is_elsewhere {
        widen::to_repository(client, &mut request, names_cwd).await;
    }
    renew_daemon(client).await;
    caution::misplaced_denies(client, &request).await;
    let format = print::OutputFormat { json: args.json };
    let is_adapter = request.adapter.is_some();
    let done = if args.detach || args.idle {
        detach(client, request, format).await
    } else if request.command.is_empty() && !request.tty {
        progress::run(client, request, format).await
    } else {
        foreground::run(client, request).await
    };
    match done {
        Err(Failure::Client(error)) if is_adapter && error.has_code("unknown_agent") => {
            usage(format!("{error}. {as_command}").replace("?.", "?"))
        }
        done => done,
    }
}

async fn detach(client: &Client, request: RunRequest, format: print::OutputFormat) -> CommandResult {
    let run = client.create(&request).await?;
    caution::unmetered_budget(client, &request, &run).await;
    format.report(&run, |run| vec![run.id.to_string()])?;
    for port in run.ports.iter().filter(|it| it.port != it.host_port && !format.json) {
        print::say(print::words::port(port));
    }
    // Nobody else will be there to say that it never started.
    if let Some(outcome) = run.outcome()
        && outcome.reason == Reason::SpawnError
    {
        if let Some(message) = &outcome.message {
            print::say(message);
        }
        return Ok(outcome.process_exit_code());
    }
    Ok(0)
}
