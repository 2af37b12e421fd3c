//! `pinfold gc`.

use super::{
    Done,
    print::{Format, words},
};
use crate::{
    client::Client,
    model::{Size, Span},
};

#[derive(clap::Args)]
pub struct Args {
    /// List what would be removed, and remove nothing
    #[arg(long)]
    dry_run: bool,
    /// Use this age in place of retention_age; 0s removes every ended run
    #[arg(long, value_name = "DUR")]
    older_than: Option<Span>,
    #[command(flatten)]
    format: Format,
}

pub async fn main(client: &Client, args: Args) -> Done {
    args.format.report(&client.collect(args.older_than, args.dry_run).await?, |collected| {
        let verb = if collected.dry_run { "would remove" } else { "removed" };
        let total =
            format!("{verb} {}, {}", words::runs(collected.runs.len()), Size(collected.bytes).rounded());
        let tasks = collected.tasks.iter().map(|task| format!("{verb} task {task}"));
        collected
            .runs
            .iter()
            .filter(|_| collected.dry_run)
            .map(ToString::to_string)
            .chain(tasks)
            .chain([total])
            .collect()
    })?;
    Ok(0)
}
