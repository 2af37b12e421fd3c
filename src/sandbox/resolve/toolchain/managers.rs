//! Version managers: where each keeps its versions, and the files from which it learns which version to use.

use std::path::{Path, PathBuf};

use super::search::Search;
use crate::{
    sandbox::resolve::Seed,
    workspace::{git_config::user::secret, walk::walk},
};

struct Manager {
    /// It is in use if this is on `PATH`, if a directory on `PATH` lies in its root, or if the caller has set `variable`.
    program: &'static str,
    /// Names its root, which is otherwise the first of `usual` that exists.
    variable: &'static str,
    usual: &'static [&'static str],
    /// An entry of the root, by which it is known.
    holds: &'static str,
    /// What a run may read of the root.
    parts: &'static [&'static str],
    /// The installations in the root.
    versions: &'static str,
    /// What it looks for in the current directory and in each above.
    files: &'static [&'static str],
}

/// The root holds nothing else.
const WHOLE: &[&str] = &[""];
const NODE_FILES: &[&str] = &[".nvmrc", ".node-version"];
/// With a plugin's help, asdf and mise read the files of other managers too.
pub const ALL_FILES: &[&str] = &[
    ".tool-versions",
    ".nvmrc",
    ".node-version",
    ".python-version",
    ".ruby-version",
    ".go-version",
    ".java-version",
];

/// One that was made from rbenv.
const fn like_rbenv(
    program: &'static str,
    variable: &'static str,
    usual: &'static [&'static str],
    files: &'static [&'static str],
) -> Manager {
    Manager { program, variable, usual, holds: "shims", parts: WHOLE, versions: "versions/*", files }
}

const MANAGERS: [Manager; 12] = [
    like_rbenv("pyenv", "PYENV_ROOT", &[".pyenv"], &[".python-version"]),
    like_rbenv("rbenv", "RBENV_ROOT", &[".rbenv"], &[".ruby-version"]),
    like_rbenv("nodenv", "NODENV_ROOT", &[".nodenv"], &[".node-version"]),
    like_rbenv("goenv", "GOENV_ROOT", &[".goenv"], &[".go-version"]),
    like_rbenv("jenv", "JENV_ROOT", &[".jenv"], &[".java-version"]),
    Manager { versions: "installs/*/*", ..like_rbenv("asdf", "ASDF_DATA_DIR", &[".asdf"], ALL_FILES) },
    Manager {
        program: "rustup",
        variable: "RUSTUP_HOME",
        usual: &[".rustup"],
        holds: "toolchains",
        parts: WHOLE,
        versions: "toolchains/*",
        files: &["rust-toolchain", "rust-toolchain.toml"],
    },
    Manager {
        program: "uv",
        variable: "UV_PYTHON_INSTALL_DIR",
        usual: &[".local/share/uv/python"],
        holds: "",
        parts: WHOLE,
        versions: "*",
        files: &[],
    },
    Manager {
        program: "nvm",
        variable: "NVM_DIR",
        usual: &[".nvm", ".config/nvm"],
        holds: "nvm.sh",
        parts: WHOLE,
        versions: "versions/node/*",
        files: NODE_FILES,
    },
    Manager {
        program: "fnm",
        variable: "FNM_DIR",
        usual: &[".local/share/fnm", ".fnm", "Library/Application Support/fnm"],
        holds: "node-versions",
        parts: &["node-versions", "aliases"],
        versions: "node-versions/*/installation",
        files: NODE_FILES,
    },
    Manager {
        program: "volta",
        variable: "VOLTA_HOME",
        usual: &[".volta"],
        holds: "tools",
        parts: &["bin", "tools", "cache", "tmp", "layout.v1", "layout.v2", "layout.v3", "layout.v4"],
        versions: "tools/image/node/*",
        files: &[],
    },
    Manager {
        program: "sdk",
        variable: "SDKMAN_DIR",
        usual: &[".sdkman"],
        holds: "candidates",
        parts: &["bin", "src", "libexec", "contrib", "ext", "var", "etc/config", "candidates"],
        versions: "candidates/*/*",
        files: &[],
    },
];

