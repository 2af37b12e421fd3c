//! `pinfold wait`.

use super::{
    Done,
    print::{self, Format},
};
use crate::{client::Client, model::Outcome};

#[derive(clap::Args)]
pub struct Args {
    /// An id, a unique prefix of one, or `last`
    run: String,
    #[command(flatten)]
    format: Format,
}

pub async fn main(client: &Client, args: Args) -> Done {
    let run = client.wait(&args.run).await?;
    args.format.report(&run, |_| Vec::new())?;
    run.message.iter().for_each(print::say);
    Ok(run.outcome().map_or(Outcome::REFUSED, |outcome| outcome.process_exit_code()))
}
