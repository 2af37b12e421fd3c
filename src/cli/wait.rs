//! `pinfold wait`.

use super::{
    CommandResult,
    print::{self, OutputFormat},
};
use crate::{client::Client, model::Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let run = client.wait(&args.run).await?;
    args.format.report(&run, |_| Vec::new())?;
    if let Some(message) = &run.message {
        print::say(message);
    }
    Ok(run.outcome().map_or(Outcome::REFUSED, |outcome| outcome.process_exit_code()))
}
