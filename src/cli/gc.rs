//! `pinfold gc`.

use super::{
    CommandResult,
    print::{OutputFormat, words},
};
use crate::{
    client::Client,
    model::{Size, Span},
};

#[derive(clap::Args)]
pub struct Args {
    /// List what gc would remove, without removing anything
    #[arg(long)]
    dry_run: bool,
    /// Use this age instead of retention_age in config.toml. 0s removes every run that has ended
    #[arg(long, value_name = "DUR")]
    older_than: Option<Span>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    args.format.report(&client.collect(args.older_than, args.dry_run).await?, |collected| {
        let verb = if collected.dry_run { "would remove" } else { "removed" };
        let mut lines = Vec::new();
        if collected.dry_run {
            lines.extend(collected.runs.iter().map(ToString::to_string));
        }
        for task in &collected.tasks {
            lines.push(format!("{verb} task {task}"));
        }
        lines.push(format!(
            "{verb} {}, {}",
            words::runs(collected.runs.len()),
            Size(collected.bytes).rounded()
        ));
        if collected.retained > 0 {
            lines.push(format!("min_retention keeps {} more", words::runs(collected.retained as usize)));
        }
        lines
    })?;
    Ok(0)
}
