//! The `pinfold task` commands that start a run.

use serde_json::{Value, json};

use super::{args::TaskArgs, show};
use crate::{
    cli::{
        CommandResult, Failure, print,
        run::{self, Flags, offered_environment, progress},
    },
    client::Client,
    model::{AgentStatus, Policy, RunAdditions, RunRequest, State, Task},
};

#[derive(clap::Args)]
pub struct StartArgs {
    #[command(flatten)]
    pub common: TaskArgs,
    /// Show the run's progress until the run ends, and exit with the run's exit code. Ctrl-C does not stop
    /// the run
    #[arg(short, long)]
    follow: bool,
    /// Keep the flags below for the task's later runs too
    #[arg(long)]
    keep: bool,
    /// The model for the agent CLI to use
    #[arg(long)]
    model: Option<String>,
    #[command(flatten)]
    flags: Flags,
}

/// What the flags add to the task's request, or replace in it.
async fn fields_of(client: &Client, flags: Flags, model: Option<String>) -> Result<Value, Failure> {
    if flags.names_place() {
        return Err(Failure::Usage(
            "a task's runs have its checkout and its user; leave out -C, --workspace and --user".into(),
        ));
    }
    let RunRequest { policies, policy, env, mode, home, settings, checkpoint, tty, tty_size, .. } =
        flags.request_without_agent(client).await?;
    let add = RunAdditions { policies, policy: policy.filter(|policy| *policy != Policy::default()), env };
    let mut fields = json!({
        "add": (add != RunAdditions::default()).then_some(add),
        "model": model, "mode": mode, "home": home, "settings": settings, "checkpoint": checkpoint,
        "tty": tty.then_some(true), "ttySize": tty_size,
    });
    if let Some(fields) = fields.as_object_mut() {
        fields.retain(|_, value| !value.is_null());
    }
    Ok(fields)
}

/// `own` is the field that `route` takes for itself. A command is always followed.
pub async fn main(
    client: &Client,
    args: StartArgs,
    route: &str,
    own: Option<(&str, Value)>,
) -> CommandResult {
    let StartArgs { common, follow, keep, model, flags } = args;
    run::renew_daemon(client).await;
    let mut fields = fields_of(client, flags, model).await?;
    let before = client.task(&common.task).await?;
    let offered = offered_environment(client);
    if keep {
        client.update_task(before.id.as_str(), &std::mem::replace(&mut fields, json!({}))).await?;
    }
    if let Some((name, value)) = own {
        fields[name] = value;
    }
    let mut task = client.start_on(before.id.as_str(), route, fields, Some(&offered)).await?;
    if task.agent_status == AgentStatus::NeedsHuman && route != "/exec" {
        common.format.report(&task, show::status)?;
        print::say(
            "three rounds of rework were not enough, so pinfold started no run; review the checkout yourself",
        );
        return Ok(0);
    }
    if !follow && route != "/exec" {
        common.format.report(&task, show::brief)?;
        return Ok(0);
    }
    // The run may wait behind others, or behind a set-up, and a commit may come after it.
    let mut followed = before.runs.len().min(task.runs.len().saturating_sub(1));
    let mut code = 0;
    while let Some(id) = task.runs.get(followed).cloned() {
        let own_code = progress::follow(client, &client.get(id.as_str()).await?, common.format).await?;
        followed += 1;
        let is_commit = task.run_id.as_ref() != Some(&id) && followed == task.runs.len();
        if !is_commit || code == 0 {
            code = own_code;
        }
        task = client.task(task.id.as_str()).await?;
    }
    show::say_what_is_left(&task);
    Ok(code)
}

/// Exits as the task's last run did.
pub async fn wait(client: &Client, TaskArgs { task, format }: TaskArgs) -> CommandResult {
    let task = client.wait_for_task(&task).await?;
    format.report(&task, show::brief)?;
    if let Some(reason) = &task.reason {
        print::say(reason);
    }
    show::say_what_is_left(&task);
    exit_code(client, &task).await
}

async fn exit_code(client: &Client, task: &Task) -> CommandResult {
    Ok(match (task.agent_status, &task.run_id) {
        (AgentStatus::Complete, _) | (AgentStatus::Idle, None) => 0,
        (_, Some(run)) if task.run_state != Some(State::Succeeded) => {
            client.get(run.as_str()).await?.outcome().map_or(1, |outcome| outcome.process_exit_code())
        }
        _ => 1,
    })
}
