//! `pinfold stop`.

use super::{
    CommandResult,
    print::{OutputFormat, words},
};
use crate::{
    client::Client,
    model::{Run, RunFilter},
};

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    #[arg(required_unless_present_any = ["all", "agent", "label"])]
    run: Option<String>,
    /// Stop all of your runs, including queued runs. For root, this stops every user's runs
    #[arg(long, conflicts_with = "run")]
    all: bool,
    /// Like --all, but stop only the runs of this named agent
    #[arg(long, conflicts_with = "run")]
    agent: Option<String>,
    /// Like --all, but stop only the runs with this label
    #[arg(long, value_name = "NAME[=VALUE]", conflicts_with = "run")]
    label: Vec<String>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let filter = RunFilter { agent: args.agent, ..RunFilter::labelled(&args.label) };
    match &args.run {
        Some(run) => args.format.report(&client.stop(run).await?, |run| vec![ended(run)]),
        None => args.format.report(&client.stop_matching(&filter).await?, |stopped| {
            stopped.runs.iter().map(ended).collect()
        }),
    }?;
    Ok(0)
}

pub fn ended(run: &Run) -> String {
    format!("{}  {}", run.id, words::state(run))
}
