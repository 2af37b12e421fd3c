//! What a shim must know to read a CLI's command line.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::Stream;

/// `GET /api/adapters/NAME/command-line`.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct CommandLineInfo {
    pub stream: Stream,
    pub flags: CliFlags,
    /// False if the daemon's sandbox is off.
    pub confined: bool,
    /// Whether the caller may let a CLI start a sandbox of its own, and that sandbox would work.
    pub can_nest: bool,
}

/// An adapter's `flags` table: the CLI's flags, by what their values are.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CliFlags {
    /// Each of these, as the only argument, asks the CLI about itself.
    pub about: Vec<String>,
    /// The directory to work in. `{}` stands for a first argument that is spelled as a path.
    pub cwd: Vec<String>,
    /// A file or directory to read.
    pub read: Vec<String>,
    /// A further directory to work in.
    pub write: Vec<String>,
    /// A file to make.
    pub output: Vec<String>,
    /// A directory to make, and to make files in.
    pub logs: Vec<String>,
    /// Free text, even if it looks like a flag.
    pub text: Vec<String>,
    /// Those of the flags above that take every argument up to the next flag.
    pub variadic: Vec<String>,
    /// Those whose value is a list with commas.
    pub commas: Vec<String>,
    /// Those whose relative paths start where the CLI was started, whatever `cwd` says.
    pub unmoved: Vec<String>,
}

impl CliFlags {
    /// Whether the command line needs no workspace, no network and no key.
    pub(crate) fn asks_about_the_cli(&self, args: &[String]) -> bool {
        matches!(args, [only] if self.about.contains(only))
    }
}
