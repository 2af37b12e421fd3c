//! What the tools on a run's `PATH` need in order to work, although its `HOME` is not the one they were
//! installed in. Only parts that hold programs are named, never a whole directory that may hold tokens too.

mod caches;
mod managers;
mod mise;
mod mise_config;
mod packages;
mod programs;
mod search;
mod settings;
mod settings_formats;
mod xcode;

use std::path::{Path, PathBuf};

pub use self::search::is_too_wide;
use self::search::{Needs, Search};
use super::resolver::{Resolver, built_in};
use crate::{
    model::{Access, Origin},
    workspace::{is_private, walk::walk},
};

impl Resolver<'_> {
    pub(super) fn toolchains(&mut self, home: &Path) {
        let needs = self.find_needs(|search| {
            search.programs();
            search.managers();
            search.mise();
            search.packages();
            search.settings(home);
            search.xcode();
        });
        self.grant_needs(&needs);
        self.trusted_configs = needs.trusted_configs;
        self.resolved.env = needs.env;
        self.resolved.seeds.extend(needs.seeds);
        self.resolved.mise_config = needs.mise_config;
        self.resolved.warnings.extend(needs.warnings);
        if needs.has_uv {
            self.uv_cache();
        }
        if let Some(store) = needs.pnpm_store {
            self.pnpm_store(store, home);
        }
    }

    /// Grants a directory of programs that is not on `PATH`, as if it were.
    pub(super) fn installation(&mut self, directory: &Path) {
        let needs = self.find_needs(|search| search.directory(directory));
        self.grant_needs(&needs);
    }

    fn grant_needs(&mut self, needs: &Needs) {
        for walked in needs.paths.iter().map(|path| walk(path)) {
            let holds_home = self.workspace.real_homes.iter().any(|home| home.starts_with(&walked.real));
            if walked.found.is_err()
                || holds_home
                || is_private(&walked.real)
                || self.planted(&walked.links).is_some()
            {
                continue;
            }
            if self.is_decided(&walked.real) {
                self.rules.links.extend(walked.links);
            } else {
                self.rules.add(walked, Access::Read, built_in("PATH"));
            }
        }
        for path in needs.secrets.iter().map(|path| walk(path).real) {
            if self.rules.rule_for(&path).is_some_and(|rule| rule.origin == built_in("PATH")) {
                self.rules.hide(&path, built_in("a tool's settings, which may hold a token"));
            }
        }
    }

    fn is_decided(&self, path: &Path) -> bool {
        self.rules.rule_for(path).is_some_and(|rule| rule.origin != Origin::RealHome)
    }

    fn find_needs(&self, look: impl FnOnce(&mut Search)) -> Needs {
        let mut writable: Vec<PathBuf> = self.writable.clone();
        writable.push(self.launch.homes.clone());
        let mut search = Search {
            env: &self.launch.values.env,
            offered: &self.launch.values.tools,
            workspace: self.workspace,
            writable: &writable,
            is_decided: &|path| self.is_decided(path),
            visibility: &|path| self.visibility(path),
            on_path: Vec::new(),
            seen: Vec::new(),
            needs: Needs::default(),
        };
        look(&mut search);
        search.needs
    }
}
