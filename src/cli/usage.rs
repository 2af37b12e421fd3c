//! `pinfold usage`.

use super::{
    CommandResult,
    print::{OutputFormat, table},
};
use crate::{
    client::Client,
    model::{Span, Usage, UsageReport},
};

#[derive(clap::Args)]
pub struct Args {
    /// Count only runs that ended at most this long ago, such as 7d [default: all runs that pinfold has kept]
    #[arg(long, value_name = "DUR")]
    within: Option<Span>,
    /// Count only runs of this named agent
    #[arg(long)]
    agent: Option<String>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    args.format.report(&client.usage(args.within, args.agent.as_deref()).await?, rows)?;
    Ok(0)
}

fn rows(report: &UsageReport) -> Vec<String> {
    let row = |day: &str, who: String, runs: u64, used: Usage| {
        let [runs, input, cached, output] =
            [runs, used.input_tokens, used.cached_input_tokens, used.output_tokens]
                .map(|count| Some(count.to_string()));
        [
            Some(day.into()),
            Some(who),
            runs,
            input,
            cached,
            output,
            used.cost_usd.map(|cost| format!("${cost:.4}")),
        ]
    };
    let days = report.days.iter().map(|day| {
        row(
            &day.day,
            day.agent.as_ref().map_or(day.adapter.clone(), |agent| format!("@{agent}")),
            day.runs,
            day.usage,
        )
    });
    let total = row("total", String::new(), report.days.iter().map(|day| day.runs).sum(), report.total);
    table::headed(["DAY (UTC)", "AGENT", "RUNS", "INPUT", "CACHED", "OUTPUT", "COST"], days.chain([total]))
}
