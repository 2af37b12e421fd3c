//! `pinfold search`.

use std::num::NonZeroUsize;

use super::{
    CommandResult,
    print::{self, OutputFormat, table, words},
};
use crate::{
    client::Client,
    model::{Found, RunFilter},
};

#[derive(clap::Args)]
pub struct Args {
    /// The words to find. A run matches if every word is in its prompt, command, result or output. A word
    /// that ends in * matches as a prefix. A run's id finds that run
    #[arg(required = true)]
    words: Vec<String>,
    /// List at most this many runs, newest first
    #[arg(short = 'n', long, value_name = "N", default_value = "20")]
    limit: NonZeroUsize,
    /// Search only the runs with this label
    #[arg(long, value_name = "NAME[=VALUE]")]
    label: Vec<String>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let row = |Found { run, snippet }: &Found| {
        [
            run.id.to_string(),
            words::state(run),
            words::moment(run.created_at),
            table::cut(&words::job(run), 30),
            snippet.clone(),
        ]
        .map(Some)
    };
    let filter = RunFilter { limit: Some(args.limit.get()), ..RunFilter::labelled(&args.label) };
    let found = client.search_matching(&args.words.join(" "), &filter).await?;
    args.format.report(&found, |found| {
        table::headed(["ID", "STATE", "CREATED", "JOB", "MATCH"], found.results.iter().map(row))
    })?;
    if found.results.is_empty() && !args.format.json {
        print::say(
            "no run matches; of a long output, only the first and the last 128 KiB are searched, and `pinfold logs` prints all of it",
        );
    }
    Ok(0)
}
