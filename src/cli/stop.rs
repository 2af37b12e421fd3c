//! `pinfold stop`.

use super::{
    CommandResult,
    print::{OutputFormat, words},
};
use crate::{client::Client, model::Run};

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    #[arg(required_unless_present_any = ["all", "agent"])]
    run: Option<String>,
    /// Stop all of your runs, including queued runs. For root, this stops every user's runs
    #[arg(long, conflicts_with = "run")]
    all: bool,
    /// Like --all, but stop only the runs of this named agent
    #[arg(long, conflicts_with = "run")]
    agent: Option<String>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    match &args.run {
        Some(run) => args.format.report(&client.stop(run).await?, |run| vec![ended(run)]),
        None => args.format.report(&client.stop_all(args.agent.as_deref()).await?, |stopped| {
            stopped.runs.iter().map(ended).collect()
        }),
    }?;
    Ok(0)
}

pub fn ended(run: &Run) -> String {
    format!("{}  {}", run.id, words::state(run))
}
