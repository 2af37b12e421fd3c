//! `pinfold task`.

mod args;
mod cleanup;
mod new;
mod show;
mod start;

use serde_json::json;

use self::{args::TaskArgs, start::StartArgs};
use super::{
    CommandResult,
    print::{self, OutputFormat},
    run::{self, offered_environment, prompt},
};
use crate::{client::Client, model::RunFilter};

#[derive(clap::Subcommand)]
pub enum TaskCommand {
    /// Create a task on a git repository, and print the task's id. `task run` starts the task
    New(Box<new::Args>),
    /// List tasks
    #[command(alias = "ls")]
    List {
        /// Only tasks with this label
        #[arg(long, value_name = "NAME[=VALUE]")]
        label: Vec<String>,
        #[command(flatten)]
        format: OutputFormat,
    },
    /// Start a run of the task, in a new conversation. The first run creates the checkout
    Run {
        #[command(flatten)]
        start: Box<StartArgs>,
        /// Replace the task's prompt before the run starts. Give - to read the prompt from stdin
        #[arg(long)]
        prompt: Option<String>,
    },
    /// Stop the task's live run, and keep the checkout
    Stop(TaskArgs),
    /// Show the task's status, branch, checkout and last run
    Status(TaskArgs),
    /// Print the events of all of the task's runs
    Events {
        #[command(flatten)]
        common: TaskArgs,
        /// Keep printing until no run is live, and none waits
        #[arg(short, long)]
        follow: bool,
    },
    /// Wait until the task has no live run and no follow-up, and exit as its last run did
    Wait(TaskArgs),
    /// Commit all that the task's checkout holds, and fetch it to the task's branch
    Commit {
        #[command(flatten)]
        common: TaskArgs,
        /// The commit's message [default: the first line of the task's prompt]
        #[arg(short, long)]
        message: Option<String>,
    },
    /// Bring the new commits of the task's base into its checkout, so that the agent can rebase
    Sync {
        #[command(flatten)]
        common: TaskArgs,
        /// Make this branch, tag or commit the task's base
        #[arg(long, value_name = "REV")]
        base: Option<String>,
    },
    /// Run a command in the task's checkout, such as its tests, and exit with the command's exit code
    Exec {
        #[command(flatten)]
        start: Box<StartArgs>,
        /// The program and its arguments
        #[arg(last = true, required = true)]
        command: Vec<String>,
    },
    /// Cancel a follow-up that waits. `task status` lists them
    Cancel {
        #[command(flatten)]
        common: TaskArgs,
        /// The follow-up's id, or a unique prefix of it
        follow_up: String,
    },
    /// Print the task's changes since its base commit, both committed and uncommitted
    Diff {
        #[command(flatten)]
        common: TaskArgs,
        /// List only the changed files, with their counts of changed lines
        #[arg(long)]
        stat: bool,
    },
    /// Continue the agent's conversation with a message. If a run is live, the message waits for that run to
    /// end
    FollowUp {
        #[command(flatten)]
        start: Box<StartArgs>,
        /// The message for the agent. Give - to read the message from stdin
        message: String,
    },
    /// Ask the agent to rework its changes. After three rounds of rework, pinfold marks the task as needing a
    /// human instead
    RequestChanges {
        #[command(flatten)]
        start: Box<StartArgs>,
        /// The changes that you want. Give - to read the note from stdin
        note: String,
    },
    /// Remove the task's checkout. Commits that pinfold fetched stay on the task's branch in the repository
    Cleanup(cleanup::Args),
    /// Remove the task's checkout, and then the task
    Rm(cleanup::Args),
}

pub async fn main(client: &Client, command: TaskCommand) -> CommandResult {
    match command {
        TaskCommand::New(args) => {
            run::renew_daemon(client).await;
            return new::main(client, *args).await;
        }
        TaskCommand::Cleanup(args) => return cleanup::main(client, args, false).await,
        TaskCommand::Rm(args) => return cleanup::main(client, args, true).await,
        TaskCommand::Run { start, prompt } => {
            if let Some(prompt) = prompt {
                client.set_task_prompt(&start.common.task, &prompt::given(prompt)?).await?;
            }
            return start::main(client, *start, "/run", None).await;
        }
        TaskCommand::FollowUp { start, message } => {
            return start::main(
                client,
                *start,
                "/follow-up",
                Some(("message", json!(prompt::given(message)?))),
            )
            .await;
        }
        TaskCommand::RequestChanges { start, note } => {
            return start::main(
                client,
                *start,
                "/request-changes",
                Some(("note", json!(prompt::given(note)?))),
            )
            .await;
        }
        TaskCommand::Exec { start, command } => {
            return start::main(client, *start, "/exec", Some(("command", json!(command)))).await;
        }
        TaskCommand::Wait(common) => return start::wait(client, common).await,
        TaskCommand::Commit { common, message } => {
            let task = client
                .commit_task(&common.task, message.as_deref(), Some(&offered_environment(client)))
                .await?;
            common.format.report(&task, |task| {
                vec![format!("{} is at {:.12}", task.branch, task.head.as_ref().unwrap_or(&task.base_commit))]
            })?;
            show::say_what_is_left(&task);
        }
        TaskCommand::Sync { common, base } => {
            let before = client.task(&common.task).await?;
            let task = client.sync_task(before.id.as_str(), base.as_deref()).await?;
            common.format.report(&task, |task| vec![format!("the base is at {:.12}", task.base_commit)])?;
            if task.base_commit == before.base_commit && !common.format.json {
                print::say("the base has no new commits since the last sync");
            } else if task.checkout.is_some() && !common.format.json {
                print::say(format!(
                    "to rebase: pinfold task follow-up {} 'Run `git rebase pinfold/base`, and resolve any conflicts'",
                    show::handle(&task)
                ));
            }
        }
        TaskCommand::Cancel { common, follow_up } => {
            common.format.report(&client.cancel_follow_up(&common.task, &follow_up).await?, show::brief)?
        }
        TaskCommand::List { label, format } => {
            let filter = RunFilter { limit: Some(usize::MAX), ..RunFilter::labelled(&label) };
            format.report(&client.tasks_matching(&filter).await?, show::list)?
        }
        TaskCommand::Stop(TaskArgs { task, format }) => {
            format.report(&client.stop_task(&task).await?, show::brief)?
        }
        TaskCommand::Status(TaskArgs { task, format }) => {
            format.report(&client.task(&task).await?, show::status)?
        }
        TaskCommand::Events { common, follow } => show::events(client, common, follow).await?,
        TaskCommand::Diff { common, stat } => {
            show::diff(&client.task_diff(&common.task).await?, common.format, stat)?
        }
    }
    Ok(0)
}
