//! Merges mise's configs into one that chooses the same versions, and holds no secret. Pure.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use toml::{Table, Value};

use crate::{model::printable, workspace::git_config::user::secret};

/// The tables that bear on which version runs. Variables, tasks and hooks may hold any secret.
const KEPT: [&str; 5] = ["tools", "alias", "tool_alias", "plugins", "settings"];
/// In the name of a setting, or of a tool's option.
const SECRET_WORDS: [&str; 11] = [
    "token",
    "key",
    "secret",
    "passw",
    "credential",
    "auth",
    "header",
    "install_env",
    "env_file",
    "postinstall",
    "_args",
];

pub struct Merged {
    real_home: PathBuf,
    config: Table,
    /// The dotted names of what was left out.
    left_out: BTreeSet<String>,
    failure: Option<String>,
}

impl Merged {
    pub fn new(real_home: Option<&Path>) -> Self {
        let real_home = real_home.unwrap_or("~".as_ref()).into();
        Self { real_home, config: Table::new(), left_out: BTreeSet::new(), failure: None }
    }

    /// A later config wins. One that the run may read has no secret from it, and is taken whole.
    pub fn add(&mut self, path: &Path, text: &str, lock: Option<&str>, is_readable: bool) {
        let mut config: Table = match text.parse() {
            Ok(config) => config,
            // The error's own text quotes the file.
            Err(error) => {
                let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
                return self.fail(path, &format!("line {} is not TOML", before.matches('\n').count() + 1));
            }
        };
        if let Some(lock) = lock.and_then(|lock| lock.parse::<Table>().ok()) {
            apply_lock(&mut config, &lock);
        }
        for (section, mut value) in config {
            if !is_readable && !self.filter(&section, &mut value) {
                continue;
            }
            self.expand_home(&mut value);
            match (self.config.get_mut(&section), value) {
                // A tool's entry is replaced whole.
                (Some(Value::Table(old)), Value::Table(new)) if section == "tools" => old.extend(new),
                (Some(Value::Table(old)), Value::Table(new)) => overlay(old, new),
                (_, value) => {
                    self.config.insert(section, value);
                }
            }
        }
    }

    pub fn add_tool_versions(&mut self, text: &str) {
        let mut tools = Table::new();
        for line in text.lines() {
            let mut words = line.split('#').next().unwrap_or_default().split_whitespace();
            if let Some(tool) = words.next() {
                tools.insert(tool.into(), words.collect::<Vec<_>>().into());
            }
        }
        let config = Table::from_iter([("tools".into(), tools.into())]);
        self.add(".tool-versions".as_ref(), &config.to_string(), None, false);
    }

    /// mise would choose other versions without the file, so it must fail.
    pub fn fail(&mut self, path: &Path, why: &str) {
        self.failure.get_or_insert(printable(&format!("pinfold cannot give this run {path:?}: {why}")));
    }

    /// Takes the secrets out of a section, and returns whether to keep the rest.
    fn filter(&mut self, section: &str, value: &mut Value) -> bool {
        let (true, Value::Table(entries)) = (KEPT.contains(&section), &mut *value) else {
            if let Some(entries) = value.as_table() {
                self.left_out.extend(entries.keys().map(|key| format!("{section}.{key}")));
            } else {
                self.left_out.insert(section.into());
            }
            return false;
        };
        if section == "settings" {
            return self.filter_value(section, value);
        }
        // These are the names of tools, such as `secretlint`.
        let renamed = std::mem::take(entries).into_iter().map(|(tool, entry)| (usual_name(tool), entry));
        for (tool, mut entry) in renamed {
            if secret::is_in_text(tool.as_bytes()) {
                self.left_out.insert(format!("a URL in {section}"));
            } else if self.filter_value(&format!("{section}.{tool}"), &mut entry) {
                entries.insert(tool, entry);
            }
        }
        true
    }

