//! Turns each of the user's settings into what a run gets in its place: the same, a copy of a file, a command that
//! fails with the reason, or nothing.

use std::{cell::OnceCell, collections::HashSet, path::Path};

use super::{
    condition::Site,
    drivers::{self, bytes_of},
    hooks,
    keys::{Kind, kind_of},
    output::{Config, FileKind, refuse},
    read::{Block, Line, Source},
    secret,
    settings::RunSettings,
    view::{HostFile, View, expand},
};
use crate::{
    model::clip,
    workspace::git_config::parse::{ConfigEntry, unquote},
};

/// Of one file that a setting names, and of all together.
pub const MAX_COPY: u64 = 4 << 20;
const MAX_COPIES: usize = 16 << 20;
const MAX_WARNINGS: usize = 10;

pub struct Translator<'a> {
    pub view: &'a View<'a>,
    pub site: &'a Site<'a>,
    pub helper: Option<&'a Path>,
    pub global_attributes: Vec<u8>,
    /// Searched for only if a driver needs it.
    pub attributes: OnceCell<HashSet<Vec<u8>>>,
    pub copied: usize,
    pub settings: RunSettings,
}

/// The config that is being written, and whether it applies to the workspace.
pub struct Target<'a> {
    pub config: &'a mut Config,
    pub holds: bool,
}

pub fn is_identity(entry: &ConfigEntry) -> bool {
    &*entry.section == "user" && entry.subsection.is_none() && matches!(&*entry.key, "name" | "email")
}

/// For a message. A subsection that may be a URL is left out.
fn name_of(entry: &ConfigEntry) -> String {
    let ConfigEntry { section, key, .. } = entry;
    let name = match entry.subsection.as_deref() {
        Some(name) if name.contains(&b':') || secret::is_in_text(name) => format!("{section}.*.{key}"),
        Some(name) => format!("{section}.{}.{key}", String::from_utf8_lossy(name)),
        None => format!("{section}.{key}"),
    };
    clip(&name, 100)
}

