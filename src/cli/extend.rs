//! `pinfold extend`.

use super::{
    CommandResult,
    print::{OutputFormat, words},
};
use crate::{
    client::Client,
    model::{Dollars, Extension, Quantity, Span},
};

#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("more").required(true).multiple(true))]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    /// Add this duration to the run's wall limit, which bounds its total time
    #[arg(long, group = "more", value_name = "DUR")]
    timeout: Option<Span>,
    /// Add this duration to the run's quiet and busy limits, which bound its time without output
    #[arg(long, group = "more", value_name = "DUR")]
    quiet_timeout: Option<Span>,
    /// Add this many tokens to the run's budget
    #[arg(long, group = "more", alias = "tokens", value_name = "N", value_parser = u64::read)]
    max_tokens: Option<u64>,
    /// Add this many US dollars to the run's budget
    #[arg(long, group = "more", alias = "cost", value_name = "USD", value_parser = Dollars::read)]
    max_cost: Option<Dollars>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let [timeout_ms, quiet_timeout_ms] =
        [args.timeout, args.quiet_timeout].map(|more| more.map_or(0, Span::as_millis));
    let by = Extension {
        timeout_ms,
        quiet_timeout_ms,
        tokens: args.max_tokens,
        cost_usd: args.max_cost.map(|it| it.0),
    };
    let run = client.extend_by(&args.run, by).await?;
    args.format.report(&run, |run| {
        let mut line =
            format!("{}  {}", run.id, words::deadlines(run.limits.timeout_ms, run.limits.quiet_timeout_ms));
        if run.limits.budget.is_set() {
            line += &format!(", {} used", words::spending(run.limits.budget, run.spent()));
        }
        vec![line]
    })?;
    Ok(0)
}
