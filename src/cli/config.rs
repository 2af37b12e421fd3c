//! `pinfold config`.

use std::path::PathBuf;

use super::{
    Done,
    print::{self, Format, words},
};
use crate::{
    config::{Config, Options},
    sys::layout::Layout,
};

#[derive(clap::Subcommand)]
pub enum Command {
    /// Check config.toml and the policies beside it, without a daemon
    Check {
        /// The file to check [default: that of the daemon which the other commands would use]
        #[arg(conflicts_with = "config")]
        file: Option<PathBuf>,
        /// The same, spelled as `serve` takes it
        #[arg(long, value_name = "FILE")]
        config: Option<PathBuf>,
        /// Check it as `serve --system` would read it
        #[arg(long)]
        system: bool,
        #[command(flatten)]
        format: Format,
    },
}

pub fn main(Command::Check { file, config, system, format }: Command) -> Done {
    let mut flags = Options::default();
    flags.config = file.or(config);
    flags.system = system || (Layout::private().is_none() && Layout::system().config_file().exists());
    let config = Config::load(&flags)?;
    let (policies, exists) = (config.check_policies()?, config.file.exists());
    for warning in &config.warnings {
        print::say(warning);
    }
    for (name, secret) in &config.settings.secrets {
        secret.read().err().into_iter().for_each(|problem| {
            print::say(format!("runs that use the secret {name} will be refused: {problem}"))
        });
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
