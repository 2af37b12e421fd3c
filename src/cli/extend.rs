//! `pinfold extend`.

use super::{
    CommandResult,
    print::{OutputFormat, words},
};
use crate::{
    client::Client,
    model::{ExtendRequest, Span},
};

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    /// Add this duration to the run's wall limit, which bounds its total time
    #[arg(long, value_name = "DUR", required_unless_present = "quiet_timeout")]
    timeout: Option<Span>,
    /// Add this duration to the run's quiet and busy limits, which bound its time without output
    #[arg(long, value_name = "DUR")]
    quiet_timeout: Option<Span>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let [timeout_ms, quiet_timeout_ms] =
        [args.timeout, args.quiet_timeout].map(|more| more.map_or(0, Span::as_millis));
    let run = client.extend(&args.run, ExtendRequest { timeout_ms, quiet_timeout_ms }).await?;
    args.format.report(&run, |run| {
        vec![format!("{}  {}", run.id, words::deadlines(run.limits.timeout_ms, run.limits.quiet_timeout_ms))]
    })?;
    Ok(0)
}
