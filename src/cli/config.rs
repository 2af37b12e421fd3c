//! `pinfold config`.

use std::path::PathBuf;

use super::{
    CommandResult,
    print::{self, OutputFormat, words},
};
use crate::{
    config::{Config, Options},
    sys::layout::Layout,
};

#[derive(clap::Subcommand)]
pub enum ConfigCommand {
    /// Check config.toml and the policies beside it. This needs no daemon
    Check {
        /// The file to check [default: the config file of the daemon that the other commands would use]
        #[arg(conflicts_with = "config")]
        file: Option<PathBuf>,
        /// The file to check, given as the same flag that `serve` takes
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Check the file as `serve --system` would read it
        #[arg(long)]
        system: bool,
        #[command(flatten)]
        format: OutputFormat,
    },
}

pub fn main(ConfigCommand::Check { file, config, system, format }: ConfigCommand) -> CommandResult {
    let mut flags = Options::default();
    flags.config = file.or(config);
    flags.system = system || (Layout::private().is_none() && Layout::system().config_file().exists());
    let config = Config::load(&flags)?;
    let policies = config.check_policies()?;
    let exists = config.file.exists();
    for warning in &config.warnings {
        print::say(warning);
    }
    for (name, secret) in &config.settings.secrets {
        if let Err(problem) = secret.read() {
            print::say(format!("runs that use the secret {name} will be refused: {problem}"));
        }
    }
    let report =
        serde_json::json!({ "file": config.file.to_string_lossy(), "exists": exists, "policies": policies });
    format.report(&report, |_| {
        let verdict = if exists { "is valid" } else { "does not exist, so the defaults apply" };
        let policies = words::list(&policies).map(|names| format!("these policies are valid: {names}"));
        [format!("{} {verdict}", config.file.display())].into_iter().chain(policies).collect()
    })?;
    Ok(0)
}
