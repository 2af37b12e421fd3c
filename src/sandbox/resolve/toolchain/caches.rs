//! pnpm and uv link a project's packages to a cache in the home. A run has another home, which under bwrap is also on
//! another mount than the workspace, where no hard link reaches.

use std::path::{Path, PathBuf};

use crate::{
    model::{Access, Link},
    sandbox::resolve::{Seed, resolver::Resolver},
    workspace::{git_config::user::view::Visibility, walk::walk},
};

const PNPM_STORE: &str = ".local/share/pnpm/store";

impl Resolver<'_> {
    /// uv would try a link, and warn before it copied.
    pub(super) fn uv_cache(&mut self) {
        if self.launch.backend.features().uses_mounts {
            self.seed_setting(".config/uv/uv.toml", "link-mode", " = \"copy\"");
        }
    }

    /// Unless pnpm is told of a store, it makes one in the workspace when it cannot link from the home.
    pub(super) fn pnpm_store(&mut self, users_store: PathBuf, home: &Path) {
        let own_store = home.join(PNPM_STORE);
        let store = if self.offer_store_at(&users_store, &own_store) { users_store } else { own_store };
        let quoted = serde_json::Value::from(store.to_string_lossy());
        self.resolved.seeds.push((PNPM_STORE.into(), Seed::Directory));
        self.seed_setting(".config/pnpm/rc", "store-dir", &format!("={quoted}"));
        // From version 11.
        self.seed_setting(".config/pnpm/config.yaml", "storeDir", &format!(": {quoted}"));
    }

    /// pnpm refuses to change a `node_modules` that was filled from a store at another path. Returns whether the run
    /// can write a store at `path`: the user's, if that is granted, or else its own through a link.
    fn offer_store_at(&mut self, path: &Path, own_store: &Path) -> bool {
        let walked = walk(path);
        let within: Vec<_> = self.rules.all().filter(|rule| rule.path.starts_with(&walked.real)).collect();
        let (visibility, access) = (self.visibility(&walked.real), self.rules.access(&walked.real));
        // pnpm's own message names a directory in the store, such as `v10`.
        if within.iter().any(|rule| rule.access == Access::Write)
            || (visibility, access) == (Visibility::Visible, Access::Write)
        {
            return true;
        }
        let is_free = self.launch.backend.features().uses_mounts
            && (visibility, access) == (Visibility::Hidden, Access::Deny)
            && within.is_empty();
        if is_free {
            self.rules.links.extend(walked.links);
            self.rules.links.insert(Link { path: walked.real, target: own_store.into() });
        }
        is_free
    }

    fn seed_setting(&mut self, file: &str, key: &str, rest: &str) {
        self.resolved.seeds.push((file.into(), Seed::Setting { key: key.into(), rest: rest.into() }));
    }
}
