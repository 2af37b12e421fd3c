//! `pinfold drain`.

use super::{
    CommandResult,
    print::{OutputFormat, words},
};
use crate::client::Client;

#[derive(clap::Args)]
pub struct Args {
    /// Exit at once, without waiting for the accepted runs to end
    #[arg(long)]
    no_wait: bool,
    /// Make the daemon accept new runs again. Restarting the daemon has the same effect
    #[arg(long, conflicts_with = "no_wait")]
    cancel: bool,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let host = if args.cancel { client.cancel_drain().await? } else { client.drain(!args.no_wait).await? };
    args.format.report(&host, |host| {
        vec![match (host.draining, host.runs.running + host.runs.queued) {
            (false, _) => "new runs are accepted".into(),
            (true, 0) => "drained; new runs are refused until `pinfold drain --cancel` or a restart".into(),
            (true, left) => format!("draining, with {} to go", words::runs(left)),
        }]
    })?;
    // A script that goes on to reboot must not take a cancelled drain for a finished one.
    Ok((!args.cancel && !host.draining).into())
}
