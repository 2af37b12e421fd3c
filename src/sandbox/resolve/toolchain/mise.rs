//! Gives a run's mise the user's installations, the versions that their configs choose, and their decisions of trust.
//!
//! A shim that finds no version runs the system's program and says nothing. So the configs that the run cannot see,
//! the global ones and those above the workspace, are merged into one that the run takes for its global config.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    managers::{ALL_FILES, is_name},
    mise_config::Merged,
    search::Search,
};
use crate::{
    sandbox::resolve::Seed,
    workspace::{git_config::user::view::Visibility, walk::walk},
};

/// The configs of a directory, without `.toml`. A later one wins.
const STEMS: [&str; 7] = [
    ".config/mise/config",
    ".config/mise/mise",
    ".config/mise",
    ".mise/config",
    "mise/config",
    "mise",
    ".mise",
];
/// mise trusts a directory, whatever its configs come to hold. Each of these can make it run code.
const TRUSTED_FILES: [&str; 11] = [
    "mise.toml",
    "mise.local.toml",
    "mise.*.toml",
    ".mise.toml",
    ".mise.local.toml",
    ".mise.*.toml",
    ".mise",
    "mise/config*.toml",
    ".config/mise",
    ".config/mise*.toml",
    ".tool-versions",
];
const TRUSTED_IN_HOME: &str = ".local/state/mise/trusted-configs";

