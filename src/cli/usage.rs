//! `pinfold usage`.

use super::{
    CommandResult,
    print::words,
    print::{OutputFormat, table},
};
use crate::{
    client::Client,
    model::{RunFilter, Span, Usage, UsageReport},
};

#[derive(clap::Args)]
pub struct Args {
    /// Count only live runs, and those that ended at most this long ago, such as 7d [default: all runs that pinfold has kept]
    #[arg(long, value_name = "DUR")]
    within: Option<Span>,
    /// Count only runs of this named agent
    #[arg(long)]
    agent: Option<String>,
    /// Count only runs with this label
    #[arg(long, value_name = "NAME[=VALUE]")]
    label: Vec<String>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let filter = RunFilter { agent: args.agent, ..RunFilter::labelled(&args.label) };
    args.format.report(&client.usage_matching(args.within, &filter).await?, rows)?;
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
            Some(words::list(words::caveats(&used)).unwrap_or_default()),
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
    let mut lines = table::headed(
        ["DAY (UTC)", "AGENT", "RUNS", "INPUT", "CACHED", "OUTPUT", "COST", ""],
        days.chain([total]),
    );
    for it in &report.budgets {
        lines.push(format!("today's budget of [{}]: {}", it.table, words::spending(it.budget, it.spent)));
    }
    lines
}