impl Translator<'_> {
    pub fn block(&mut self, block: &Block, config: &mut Config) {
        let mut target = Target { config, holds: block.holds };
        for line in &block.lines {
            match line {
                Line::Setting(entry, source) => self.setting(entry, source, &mut target),
                Line::Conditional(condition, inner) => {
                    let mut included = Config::default();
                    self.block(inner, &mut included);
                    if !included.text.is_empty() {
                        let name = self.settings.files.new_name("included");
                        let path = self.settings.files.add(&name, FileKind::Config, included.text);
                        target.config.push("includeif", Some(condition), "path", Some(&path));
                    }
                }
                Line::Unread(message) => {
                    // Every command that looks at a repository reads this switch.
                    target.config.fail_at("core.quotePath", message);
                    self.warn(&target, format!("{message}, so git fails in this run"));
                }
            }
        }
    }

    pub fn warn(&mut self, target: &Target, message: String) {
        let warnings = &mut self.settings.warnings;
        if target.holds && warnings.len() < MAX_WARNINGS && !warnings.contains(&message) {
            warnings.push(message);
        }
    }

    fn setting(&mut self, entry: &ConfigEntry, source: &Source, target: &mut Target) {
        let subsection = entry.subsection.as_deref();
        if entry.section.is_empty() || subsection.is_some_and(|name| name.contains(&0)) {
            return;
        }
        let kind = kind_of(entry);
        if let Some(why) = source.withheld
            && !is_identity(entry)
        {
            let path = &source.path;
            self.warn(target, format!("git gets only your name and address from {path:?}, because {why}"));
            if !matches!(kind, Kind::Patterns | Kind::Driver(_)) {
                return;
            }
        }
        let value = entry.value.as_deref().map(unquote);
        if source.is_public
            && !matches!(kind, Kind::Plain | Kind::Patterns | Kind::File | Kind::Signer)
            && !secret::is_in_entry(entry)
        {
            return target.config.push(&entry.section, subsection, &entry.key, value.as_deref());
        }
        if kind == Kind::Plain {
            return self.plain(entry, value, target);
        }
        let value = value.unwrap_or_default();
        let is_users_choice = source.is_trusted && source.withheld.is_none();
        match kind {
            Kind::Alias => alias(entry, &value, target.config),
            Kind::Patterns | Kind::File | Kind::Hooks | Kind::Template => {
                self.path(entry, kind, &value, is_users_choice, target)
            }
            Kind::Driver(attribute) => self.driver(entry, attribute, &value, source, target.config),
            // The keeper runs the real command. git only needs something that looks like a key.
            Kind::Signer if entry.key == "defaultkeycommand" => {
                target.config.replace(entry, format!("echo key::{}", super::signing::DEFAULT_KEY).as_bytes());
            }
            Kind::Consequential if !value.is_empty() => self.leave_out(entry, "it names a command", target),
            Kind::Plain | Kind::Signer | Kind::Consequential | Kind::Other => {}
        }
    }

    fn leave_out(&mut self, entry: &ConfigEntry, why: &str, target: &Target) {
        self.warn(
            target,
            format!("git in this run does without your setting {}, because {why}", name_of(entry)),
        );
    }

    /// A URL loses its user and password, and so still leads to the same server.
    fn plain(&mut self, entry: &ConfigEntry, value: Option<Vec<u8>>, target: &mut Target) {
        let subsection = entry.subsection.as_deref().map(secret::without_user_info);
        let mut value = value.map(|value| secret::without_user_info(&value));
        let text = value.as_deref().unwrap_or_default();
        let is_secret = match entry.key.as_str() {
            "pushoption" | "headers" => secret::is_in_command(text),
            _ => secret::is_in_text(text),
        };
        if is_secret || subsection.as_deref().is_some_and(secret::is_in_text) {
            return self.leave_out(entry, "it may hold a secret", target);
        }
        match (&*entry.section, entry.key.as_str()) {
            ("submodule", "update") if text.starts_with(b"!") => {
                return self.leave_out(entry, "it names a command", target);
            }
            ("safe", "directory") if text.starts_with(b"~") => {
                value = Some(bytes_of(&expand(text, self.view.real_home)).into())
            }
            _ => {}
        }
        target.config.push(&entry.section, subsection.as_deref(), &entry.key, value.as_deref());
    }

    fn path(
        &mut self,
        entry: &ConfigEntry,
        kind: Kind,
        value: &[u8],
        is_users_choice: bool,
        target: &mut Target,
    ) {
        if entry.subsection.as_deref().is_some_and(secret::is_in_text) {
            return self.leave_out(entry, "it may hold a secret", target);
        }
        let path = expand(value.strip_prefix(b":(optional)").unwrap_or(value), self.view.real_home);
        let is_ignore_file = entry.key == "excludesfile" && target.holds;
        if is_ignore_file {
            let file =
                self.view.find(&self.site.workspace.join(&path), is_users_choice && path.is_absolute());
            let file = file.filter(|file| file.withheld.is_none());
            self.settings.ignore = file.and_then(|file| file.read(MAX_COPY).ok()).unwrap_or_default();
        }
        // git takes a relative path from the repository, which the run has.
        let found = if path.is_absolute() { self.view.find(&path, is_users_choice) } else { None };
        let Some(file) = found else { return target.config.replace(entry, value) };
        let value = match kind {
            Kind::Hooks => Ok(hooks::hooks_path(&file, self.view, self.helper, &mut self.settings)),
            Kind::Template => {
                let (value, warning) = hooks::template(&file, self.view, &mut self.settings);
                if let Some(warning) = warning {
                    self.warn(target, warning);
                }
                Ok(value)
            }
            _ => self.copy(&file),
        };
        match value {
            Ok(value) => target.config.replace(entry, &value),
            Err(why) => {
                let message =
                    format!("the run cannot have {path:?}, which is your {}: {why}", name_of(entry));
                if kind == Kind::Patterns {
                    self.stop_adding(&message, target);
                } else {
                    self.warn(target, message);
                }
            }
        }
    }

    /// Without the user's patterns, `git add` would commit what they ignore, and `git clean` would delete it.
    pub fn stop_adding(&mut self, message: &str, target: &mut Target) {
        target.config.fail_at("add.ignoreErrors", message);
        target.config.fail_at("clean.requireForce", message);
        self.warn(target, format!("{message}. `git add` and `git clean` fail in this run"));
    }

    /// Where the run finds what `file` holds.
    fn copy(&mut self, file: &HostFile) -> Result<Vec<u8>, String> {
        if file.is_visible {
            // git would only warn of an ignore file that it cannot read, and go on.
            return match nix::unistd::access(file.path(), nix::unistd::AccessFlags::R_OK) {
                Ok(()) => Ok(bytes_of(file.path()).into()),
                Err(error) => Err(error.desc().into()),
            };
        }
        if let Some(why) = file.withheld {
            return Err(format!("{why}; grant it with --read"));
        }
        let bytes = file.read(MAX_COPY)?;
        self.copied += bytes.len();
        if self.copied > MAX_COPIES {
            return Err(format!(
                "the files that your settings name are over {} MiB in all",
                MAX_COPIES >> 20
            ));
        }
        if secret::is_private_key(&bytes) {
            return Err("it holds a private key".into());
        }
        let name = self.settings.files.new_name("file");
        Ok(self.settings.files.add(&name, FileKind::Data, bytes))
    }

    fn driver(
        &mut self,
        entry: &ConfigEntry,
        attribute: &str,
        command: &[u8],
        source: &Source,
        config: &mut Config,
    ) {
        let name = entry.subsection.as_deref().unwrap_or_default();
        let is_named = || {
            let attributes =
                self.attributes.get_or_init(|| drivers::attributes(&self.global_attributes, self.site));
            attributes.contains(&[attribute.as_bytes(), b"=", name].concat())
        };
        let adapted = match source.withheld {
            Some(why) => Err(format!("it is in {:?}, and {why}", source.path)),
            None if drivers::is_bare(command) || is_named() => drivers::adapt(command, self.view),
            None => {
                Err("no attributes in the workspace named it when the run began; start another run".into())
            }
        };
        match adapted {
            Ok(command) => config.replace(entry, &command),
            Err(why) => {
                config
                    .replace(entry, &refuse(&format!("the run does not get your {}: {why}", name_of(entry))));
                if attribute == "filter" {
                    self.settings.refused_filters.insert(name.into());
                }
            }
        }
    }
}

fn alias(entry: &ConfigEntry, value: &[u8], config: &mut Config) {
    let why = if value.starts_with(b"!") {
        "it is a shell command"
    } else if secret::is_in_command(value) {
        "it may hold a secret"
    } else {
        return config.replace(entry, value);
    };
    let message =
        format!("the run does not get your {}, because {why}; type its command instead", name_of(entry));
    config.replace(entry, &[b"!", &refuse(&message)[..]].concat());
}
