//! `pinfold adapters`.

use super::{
    CommandResult,
    print::{self, OutputFormat, table, words},
    run,
};
use crate::{
    client::Client,
    model::{AdapterInfo, AgentInfo, ProbeRequest},
};

#[derive(clap::Args)]
pub struct Args {
    /// Check each CLI again, instead of reusing results from the last ten minutes
    #[arg(long)]
    refresh: bool,
    /// Check the CLIs as this user. The system daemon must allow you to run as the user
    #[arg(long)]
    user: Option<String>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let user = run::user(client, args.user).await?;
    let mut request = ProbeRequest {
        caller_env: run::offered_environment(client),
        user,
        refresh: args.refresh,
        wait: true,
    };
    request.caller_env.0.retain(|name, _| name == "PATH" || name == "HOME");
    let found = client.adapters(&request).await?;
    let agents = if args.format.json { Vec::new() } else { client.agents().await?.agents };
    args.format.report(&found, |found| {
        let mut lines =
            table::headed(["ADAPTER", "STATE", "VERSION", "PATH"], found.adapters.iter().map(adapter));
        if !agents.is_empty() {
            lines.push(String::new());
            lines.extend(table::headed(
                ["AGENT", "ADAPTER", "MODEL", "MODE", "RUNNING", "POLICIES"],
                agents.iter().map(agent),
            ));
        }
        lines
    })?;
    if !args.format.json {
        for adapter in &found.adapters {
            if adapter.name != "acp"
                && let Some(message) = &adapter.message
            {
                print::say(format!("{}: {message}", adapter.name));
            }
        }
    }
    Ok(0)
}

fn adapter(found: &AdapterInfo) -> [Option<String>; 4] {
    let state = found.state.to_string().replace('_', " ");
    [
        Some(found.name.clone()),
        Some(state),
        found.version.clone(),
        found.path.as_ref().map(|path| path.display().to_string()),
    ]
}

fn agent(agent: &AgentInfo) -> [Option<String>; 6] {
    [
        Some(format!("@{}", agent.name)),
        Some(agent.adapter.clone()),
        agent.model.clone(),
        agent.mode.map(|mode| mode.to_string()),
        Some(agent.runs.running.to_string()),
        words::list(&agent.policies),
    ]
}
