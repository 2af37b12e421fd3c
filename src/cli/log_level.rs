//! `pinfold log-level`.

use super::{CommandResult, print::OutputFormat};
use crate::{client::Client, model::LogLevel};

#[derive(clap::Args)]
pub struct Args {
    /// The new level [default: print the current level]
    level: Option<LogLevel>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let host = match args.level {
        Some(level) => client.set_log_level(level).await?,
        None => client.host().await?,
    };
    args.format.report(&host, |host| vec![host.log_level.to_string()])?;
    Ok(0)
}
