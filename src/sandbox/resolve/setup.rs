//! Gives an agent CLI its settings, and grants what the user's own set-up needs.

use std::path::Path;

use super::{
    ResolveError,
    resolver::{Resolver, built_in},
    toolchain::is_too_wide,
};
use crate::{
    home::{RunHome, setup::Reader},
    model::Access,
    workspace::{git_config::user::view::View, walk::walk},
};

impl Resolver<'_> {
    /// After the policy's rules, which decide what they name.
    pub(super) fn setup(&mut self, home: &RunHome) -> Result<(), ResolveError> {
        let (launch, workspace) = (self.launch, self.workspace);
        let Some(agent) = &launch.spec.assignment else { return Ok(()) };
        let granted =
            self.rules.all().filter(|rule| rule.access == Access::Write).map(|rule| rule.path.clone());
        let writable: Vec<_> = self.writable.iter().cloned().chain(granted).collect();
        let real_home = launch.spec.real_home.as_deref().unwrap_or(Path::new("/nonexistent"));
        let view = View { real_home, visibility: &|path| self.visibility(path), writable: &writable };
        let is_too_wide = |path: &Path| is_too_wide(path, &workspace.real_homes);
        let setup = Reader::new(launch, agent, workspace, home, view, &is_too_wide).read()?;

        for directory in &setup.program_directories {
            self.installation(directory);
        }
        let origin = built_in("your own set-up");
        for walked in setup.grants.iter().map(|path| walk(path)) {
            if walked.found.is_ok() && self.planted(&walked.links).is_none() && !is_too_wide(&walked.real) {
                self.open_up(&walked.real, origin.clone());
            }
            if self.rules.access(&walked.real) != Access::Deny {
                self.rules.links.extend(walked.links);
            }
        }
        for walked in setup.hidden.iter().map(|path| walk(path)) {
            if self.rules.rule_for(&walked.real).is_some_and(|rule| rule.origin == origin) {
                self.rules.add(walked, Access::Deny, built_in("a secret in your own set-up"));
            }
        }
        self.resolved.env.0.extend(setup.env.0.clone());
        self.resolved.setup = setup;
        Ok(())
    }
}