impl Search<'_> {
    pub fn managers(&mut self) {
        for manager in &MANAGERS {
            let Some(root) = self.root(manager) else { continue };
            self.needs.paths.extend(manager.parts.iter().map(|part| root.join(part)));
            self.point(manager.variable, &root);
            self.versions(&root, manager.versions);
            self.version_files(manager.files);
            match manager.program {
                "asdf" => self.asdf(),
                "volta" => self.package_files("\"volta\""),
                _ => {}
            }
        }
    }

    /// `None` unless the manager is in use.
    fn root(&self, manager: &Manager) -> Option<PathBuf> {
        let mut places = manager.usual.iter().filter_map(|usual| self.place(manager.variable, usual));
        let root = places.find(|root| root.join(manager.holds).exists());
        let Some(root) = root else {
            // A caller may offer `PATH` alone.
            return if manager.program == "asdf" { self.root_of_shims(false) } else { None };
        };
        let real = walk(&root).real;
        let is_used = self.offered.get(manager.variable).is_some()
            || self.on_path.iter().any(|it| it.starts_with(&real))
            || self.has_program(manager.program);
        (is_used && !self.is_too_wide(&real)).then_some(root)
    }

    /// asdf and mise lay out their roots alike, but mise's shims are links.
    pub fn root_of_shims(&self, are_links: bool) -> Option<PathBuf> {
        let is_it = |shims: &&PathBuf| {
            let first = || shims.read_dir().ok()?.next()?.ok();
            shims.ends_with("shims")
                && shims.with_file_name("installs").is_dir()
                && first().is_some_and(|shim| shim.path().is_symlink() == are_links)
        };
        let root = self.on_path.iter().find(is_it)?.parent()?;
        (!self.is_too_wide(root)).then(|| root.into())
    }

    /// Grants the files with these names above the workspace. They hold nothing but versions.
    pub fn version_files(&mut self, names: &[&str]) {
        for directory in self.above_workspace() {
            for path in names.iter().map(|name| directory.join(name)) {
                if !self.needs.paths.contains(&path) && self.is_version_file(&path) {
                    self.needs.paths.push(path);
                }
            }
        }
    }

    /// Grants each `package.json` above the workspace that pins a version with `key`.
    pub fn package_files(&mut self, key: &str) {
        for path in self.above_workspace().iter().map(|directory| directory.join("package.json")) {
            if self.is_version_file(&path)
                && let Some(text) = self.read_or_warn(&path)
                && text.contains(key)
            {
                if secret::is_in_text(text.as_bytes()) {
                    self.warn_of(&path, "it may hold a secret; grant it with --read");
                } else {
                    self.needs.paths.push(path);
                }
            }
        }
    }

    /// Shows the user's file at `in_home` in the private home too.
    pub fn link_file(&mut self, path: PathBuf, in_home: &str) {
        if self.read_or_warn(&path).is_some() {
            self.needs.seeds.push((in_home.into(), Seed::Link(path.clone())));
            self.needs.paths.push(path);
        }
    }

    /// Passes on each variable such as `ASDF_NODEJS_VERSION`.
    pub fn pass_versions(&mut self, prefix: &str) {
        for (name, value) in &self.offered.0 {
            if name.starts_with(prefix) && name.ends_with("_VERSION") {
                self.needs.env.set(name, value);
            }
        }
    }

    fn asdf(&mut self) {
        self.pass_versions("ASDF_");
        let mut name = ".tool-versions";
        for variable in ["ASDF_DEFAULT_TOOL_VERSIONS_FILENAME", "ASDF_TOOL_VERSIONS_FILENAME"] {
            if let Some(other) = self.variable(variable).filter(|other| is_name(other)) {
                self.needs.env.set(variable, other);
                name = other;
            }
        }
        self.version_files(&[name]);
        if let Some(home) = self.real_home() {
            self.link_file(home.join(name), name);
        }
        if let Some(config) = self.place("ASDF_CONFIG_FILE", ".asdfrc")
            && self.read_or_warn(&config).is_some()
        {
            self.point("ASDF_CONFIG_FILE", &config);
            self.needs.paths.push(config);
        }
        // Before it was one program, asdf was a tree of scripts.
        if let Some(scripts) = self.variable("ASDF_DIR").and_then(|named| self.path(named)) {
            self.point("ASDF_DIR", &scripts);
        }
    }
}

pub fn is_name(text: &str) -> bool {
    Path::new(text).file_name().is_some_and(|name| name == text)
}
