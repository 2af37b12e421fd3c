//! Finds an adapter's CLI as the run's user would, and makes its installation readable wherever that is.

use std::{
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access};

use super::{Program, ResolveError, resolver::Resolver, toolchain::is_too_wide};
use crate::{
    model::{Access, AgentSpec, Origin},
    workspace::{is_private, walk::walk},
};

/// What every shim starts with.
pub const SHIM_HEADER: &str = "#!/bin/sh\n# pinfold shim\n";

pub fn is_shim(path: &Path) -> bool {
    let mut start = [0; SHIM_HEADER.len()];
    path.is_file()
        && File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok()
        && start == SHIM_HEADER.as_bytes()
}

impl Resolver<'_> {
    pub(super) fn program(&mut self) -> Result<(), ResolveError> {
        let (spec, search) = (&self.launch.spec, self.launch.values.env.get("PATH").unwrap_or_default());
        let (Some(assignment), Some(name)) = (&spec.assignment, spec.command.first()) else { return Ok(()) };
        let is_spelled_out = name.contains('/');
        let candidates: Vec<PathBuf> = if is_spelled_out {
            let (base, rest) = self.workspace.anchor(name)?;
            vec![base.join(rest)]
        } else {
            search
                .split(':')
                .map(|entry| Path::new(entry).join(name))
                .filter(|path| path.is_absolute())
                .collect()
        };
        for path in candidates
            .into_iter()
            .filter(|path| path.is_file() && access(path, AccessFlags::X_OK).is_ok() && !is_shim(path))
        {
            let walked = walk(&path);
            // A caller who is held to the admin's policies chooses `PATH`, so that must not grant anything.
            let may_grant =
                (is_spelled_out || spec.rules.toolchains) && self.planted(&walked.links).is_none();
            if may_grant {
                let installation = installation(&walked.real, &self.workspace.real_homes);
                self.open_up(&installation, Origin::Adapter(assignment.adapter.clone()));
            }
            if self.rules.access(&walked.real) != Access::Deny {
                self.rules.links.extend(walked.links);
                self.resolved.program = Some(Program { path, real: walked.real });
                return Ok(());
            }
        }
        Err(not_found(assignment, name, search))
    }

    /// Unless a rule already decides it.
    pub(super) fn open_up(&mut self, path: &Path, origin: Origin) {
        if !is_private(path) && self.rules.rule_for(path).is_none_or(|rule| rule.origin == Origin::RealHome) {
            self.rules.add(walk(path), Access::Read, origin);
        }
    }
}

/// npm puts a CLI's parts side by side in `node_modules`. A directory such as the home holds more than a program.
fn installation(program: &Path, real_homes: &[PathBuf]) -> PathBuf {
    let packages = program.ancestors().filter(|above| above.ends_with("node_modules")).last();
    packages.or(program.parent().filter(|parent| !is_too_wide(parent, real_homes))).unwrap_or(program).into()
}

fn not_found(AgentSpec { adapter, install, .. }: &AgentSpec, name: &str, search: &str) -> ResolveError {
    let place = if name.contains('/') {
        ", or is not executable, or is a shim".into()
    } else {
        format!(" on the PATH {search}")
    };
    let install =
        install.as_ref().map(|command| format!("install it with `{command}`, or ")).unwrap_or_default();
    ResolveError::NoProgram(format!(
        "the program {name} was not found{place}; {install}set `program` under [adapters.{adapter}] in config.toml"
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_installation_is_never_the_home() {
        let cases = [
            (
                "/home/a/.npm/lib/node_modules/@x/cli/node_modules/core/run.js",
                "/home/a/.npm/lib/node_modules",
            ),
            ("/home/a/.local/share/claude/versions/2.1", "/home/a/.local/share/claude/versions"),
            ("/home/a/claude", "/home/a/claude"),
            ("/tmp/claude", "/tmp/claude"),
        ];
        for (program, expected) in cases {
            assert_eq!(installation(program.as_ref(), &["/home/a".into()]), Path::new(expected));
        }
    }
}
