//! An editor that speaks ACP.

use std::{path::Path, process::Command};

use super::{Site, installed_package};

impl Site {
    /// Give it the agent's command as arguments. `None` after skipping the test.
    pub fn editor(&self, directories: &[&Path], prompt: &str) -> Option<Command> {
        let modules = installed_package("@agentclientprotocol/sdk@2.14.0")?;
        let mut editor = self.command("node");
        editor.args(["--input-type=module", "--eval", include_str!("editor.mjs"), "--"]);
        editor.env("PATH", std::env::var_os("PATH").unwrap()).env("MODULES", modules).env("PROMPT", prompt);
        editor.env("DIRECTORIES", std::env::join_paths(directories).unwrap());
        Some(editor)
    }
}
