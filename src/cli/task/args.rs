//! The arguments that the `pinfold task` commands share.

use crate::cli::print::OutputFormat;

#[derive(clap::Args)]
pub struct TaskArgs {
    /// The task: its name, its id, a unique prefix of its id, or `last` for your newest task
    pub task: String,
    #[command(flatten)]
    pub format: OutputFormat,
}
