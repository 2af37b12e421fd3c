//! `pinfold wait`.

use super::{
    Done,
    print::{self, Format},
};
use crate::{client::Client, model::Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    #[command(flatten)]
    format: Format,
}

pub async fn main(client: &Client, args: Args) -> Done {
    let run = client.wait(&args.run).await?;
    args.format.report(&run, |_| Vec::new())?;
    if let Some(message) = &run.message {
        print::say(message);
    }
    Ok(run.outcome().map_or(Outcome::REFUSED, |outcome| outcome.process_exit_code()))
}
