//! Gives a run its settings: those of the private home, with the user's own set-up over them.

mod adjust;
mod configs;
mod directories;
mod instructions;
mod programs;
mod reader;
mod secrets;
mod tokens;

use std::path::Path;

pub use self::{
    reader::{Reader, Setup, UnreadableRules},
    secrets::fill_in,
};
use super::layout::{self, Kind};

impl Reader<'_> {
    pub fn read(mut self) -> Result<Setup, UnreadableRules> {
        self.setup.warnings.extend(self.agent.settings_warning.clone());
        let parts = layout::of(self.home.cli).parts;
        for (pattern, kind) in parts {
            for path in self.matches(pattern) {
                let read = match kind {
                    Kind::Rules | Kind::Config => self.config(&path),
                    Kind::Variables => self.variables(&path),
                    Kind::State(keys) => self.state(&path, keys),
                    Kind::Instructions => self.instructions(&path),
                    Kind::Directory | Kind::RuleDirectory | Kind::Packages => self.directory(&path, *kind),
                };
                match read {
                    Err(unread) if matches!(kind, Kind::Rules | Kind::RuleDirectory) => {
                        return Err(unread.into());
                    }
                    Err(unread) => self.warn_of(unread),
                    Ok(()) => {}
                }
            }
        }
        for path in self.agent.settings.keys().filter(|path| !parts.iter().any(|(part, _)| part == path)) {
            if let Err(unread) = self.copy_from_private_home(Path::new(path)) {
                self.warn_of(unread);
            }
        }
        self.programs();
        Ok(self.setup)
    }
}
