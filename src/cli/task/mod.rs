//! `pinfold task`.

mod args;
mod cleanup;
mod new;
mod show;

use self::args::TaskArgs;
use super::{
    CommandResult,
    print::{self, OutputFormat},
    run::{own_environment, progress, prompt},
};
use crate::{
    client::Client,
    model::{AgentStatus, Task},
};

#[derive(clap::Args)]
pub struct StartArgs {
    #[command(flatten)]
    common: TaskArgs,
    /// Show the run's progress until the run ends, and exit with the run's exit code. Ctrl-C does not stop
    /// the run
    #[arg(short, long)]
    follow: bool,
}

#[derive(clap::Subcommand)]
pub enum TaskCommand {
    /// Create a task on a git repository, and print the task's id. `task run` starts the task
    New(Box<new::Args>),
    /// List tasks
    #[command(alias = "ls")]
    List(OutputFormat),
    /// Start a run of the task, in a new conversation. The first run creates the checkout
    Run {
        #[command(flatten)]
        start: StartArgs,
        /// Replace the task's prompt before the run starts. Give - to read the prompt from stdin
        #[arg(long)]
        prompt: Option<String>,
    },
    /// Stop the task's live run, and keep the checkout
    Stop(TaskArgs),
    /// Show the task's status, branch, checkout and last run
    Status(TaskArgs),
    /// Print the events of all of the task's runs
    Events(TaskArgs),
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
        start: StartArgs,
        /// The message for the agent. Give - to read the message from stdin
        message: String,
    },
    /// Ask the agent to rework its changes. After three rounds of rework, pinfold marks the task as needing a
    /// human instead
    RequestChanges {
        #[command(flatten)]
        start: StartArgs,
        /// The changes that you want. Give - to read the note from stdin
        note: String,
    },
    /// Remove the task's checkout. Commits that pinfold fetched stay on the task's branch in the repository
    Cleanup(cleanup::Args),
    /// Remove the task's checkout, and then the task
    Rm(cleanup::Args),
}

pub async fn main(client: &Client, command: TaskCommand) -> CommandResult {
    let offered = Some(own_environment());
    if matches!(
        command,
        TaskCommand::New(_)
            | TaskCommand::Run { .. }
            | TaskCommand::FollowUp { .. }
            | TaskCommand::RequestChanges { .. }
    ) {
        super::run::renew_daemon(client).await;
    }
    match command {
        TaskCommand::New(args) => return new::main(client, *args).await,
        TaskCommand::Cleanup(args) => return cleanup::main(client, args, false).await,
        TaskCommand::Rm(args) => return cleanup::main(client, args, true).await,
        TaskCommand::Run { start, prompt } => {
            if let Some(prompt) = prompt {
                client.set_task_prompt(&start.common.task, &prompt::given(prompt)?).await?;
            }
            return started(client, client.run_task(&start.common.task, offered.as_ref()).await?, start)
                .await;
        }
        TaskCommand::FollowUp { start, message } => {
            return started(
                client,
                client.follow_up(&start.common.task, &prompt::given(message)?, offered.as_ref()).await?,
                start,
            )
            .await;
        }
        TaskCommand::RequestChanges { start, note } => {
            return started(
                client,
                client.request_changes(&start.common.task, &prompt::given(note)?, offered.as_ref()).await?,
                start,
            )
            .await;
        }
        TaskCommand::List(format) => format.report(&client.tasks(usize::MAX).await?, show::list)?,
        TaskCommand::Stop(TaskArgs { task, format }) => {
            format.report(&client.stop_task(&task).await?, show::brief)?
        }
        TaskCommand::Status(TaskArgs { task, format }) => {
            format.report(&client.task(&task).await?, show::status)?
        }
        TaskCommand::Events(common) => show::events(client, common).await?,
        TaskCommand::Diff { common, stat } => {
            show::diff(&client.task_diff(&common.task).await?, common.format, stat)?
        }
    }
    Ok(0)
}

async fn started(client: &Client, mut task: Task, StartArgs { common, follow }: StartArgs) -> CommandResult {
    if task.agent_status == AgentStatus::NeedsHuman {
        common.format.report(&task, show::status)?;
        print::say(
            "three rounds of rework were not enough, so pinfold started no run; review the checkout yourself",
        );
        return Ok(0);
    }
    if !follow {
        common.format.report(&task, show::brief)?;
        return Ok(0);
    }
    // A follow-up may be waiting behind other runs.
    let mut followed = task.runs.len().saturating_sub(1);
    let mut code = 0;
    while let Some(run) = task.runs.get(followed) {
        code = progress::follow(client, &client.get(run.as_str()).await?, common.format).await?;
        followed += 1;
        task = client.task(task.id.as_str()).await?;
    }
    Ok(code)
}
