//! `pinfold workspace`.

use super::{CommandResult, Failure, print::OutputFormat};
use crate::client::Client;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Delete the workspace that --fresh, --clone or --upload made for a run
    Rm {
        /// A run that worked there: its id, a unique prefix of its id, or `last` for your newest run
        run: String,
        /// Confirm that all work in it may be lost
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        format: OutputFormat,
    },
}

pub async fn main(client: &Client, Command::Rm { run, force, format }: Command) -> CommandResult {
    if !force {
        let run = client.get(&run).await?;
        let workspace = run.workspace();
        return Err(Failure::Usage(format!(
            "this deletes {workspace:?} with all that is in it, and cannot be undone; add --force"
        )));
    }
    let run = client.remove_workspace(&run).await?;
    format.report(&run, |run| vec![format!("removed {}", run.workspace().display())])?;
    Ok(0)
}