impl Search<'_> {
    pub fn mise(&mut self) {
        let data = self.place("MISE_DATA_DIR", ".local/share/mise").filter(|it| it.join("installs").is_dir());
        let data = data.or_else(|| self.root_of_shims(true));
        let real_data = data.as_ref().map(|data| walk(data).real);
        let is_on_path = real_data.is_some_and(|data| self.on_path.iter().any(|it| it.starts_with(&data)));
        if !is_on_path && !self.has_program("mise") {
            return;
        }
        if let Some(data) = data.filter(|data| !self.is_too_wide(data)) {
            self.point("MISE_DATA_DIR", &data);
            self.versions(&data, "installs/*/*");
            self.needs.paths.push(data);
        }
        if let Some(installs) = self.variable("MISE_INSTALLS_DIR").and_then(|named| self.path(named))
            && self.is_users(&installs)
        {
            self.point("MISE_INSTALLS_DIR", &installs);
            self.versions(&installs, "*/*");
            self.needs.paths.push(installs);
        }
        self.pass_versions("MISE_");
        let (merged, mut ignored) = self.merge_configs();
        let mut trusted = merged.trusted_paths();
        if let Some(paths) = self.variable("MISE_TRUSTED_CONFIG_PATHS") {
            trusted = paths.split(':').filter_map(|path| self.path(path)).collect();
            self.point_at_all("MISE_TRUSTED_CONFIG_PATHS", &trusted);
        }
        let workspace = &self.workspace.path;
        if trusted.iter().any(|top| workspace.starts_with(walk(top).real)) {
            self.protect_configs(workspace);
        }
        ignored.extend(self.decisions());
        let named = self.variable("MISE_IGNORED_CONFIG_PATHS").unwrap_or_default();
        ignored.extend(named.split(':').filter_map(|path| self.path(path)));
        self.point_at_all("MISE_IGNORED_CONFIG_PATHS", &ignored);
        self.version_files(&ALL_FILES[1..]);
        self.needs.warnings.extend(merged.warning());
        self.needs.mise_config = Some(merged.text());
    }

    fn point_at_all(&mut self, variable: &str, paths: &[PathBuf]) {
        if !paths.is_empty() {
            let paths: Vec<_> = paths.iter().map(|path| path.to_string_lossy()).collect();
            self.needs.env.set(variable, paths.join(":"));
        }
    }

    /// Also returns the files that mise must not try to read. Under Landlock it would find them, and fail.
    fn merge_configs(&mut self) -> (Merged, Vec<PathBuf>) {
        let mut merged = Merged::new(self.real_home());
        let directory = self.place("MISE_CONFIG_DIR", ".config/mise");
        let environments = self.environments(directory.as_deref());
        let named = self.variable("MISE_GLOBAL_CONFIG_FILE").or(self.variable("MISE_CONFIG_FILE"));
        let global = match (named, &directory) {
            (Some(named), _) => self.path(named).into_iter().collect(),
            (None, Some(directory)) => {
                self.configs(directory, "conf.d/*", &["config", "mise"], &environments)
            }
            (None, None) => Vec::new(),
        };
        for path in &global {
            self.merge(&mut merged, path);
        }
        // Only the user writes the global config.
        for prefix in merged.tool_paths() {
            self.directory(&prefix.join("bin"));
        }
        let mut ignored = Vec::new();
        for above in self.above_workspace() {
            let mut files = vec![above.join(".tool-versions")];
            files.extend(self.configs(above, ".config/mise/conf.d/*", &STEMS, &environments));
            for path in files.into_iter().filter(|path| path.is_file()) {
                if (self.visibility)(&walk(&path).real) == Visibility::Visible && !global.contains(&path) {
                    continue;
                }
                if global.contains(&path) || self.is_version_file(&path) {
                    self.merge(&mut merged, &path);
                }
                ignored.push(path);
            }
        }
        (merged, ignored)
    }

    /// The names in `MISE_ENV`, which choose further configs.
    fn environments(&mut self, directory: Option<&Path>) -> Vec<String> {
        let saved = || {
            let settings: toml::Table = self.read(&directory?.join("miserc.toml"))?.ok()?.parse().ok()?;
            let names = settings.get("env")?.as_array()?.iter().filter_map(toml::Value::as_str);
            Some(names.collect::<Vec<_>>().join(","))
        };
        let Some(list) = self.variable("MISE_ENV").map(String::from).or_else(saved) else {
            return Vec::new();
        };
        let names: Vec<_> =
            list.split(',').filter(|name| is_name(name) && !name.contains('\0')).take(16).collect();
        self.needs.env.set("MISE_ENV", names.join(","));
        names.into_iter().map(String::from).collect()
    }

    /// The configs that `directory` could have, from the weakest to the strongest.
    fn configs(
        &mut self,
        directory: &Path,
        fragments: &str,
        stems: &[&str],
        environments: &[String],
    ) -> Vec<PathBuf> {
        let mut files = self.matches(directory, fragments);
        files.retain(|file| file.extension().is_some_and(|extension| extension == "toml"));
        let mut endings = vec!["toml".to_owned(), "local.toml".to_owned()];
        endings.extend(
            environments.iter().flat_map(|name| [format!("{name}.toml"), format!("{name}.local.toml")]),
        );
        for ending in endings {
            files.extend(stems.iter().map(|stem| directory.join(format!("{stem}.{ending}"))));
        }
        files
    }

    fn merge(&mut self, merged: &mut Merged, path: &Path) {
        let visibility = (self.visibility)(&walk(path).real);
        match self.read(path) {
            None => {}
            Some(Err(why)) if visibility == Visibility::Denied => self.warn_of(path, &why),
            Some(Err(why)) => merged.fail(path, &why),
            Some(Ok(text)) if path.ends_with(".tool-versions") => merged.add_tool_versions(&text),
            Some(Ok(text)) => {
                let is_local = path.to_string_lossy().ends_with(".local.toml");
                let lock = path.with_file_name(if is_local { "mise.local.lock" } else { "mise.lock" });
                let lock = self.read(&lock).and_then(Result::ok);
                merged.add(path, &text, lock.as_deref(), visibility == Visibility::Visible);
            }
        }
    }

    /// Copies the user's trust in the workspace's directories to the private home, where the run's own `mise trust` goes
    /// too. Returns what the user has told mise to ignore there.
    fn decisions(&mut self) -> Vec<PathBuf> {
        let Some(state) = self.place("MISE_STATE_DIR", ".local/state/mise").filter(|it| self.is_users(it))
        else {
            return Vec::new();
        };
        let (workspace, visibility) = (&self.workspace.path, self.visibility);
        let in_sight = |record: &PathBuf| {
            let target = fs::read_link(record).ok()?;
            let is_near = workspace.starts_with(&target) || visibility(&target) == Visibility::Visible;
            is_near.then_some(target)
        };
        for record in self.matches(&state, "trusted-configs/*") {
            let (Some(target), Some(name)) = (in_sight(&record), record.file_name()) else { continue };
            let in_home = Path::new(TRUSTED_IN_HOME).join(name);
            for ending in [".hash", ".monorepo"] {
                let with_ending = |path: &Path| PathBuf::from(format!("{}{ending}", path.display()));
                if let Some(Ok(text)) = self.read(&with_ending(&record)) {
                    self.needs.seeds.push((with_ending(&in_home), Seed::File(text.into())));
                }
            }
            if target.is_dir() && self.writable.iter().any(|top| target.starts_with(top)) {
                self.protect_configs(&target);
            }
            self.needs.seeds.push((in_home, Seed::Link(target)));
        }
        self.matches(&state, "ignored-configs/*").iter().filter_map(in_sight).collect()
    }

    fn protect_configs(&mut self, directory: &Path) {
        self.needs.trusted_configs.extend(TRUSTED_FILES.map(|name| (directory.into(), Path::new(name))));
    }
}
