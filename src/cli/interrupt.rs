//! `pinfold interrupt`.

use super::{CommandResult, print::OutputFormat};
use crate::client::Client;

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    args.format.report(&client.interrupt(&args.run).await?, |_| Vec::new())?;
    Ok(0)
}