    fn filter_value(&mut self, name: &str, value: &mut Value) -> bool {
        let is_kept = match value {
            Value::String(text) => !secret::is_in_text(text.as_bytes()),
            Value::Array(items) => items.iter_mut().all(|item| self.filter_value(name, item)),
            Value::Table(entries) => {
                entries.retain(|key, value| {
                    let lower = key.to_ascii_lowercase();
                    if secret::is_in_text(key.as_bytes()) {
                        self.left_out.insert(format!("a URL in {name}"));
                        false
                    } else if !value.is_bool() && SECRET_WORDS.iter().any(|word| lower.contains(word)) {
                        self.left_out.insert(format!("{name}.{key}"));
                        false
                    } else {
                        self.filter_value(&format!("{name}.{key}"), value)
                    }
                });
                true
            }
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) | Value::Datetime(_) => true,
        };
        if !is_kept {
            self.left_out.insert(name.into());
        }
        is_kept
    }

    /// In the run, `~` would be the private home.
    fn expand_home(&self, value: &mut Value) {
        match value {
            Value::String(text) => {
                let (scheme, path) = text.split_at(if text.starts_with("path:") { "path:".len() } else { 0 });
                if let Ok(rest) = Path::new(path).strip_prefix("~") {
                    *text = format!("{scheme}{}", self.real_home.join(rest).display());
                }
            }
            Value::Array(items) => {
                for item in items {
                    self.expand_home(item);
                }
            }
            Value::Table(entries) => {
                for (_, entry) in entries {
                    self.expand_home(entry);
                }
            }
            Value::Integer(_) | Value::Float(_) | Value::Boolean(_) | Value::Datetime(_) => {}
        }
    }

    pub fn trusted_paths(&self) -> Vec<PathBuf> {
        let paths = self.config.get("settings").and_then(|it| it.get("trusted_config_paths")?.as_array());
        let paths = paths.into_iter().flatten().filter_map(Value::as_str).map(PathBuf::from);
        paths.filter(|path| path.is_absolute()).collect()
    }

    /// The installations that tools name in place of a version.
    pub fn tool_paths(&self) -> Vec<PathBuf> {
        let tools = self.config.get("tools").and_then(Value::as_table).into_iter().flat_map(Table::values);
        let path = |request: &Value| {
            let path = request.get("path").and_then(Value::as_str);
            path.or_else(|| request.as_str()?.strip_prefix("path:")).map(PathBuf::from)
        };
        tools.flat_map(as_list).filter_map(path).filter(|path| path.is_absolute()).collect()
    }

    pub fn warning(&self) -> Option<String> {
        let names: Vec<_> = self.left_out.iter().take(20).map(|name| printable(name)).collect();
        let more = if self.left_out.len() > names.len() { " and more" } else { "" };
        (!names.is_empty()).then(|| {
            format!(
                "the run's mise does not get {}{more} from your configs outside the workspace, because they may hold \
                 secrets; pass a variable with -e, or grant the whole config with --read",
                names.join(", ")
            )
        })
    }

    /// After a failure this is no TOML, and mise prints it with its own error.
    pub fn text(&self) -> String {
        self.failure.clone().unwrap_or_else(|| self.config.to_string())
    }
}

/// asdf's names for two tools, which mise takes for its own.
fn usual_name(tool: String) -> String {
    match tool.trim_start_matches("core:") {
        "nodejs" => "node".into(),
        "golang" => "go".into(),
        name => name.into(),
    }
}

fn as_list(value: &Value) -> &[Value] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn overlay(old: &mut Table, new: Table) {
    for (key, value) in new {
        match (old.get_mut(&key), value) {
            (Some(Value::Table(old)), Value::Table(new)) => overlay(old, new),
            (_, value) => {
                old.insert(key, value);
            }
        }
    }
}

/// Replaces each version that is asked for with the one that the lock file has for it.
fn apply_lock(config: &mut Table, lock: &Table) {
    let Some(Value::Table(tools)) = config.get_mut("tools") else { return };
    for (tool, entry) in tools {
        let Some(locked) = lock.get("tools").and_then(|tools| tools.get(tool)) else { continue };
        let requests = match entry {
            Value::Array(requests) => &mut requests[..],
            single => std::slice::from_mut(single),
        };
        for request in requests {
            let version = if request.is_table() { request.get_mut("version") } else { Some(request) };
            let Some(Value::String(asked)) = version else { continue };
            let mut versions = as_list(locked).iter().filter_map(|it| it.get("version")?.as_str());
            let is_any = matches!(asked.as_str(), "latest" | "lts");
            if let Some(exact) = versions.find(|it| is_any || it.starts_with(&format!("{asked}."))) {
                *asked = exact.into();
            }
        }
    }
}
