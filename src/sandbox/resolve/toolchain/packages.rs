//! What the user has installed with pip, gem, uv, pipx, corepack and npm. A run can read those packages, and
//! installs its own in the private home.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::search::Search;
use crate::{
    sandbox::resolve::Seed,
    workspace::{git_config::user::view::Visibility, walk::walk},
};

impl Search<'_> {
    pub fn packages(&mut self) {
        self.python();
        self.gems();
        self.uv();
        self.pipx();
        self.corepack();
        self.npm();
        self.pnpm();
    }

    /// Links each match of `pattern` under `top` at the same place under `in_home`, so that a run can add others.
    fn link_each(&mut self, top: &Path, pattern: &str, in_home: &str) {
        for path in self.matches(top, pattern) {
            if let Ok(rest) = path.strip_prefix(top) {
                self.needs.seeds.push((Path::new(in_home).join(rest), Seed::Link(path)));
            }
        }
    }

    /// One that the policy grants will do, whoever has filled it: the run gets nothing new by it.
    fn users_place(&self, variable: &str, usual: &str) -> Option<PathBuf> {
        let is_granted =
            |place: &Path| place.is_dir() && (self.visibility)(&walk(place).real) == Visibility::Visible;
        self.place(variable, usual).filter(|place| self.is_users(place) || is_granted(place))
    }

    /// A `.pth` file keeps Python's own order: the run's packages, the user's, and then the system's. Unlike
    /// `PYTHONPATH`, it holds for one version of Python, and not in a venv.
    fn python(&mut self) {
        let Some(base) = self.users_place("PYTHONUSERBASE", ".local") else { return };
        for pattern in ["lib/python*/site-packages", "lib/pypy*/site-packages"] {
            for packages in self.matches(&base, pattern) {
                let Ok(rest) = packages.strip_prefix(&base) else { continue };
                // Python reads the file in the locale's encoding.
                let path = hex::encode(packages.as_os_str().as_bytes());
                let text = format!(
                    "# Adds the packages that you have installed with `pip install --user`.\n\
                     import os, site; site.addsitedir(os.fsdecode(bytes.fromhex('{path}')))\n"
                );
                let file = Path::new(".local").join(rest).join("pinfold-user.pth");
                self.needs.seeds.push((file, Seed::File(text.into())));
                self.needs.paths.push(packages);
            }
        }
    }

    fn gems(&mut self) {
        // RubyGems takes the first of these that exists.
        for usual in [".gem", ".local/share/gem"] {
            let Some(top) = self.users_place("", usual) else { continue };
            // The credentials are beside the directory of each kind of Ruby.
            for gems in self.matches(&top, "*/*/specifications") {
                self.needs
                    .paths
                    .extend(["specifications", "gems", "extensions"].map(|it| gems.with_file_name(it)));
            }
            for pattern in ["*/*/specifications/*", "*/*/gems/*", "*/*/extensions/*/*/*"] {
                self.link_each(&top, pattern, usual);
            }
            break;
        }
        let named = ["GEM_HOME", "GEM_PATH"].iter().filter_map(|name| self.variable(name));
        let mut homes: Vec<_> =
            named.flat_map(|list| list.split(':')).filter_map(|it| self.path(it)).collect();
        homes.retain(|home| self.is_users(home) && home.join("specifications").is_dir());
        let mut search_path = String::new();
        for home in homes {
            self.needs.paths.extend(["specifications", "gems", "extensions"].map(|part| home.join(part)));
            // The last colon stands for the usual directories.
            search_path += &format!("{}:", home.display());
        }
        if !search_path.is_empty() {
            self.needs.env.set("GEM_PATH", search_path);
        }
    }

    /// `uvx` prefers an installed tool to the newest. It locks the directory of tools, which must be writable.
    fn uv(&mut self) {
        if !self.has_program("uv") {
            return;
        }
        self.needs.has_uv = true;
        self.version_files(&[".python-version", ".python-versions"]);
        if let Some(tools) = self.users_place("UV_TOOL_DIR", ".local/share/uv/tools") {
            // uv overlooks a tool whose own directory is a link.
            self.link_each(&tools, "*/*", ".local/share/uv/tools");
            self.needs.paths.push(tools);
        }
        let Some(config) = self.users_place("", ".config/uv") else { return };
        self.link_file(config.join(".python-version"), ".config/uv/.python-version");
    }

    /// The programs are links on `PATH`. Each one's venv takes pip from here.
    fn pipx(&mut self) {
        for usual in [".local/pipx", ".local/share/pipx"] {
            if let Some(home) = self.users_place("PIPX_HOME", usual) {
                self.needs.paths.push(home.join("shared/lib"));
            }
        }
    }

    /// Without these it would download the newest pnpm or Yarn.
    fn corepack(&mut self) {
        let usual = ".cache/node/corepack";
        let Some(home) = self.users_place("COREPACK_HOME", usual) else { return };
        if !home.join("v1").is_dir() {
            return;
        }
        self.link_each(&home, "v1/*/*", usual);
        self.needs.paths.push(home.join("v1"));
        // It writes this file whenever it downloads.
        if let Some(text) = self.read_or_warn(&home.join("lastKnownGood.json")) {
            self.needs.seeds.push((Path::new(usual).join("lastKnownGood.json"), Seed::File(text.into())));
        }
        self.package_files("\"packageManager\"");
    }

    /// `npx` and `npm ls -g` look there.
    fn npm(&mut self) {
        let named =
            self.variable("NPM_CONFIG_PREFIX").or(self.variable("npm_config_prefix")).map(String::from);
        let named = named.or_else(|| setting(&self.read(&self.place("", ".npmrc")?)?.ok()?, "prefix"));
        let prefix = named.and_then(|named| self.path(&named.replace("${HOME}", "~")));
        if let Some(prefix) = prefix.filter(|prefix| self.is_users(&prefix.join("lib/node_modules"))) {
            self.point("NPM_CONFIG_PREFIX", &prefix);
            self.needs.paths.push(prefix.join("lib/node_modules"));
        }
    }

    fn pnpm(&mut self) {
        if self.has_program("pnpm") {
            self.needs.pnpm_store =
                self.place("PNPM_HOME", ".local/share/pnpm").map(|home| home.join("store"));
        }
    }
}

/// The last value of `key` in lines of `KEY=VALUE`.
fn setting(text: &str, key: &str) -> Option<String> {
    let (_, value) =
        text.lines().filter_map(|line| line.split_once('=')).rfind(|(name, _)| name.trim() == key)?;
    Some(value.trim().trim_matches(['"', '\'']).to_owned()).filter(|value| !value.contains('\0'))
}
