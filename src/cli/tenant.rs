//! `pinfold tenant`.

use super::{
    failure::{CommandResult, Failure},
    print::{OutputFormat, words},
};
use crate::client::Client;

#[derive(clap::Subcommand)]
pub enum Command {
    /// List the tenants that have been named on this host, each with its root
    List(OutputFormat),
    /// Stop a tenant's runs, and delete its runs, tasks, checkouts, checkpoints, homes and fresh workspaces
    Delete {
        /// The tenant's name
        name: String,
        /// Confirm that its unsaved work may be lost
        #[arg(long)]
        force: bool,
        #[command(flatten)]
        format: OutputFormat,
    },
}

pub async fn main(client: &Client, command: Command) -> CommandResult {
    match command {
        Command::List(format) => format.report(&client.tenants().await?, |list| {
            let mut lines = Vec::new();
            for tenant in &list.tenants {
                let root = tenant.root.as_ref().map_or("no root".into(), |root| root.to_string_lossy());
                lines.push(format!("{}  {root}", tenant.name));
            }
            lines
        })?,
        Command::Delete { name, force: false, .. } => {
            return Err(Failure::Usage(format!(
                "this deletes all that pinfold keeps for {name:?}, with any unsaved work, and cannot be undone; add --force"
            )));
        }
        Command::Delete { name, format, .. } => {
            format.report(&client.delete_tenant(&name).await?, |removal| {
                let mut lines: Vec<_> =
                    removal.directories.iter().map(|path| format!("removed {}", path.display())).collect();
                lines.push(format!(
                    "removed {}; tasks removed: {}",
                    words::runs(removal.runs),
                    removal.tasks
                ));
                lines
            })?
        }
    }
    Ok(0)
}
