//! Gives the run's user the private home, and shows ssh there what the run may read of the user's `~/.ssh`.

use std::{
    fs,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::{
    Seed,
    resolver::{Resolver, built_in},
};
use crate::{
    model::{Access, Account},
    sandbox::accounts,
    workspace::walk::walk,
};

const MAX_SSH_FILES: usize = 256;

impl Resolver<'_> {
    /// After the policy's grants.
    pub(super) fn identity(&mut self, home: &Path) {
        if !self.launch.backend.features().confines {
            return;
        }
        let mut user: Account = self.launch.spec.user.clone();
        if accounts::is_field(home.as_os_str().as_bytes()) {
            user.home = Some(home.into());
        } else {
            self.resolved.warnings.push(format!(
                "ssh and the JVM will not find the private home, because /etc/passwd cannot hold the colon or line \
                 break in {home:?}; choose another state_dir"
            ));
        }
        self.resolved.plan.user = Some(user);
        let workspace = self.workspace;
        // The first link to be made for a name would be replaced by the next.
        if !workspace.real_homes.iter().any(|real_home| self.ssh_files(&real_home.join(".ssh")))
            && self.launch.values.env.get("SSH_AUTH_SOCK").is_some()
            && let Some(real_home) = workspace.real_homes.first()
        {
            self.known_hosts(&real_home.join(".ssh"));
        }
    }

    /// Returns whether the run may read anything in `directory`.
    fn ssh_files(&mut self, directory: &Path) -> bool {
        let real = walk(directory).real;
        let has_grant = self.rules.access(&real) != Access::Deny
            || self.rules.all().any(|rule| rule.access != Access::Deny && rule.path.starts_with(&real))
            || self.rules.links.iter().any(|link| link.path.starts_with(&real));
        if !has_grant {
            return false;
        }
        for entry in fs::read_dir(&real).into_iter().flatten().flatten().take(MAX_SSH_FILES) {
            let (name, target) = (entry.file_name(), walk(&entry.path()).real);
            if self.rules.access(&target) != Access::Deny && !name.as_bytes().starts_with(b"known_hosts") {
                self.resolved.seeds.push((Path::new(".ssh").join(name), Seed::Link(target)));
            }
        }
        self.known_hosts(&real);
        true
    }

    /// A key is of no use without them. ssh reads `known_hosts2` too, and adds new hosts only to `known_hosts`.
    fn known_hosts(&mut self, directory: &Path) {
        let walked = walk(&directory.join("known_hosts"));
        if walked.found.is_err() || self.planted(&walked.links).is_some() {
            return;
        }
        self.open_up(&walked.real, built_in("ssh's known hosts"));
        if self.rules.access(&walked.real) != Access::Deny {
            self.resolved.seeds.push((PathBuf::from(".ssh/known_hosts2"), Seed::Link(walked.real)));
        }
    }
}
