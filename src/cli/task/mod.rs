//! `pinfold task`.

mod cleanup;
mod new;
mod show;

use super::{
    Done,
    print::{self, Format},
    run::{own_environment, progress, prompt},
};
use crate::{
    client::Client,
    model::{AgentStatus, Task},
};

#[derive(clap::Args)]
pub struct Named {
    /// An id, a unique prefix of one, or `last`
    task: String,
    #[command(flatten)]
    format: Format,
}

#[derive(clap::Args)]
pub struct Start {
    #[command(flatten)]
    named: Named,
    /// Show the run until it ends, and exit as it did; Ctrl-C leaves it running
    #[arg(short, long)]
    follow: bool,
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Make a task on this repository, and print its id
    New(Box<new::Args>),
    /// List tasks
    #[command(alias = "ls")]
    List(Format),
    /// Start a run, in a new conversation; the first makes the checkout
    Run {
        #[command(flatten)]
        start: Start,
        /// Replace the task's prompt first
        #[arg(long)]
        prompt: Option<String>,
    },
    /// Stop its run, and keep the checkout
    Stop(Named),
    /// Show where it stands
    Status(Named),
    /// Print what has happened, across its runs
    Events(Named),
    /// Print all of its work, committed or not, against the base
    Diff {
        #[command(flatten)]
        named: Named,
        /// Only list the files
        #[arg(long)]
        stat: bool,
    },
    /// Go on with the agent's conversation, after the live run if there is one
    FollowUp {
        #[command(flatten)]
        start: Start,
        message: String,
    },
    /// Start a round of rework; after three, the task needs a human
    RequestChanges {
        #[command(flatten)]
        start: Start,
        note: String,
    },
    /// Remove its checkout; what was fetched stays on its branch
    Cleanup(cleanup::Args),
    /// Remove its checkout, and then the task
    Rm(cleanup::Args),
}

pub async fn main(client: &Client, command: Command) -> Done {
    let offered = Some(own_environment());
    match command {
        Command::New(args) => return new::main(client, *args).await,
        Command::Cleanup(args) => return cleanup::main(client, args, false).await,
        Command::Rm(args) => return cleanup::main(client, args, true).await,
        Command::Run { start, prompt } => {
            if let Some(prompt) = prompt {
                client.set_task_prompt(&start.named.task, &prompt::given(prompt)?).await?;
            }
            return started(client, client.run_task(&start.named.task, offered.as_ref()).await?, start).await;
        }
        Command::FollowUp { start, message } => {
            return started(
                client,
                client.follow_up(&start.named.task, &prompt::given(message)?, offered.as_ref()).await?,
                start,
            )
            .await;
        }
        Command::RequestChanges { start, note } => {
            return started(
                client,
                client.request_changes(&start.named.task, &prompt::given(note)?, offered.as_ref()).await?,
                start,
            )
            .await;
        }
        Command::List(format) => format.report(&client.tasks(usize::MAX).await?, show::list)?,
        Command::Stop(Named { task, format }) => {
            format.report(&client.stop_task(&task).await?, show::brief)?
        }
        Command::Status(Named { task, format }) => format.report(&client.task(&task).await?, show::status)?,
        Command::Events(named) => show::events(client, named).await?,
        Command::Diff { named, stat } => {
            show::diff(&client.task_diff(&named.task).await?, named.format, stat)?
        }
    }
    Ok(0)
}

async fn started(client: &Client, mut task: Task, Start { named, follow }: Start) -> Done {
    if task.agent_status == AgentStatus::NeedsHuman {
        named.format.report(&task, show::status)?;
        print::say("three rounds of rework were not enough, so no run was started; look at the checkout");
        return Ok(0);
    }
    if !follow {
        named.format.report(&task, show::brief)?;
        return Ok(0);
    }
    // A follow-up may be waiting behind other runs.
    let (mut followed, mut code) = (task.runs.len().saturating_sub(1), 0);
    while let Some(run) = task.runs.get(followed) {
        code = progress::follow(client, &client.get(run.as_str()).await?, named.format).await?;
        (followed, task) = (followed + 1, client.task(task.id.as_str()).await?);
    }
    Ok(code)
}
