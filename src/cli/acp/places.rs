//! The run that a session needs. An editor names each session's directories, and the programs of its MCP servers.

use std::{
    fs,
    path::{Path, PathBuf},
};

use serde::Deserialize;

use crate::model::{Mode, RunRequest};

/// The parameters that say where a message belongs.
#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Scope {
    pub session_id: Option<String>,
    pub cwd: Option<PathBuf>,
    additional_directories: Option<Vec<PathBuf>>,
    mcp_servers: Option<Vec<McpServer>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct McpServer {
    command: PathBuf,
    args: Vec<PathBuf>,
}

/// Sessions with equal places share a run.
#[derive(Clone, Default, PartialEq)]
pub struct Place {
    pub cwd: PathBuf,
    write: Vec<PathBuf>,
    read: Vec<PathBuf>,
}

impl Place {
    pub fn at(cwd: PathBuf) -> Self {
        Self { cwd, ..Self::default() }
    }

    /// `fixed` is the request, if the user has named its workspace. No session can then go beyond that.
    pub fn of(cwd: &Path, scope: &Scope, fixed: Option<&RunRequest>) -> Result<Self, String> {
        let real =
            |path: &Path| fs::canonicalize(path).map_err(|error| format!("cannot use {path:?}: {error}"));
        let mut place = Self::at(real(cwd)?);
        for directory in scope.additional_directories.iter().flatten() {
            place.write.push(real(directory)?);
        }
        if let Some(request) = fixed {
            let workspace = request.workspace.as_ref().unwrap_or(&request.cwd);
            if let Some(beyond) = place.write.iter().chain([&place.cwd]).find(|it| !it.starts_with(workspace))
            {
                return Err(format!(
                    "{beyond:?} is outside the workspace {workspace:?}; without -C and --workspace, each session gets its own"
                ));
            }
            place = Self::at(request.cwd.clone());
        }
        for server in scope.mcp_servers.iter().flatten() {
            for file in
                server.args.iter().chain([&server.command]).filter(|it| it.is_absolute() && it.is_file())
            {
                let modules = file.ancestors().filter(|it| it.ends_with("node_modules")).last();
                place.read.push(modules.unwrap_or(file).into());
            }
        }
        Ok(place)
    }

    pub fn request(&self, base: &RunRequest) -> RunRequest {
        let mut request = RunRequest { cwd: self.cwd.clone(), ..base.clone() };
        let literal = |path: &PathBuf| globset::escape(&path.to_string_lossy());
        let files = &mut request.policy.get_or_insert_default().files;
        files.read.extend(self.read.iter().map(literal));
        if base.mode.unwrap_or_default() == Mode::Edit {
            files.write.extend(self.write.iter().map(literal));
        } else {
            files.read.extend(self.write.iter().map(literal));
        }
        request
    }
}
