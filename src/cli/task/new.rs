//! `pinfold task new`.

use std::path::PathBuf;

use crate::{
    cli::{CommandResult, Failure, print::OutputFormat, run},
    client::Client,
    model::{RunFilter, RunRequest, SettingsSource, TaskOptions, TaskRequest, TaskSetup},
};

#[derive(clap::Args)]
#[command(
    override_usage = "pinfold task new [OPTIONS] <ADAPTER|@AGENT> <PROMPT> [-- EXTRA ARG...]\n       pinfold task new [OPTIONS] -- <COMMAND> [ARG]..."
)]
pub struct Args {
    /// The git repository [default: the repository that contains the workspace]
    #[arg(long, value_name = "DIR")]
    repo: Option<PathBuf>,
    /// The branch, tag or commit to start from [default: HEAD]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// A name that can stand for the task's id
    #[arg(long)]
    name: Option<String>,
    /// Label the task and its runs
    #[arg(long, value_name = "NAME=VALUE")]
    label: Vec<String>,
    /// Commit what each run leaves uncommitted
    #[arg(long, alias = "commit")]
    auto_commit: bool,
    /// Copy this file, directory or glob from the repository into each new checkout, such as .env. git ignores the copy
    #[arg(long, value_name = "PATH")]
    copy: Vec<String>,
    /// Run this shell command in each new checkout before its first run, in the sandbox
    #[arg(long, value_name = "COMMAND")]
    setup: Option<String>,
    /// The model for the agent CLI to use
    #[arg(long)]
    model: Option<String>,
    #[command(flatten)]
    flags: run::Flags,
    #[command(flatten)]
    format: OutputFormat,
    #[arg(hide = true, requires = "prompt")]
    adapter: Option<String>,
    #[arg(hide = true)]
    prompt: Option<String>,
    #[arg(last = true, hide = true)]
    words: Vec<String>,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    if args.prompt.as_ref().is_some_and(|prompt| prompt != "-") {
        run::prompt::say_if_input_is_unread();
    }
    let prompt = args.prompt.map(run::prompt::given).transpose()?;
    let mut run = RunRequest { model: args.model, prompt, ..args.flags.request(client).await? };
    run.labels = args
        .label
        .iter()
        .map(|label| RunFilter::label(label))
        .map(|(name, value)| (name, value.unwrap_or_default()))
        .collect();
    // Its work is in a checkout of its own, which `task diff` shows.
    run.checkpoint_by_default = false;
    match args.adapter {
        Some(adapter) => {
            run::name(&mut run, adapter);
            run.args = args.words;
        }
        None if args.words.is_empty() => {
            return Err(Failure::Usage("name an adapter and a prompt, or give a command after --".into()));
        }
        None => run.command = args.words,
    }
    // Each of its runs is offered the environment of whoever starts it, so no more is kept than git and the set-up need.
    run.caller_env.0.retain(|name, _| {
        name == "PATH" || name == "HOME" || SettingsSource::CONFIG_DIRS.contains(&name.as_str())
    });
    if run.workspace.is_some() {
        return Err(Failure::Usage(
            "a task's workspace is its own checkout; name the repository with --repo".into(),
        ));
    }
    let here = std::mem::take(&mut run.cwd);
    let has_history = run.source.as_ref().map(|source| source.git.is_some() || source.run.is_some());
    if has_history == Some(false) || has_history.is_none() && client.is_remote() && args.repo.is_none() {
        return Err(Failure::Usage(
            "a task needs a repository on the daemon's host; give --clone URL, --upload DIR or --workspace-of RUN".into(),
        ));
    }
    let repo = match args.repo {
        Some(repo) => std::path::absolute(repo)?,
        None if run.source.is_some() => Default::default(),
        None => run::widen::repository_top(&here).unwrap_or(&here).to_owned(),
    };
    let command = args.setup.map(|line| vec!["sh".into(), "-c".into(), line]).unwrap_or_default();
    let setup = Some(TaskSetup { copy: args.copy, command }).filter(|setup| *setup != TaskSetup::default());
    let options = TaskOptions { name: args.name, auto_commit: args.auto_commit, setup };
    let request = TaskRequest { repo, base: args.base, timeout_minutes: None, run };
    let task = client.create_task_with(&request, &options).await?;
    args.format.report(&task, |task| vec![task.id.to_string()])?;
    Ok(0)
}
