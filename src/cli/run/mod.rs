//! `pinfold run`.

mod caution;
mod flags;
pub mod foreground;
pub mod progress;
pub mod prompt;

use std::ffi::OsString;

pub use self::flags::{Flags, own_environment, user};
use super::{Done, Failure, print};
use crate::{
    client::Client,
    model::{Reason, RunFilter, RunRequest, shell_words},
};

const AFTER_HELP: &str = "\
The command gets a writable workspace, read-only system files, a private HOME and TMPDIR, a clean environment and
no network. Its stdin, stdout and stderr pass byte for byte, and it ends if pinfold does.

An adapter (claude, codex, gemini, opencode, copilot) also gets its provider's hosts and your key for them. Its progress
goes to stderr and its result to stdout. What is piped in follows the PROMPT. With neither, it is interactive.

Exit codes: the command's own, or 128 + the signal that ended it; 124 after a timeout; 125 if pinfold refused or
failed; 126 or 127 if the command could not be run or found.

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
    /// Label the run, to find it with `ps --label`
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
    /// Print the run's id and leave it running; without -t, its stdin is closed
    #[arg(short, long)]
    detach: bool,
    /// The adapter's model
    #[arg(long)]
    model: Option<String>,
    /// Go on with the conversation of this run, in its workspace and mode
    #[arg(long, value_name = "RUN")]
    resume: Option<String>,
    /// With --detach, print the whole run as JSON; else an adapter's events, one a line
    #[arg(long)]
    json: bool,
    #[arg(hide = true)]
    before_dashes: Vec<String>,
    #[arg(last = true, hide = true)]
    command: Vec<OsString>,
}

/// Makes `request` one for the adapter or `@AGENT` of this name.
pub fn name(request: &mut RunRequest, name: String) {
    let field = if name.starts_with('@') { &mut request.agent } else { &mut request.adapter };
    *field = Some(name);
}

pub async fn main(client: &Client, args: Args) -> Done {
    let usage = |text: String| Err(Failure::Usage(text));
    let words: Vec<_> = args.command.into_iter().map(flags::text).collect::<Result<_, _>>()?;
    let labels = args.label.iter().map(|label| RunFilter::label(label));
    let stays = args.resume.is_some() && args.flags.cwd.is_none();
    let mut request = RunRequest {
        labels: labels.map(|(name, value)| (name, value.unwrap_or_default())).collect(),
        model: args.model,
        resume: args.resume,
        ..args.flags.request(client).await?
    };
    if stays {
        request.cwd.clear();
    }
    let as_command =
        format!("To run a command, put -- before it: pinfold run -- {}", shell_words(&args.before_dashes));
    match &args.before_dashes[..] {
        [] if words.is_empty() => {
            return usage("there is no command to run; name an adapter, or give one after --, as in: pinfold run -- make test".into());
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
    caution::misplaced_denies(client, &request).await;
    if request.command.is_empty() {
        caution::part_of_a_repository(&request);
    }
    let (format, is_adapter) = (print::Format { json: args.json }, request.adapter.is_some());
    let done = match args.detach {
        true => detach(client, request, format).await,
        false if request.command.is_empty() && !request.tty => progress::run(client, request, format).await,
        false => foreground::run(client, request).await,
    };
    match done {
        Err(Failure::Client(error)) if is_adapter && error.has_code("unknown_agent") => {
            usage(format!("{error}. {as_command}").replace("?.", "?"))
        }
        done => done,
    }
}

async fn detach(client: &Client, request: RunRequest, format: print::Format) -> Done {
    let run = client.create(&request).await?;
    format.report(&run, |run| vec![run.id.to_string()])?;
    // Nobody else will be there to say that it never started.
    Ok(run.outcome().filter(|outcome| outcome.reason == Reason::SpawnError).map_or(0, |outcome| {
        outcome.message.iter().for_each(print::say);
        outcome.process_exit_code()
    }))
}
