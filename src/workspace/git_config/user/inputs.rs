//! Puts a run's git config together: pinfold's own settings, then the system's, then the user's.

use std::{
    cell::OnceCell,
    collections::BTreeSet,
    path::{Path, PathBuf},
    rc::Rc,
};

use super::{
    condition::{self, Site},
    drivers::bytes_of,
    keys::{Kind, kind_of},
    output::{self, Config, FileKind, Files, refuse, shell_word},
    read::{self, Block, Source, USUAL_SYSTEM_FILE},
    secret,
    settings::RunSettings,
    signing,
    translate::{MAX_COPY, Target, Translator, is_identity},
    view::{View, expand},
};
use crate::{
    ipc::git::{SIGN_ROLE, SignatureFormat},
    model::Env,
    workspace::git_config::parse::{ConfigEntry, unquote},
};

/// The file that git is to take for the system's, where the private home has the user's settings.
pub const SYSTEM_CONFIG: &str = "system";
/// The same with those settings at its end. At the system's level, a repository's own settings still win.
pub const WHOLE_CONFIG: &str = "gitconfig";

pub struct Inputs<'a> {
    pub view: View<'a>,
    pub site: Site<'a>,
    /// The caller's, where they may choose.
    pub variables: &'a Env,
    pub search_path: &'a str,
    /// pinfold's binary, as the run finds it.
    pub helper: Option<&'a Path>,
}

fn is_key(entry: &ConfigEntry, section: &str, key: &str) -> bool {
    &*entry.section == section && entry.subsection.is_none() && entry.key == key
}

/// Whether it decides what git would store for a file. A task's steps have a filter of their own for git-lfs.
fn converts_files(entry: &ConfigEntry) -> bool {
    let is_filter = &*entry.section == "filter" && entry.subsection.as_deref() != Some(b"lfs");
    is_filter && entry.key != "required"
        || ["attributesfile", "autocrlf", "eol"].iter().any(|key| is_key(entry, "core", key))
}

fn value_of(entry: &ConfigEntry) -> Vec<u8> {
    unquote(entry.value.as_deref().unwrap_or_default())
}

impl Inputs<'_> {
    fn system_file(&self) -> Option<PathBuf> {
        read::system_file(self.variables, self.search_path, self.site.workspace)
    }

    fn read_global(&self) -> Block {
        let files = read::global_files(self.variables, self.view.real_home, self.site.workspace);
        read::read(&files, false, &self.view, &self.site)
    }

    /// For pinfold's own use of git: the user's name, address and ignore file, and perhaps how they convert files.
    pub fn for_task_step(&self, compares_files: bool) -> RunSettings {
        let (mut translator, mut config) = (self.translator(), Config::default());
        if let Some(path) = self.system_file() {
            config.set("include.path", bytes_of(&path));
        }
        let own_length = config.text.len();
        let global = self.read_global();
        for (entry, _, block) in global.settings() {
            if block.holds && is_identity(entry) {
                config.replace(entry, &value_of(entry));
            }
        }
        let defaults = self.defaults(&[&global]);
        if compares_files {
            translator.global_attributes = self.global_attributes(&[&defaults, &global]);
        }
        let is_wanted = |entry: &ConfigEntry| {
            is_key(entry, "core", "excludesfile") || compares_files && converts_files(entry)
        };
        for level in [defaults, global] {
            let [wanted, _] = level.split(&is_wanted);
            translator.block(&wanted, &mut config);
        }
        let mut settings = RunSettings { files: translator.settings.files, ..RunSettings::default() };
        settings.is_needed = config.text.len() > own_length;
        settings.files.add(WHOLE_CONFIG, FileKind::Config, config.text);
        settings
    }

    fn translator(&self) -> Translator<'_> {
        Translator {
            view: &self.view,
            site: &self.site,
            helper: self.helper,
            global_attributes: Vec::new(),
            attributes: OnceCell::new(),
            copied: 0,
            settings: RunSettings::default(),
        }
    }

    pub fn settings(&self) -> RunSettings {
        let system_file = self.system_file();
        let system = read::read(system_file.as_slice(), true, &self.view, &self.site);
        let global = self.read_global();
        let all = [system.settings(), global.settings()].concat();
        let mut translator = self.translator();
        let defaults = self.defaults(&[&system, &global]);
        translator.global_attributes = self.global_attributes(&[&defaults, &system, &global]);
        let mut config = Config::default();
        self.add_signing_programs(&mut config, &mut translator.settings.files);
        let own_length = config.text.len();
        // The ignore file stays at the system's level, which no run can change.
        let [ignore, rest] = global.split(&|entry| is_key(entry, "core", "excludesfile"));
        for level in [&defaults, &system, &ignore] {
            translator.block(level, &mut config);
        }
        let mut for_home = Config::default();
        translator.block(&rest, &mut for_home);
        self.check_repository(&mut translator, &mut config);

        let mut settings = translator.settings;
        // git goes on with the unfiltered file if a filter that is not required fails.
        for name in &settings.refused_filters {
            for_home.push("filter", Some(name), "required", Some(b"true"));
        }
        settings.is_needed = config.text.len() > own_length || !for_home.text.is_empty();
        settings.files.add(WHOLE_CONFIG, FileKind::Config, [&config.text[..], &for_home.text].concat());
        settings.global = for_home.text;
        settings.files.add(SYSTEM_CONFIG, FileKind::Config, config.text);
        settings.signers = signing::signers(&[&system, &global], self.view.real_home);
        let is_lfs = |entry: &ConfigEntry| {
            &*entry.section == "filter"
                && entry.subsection.as_deref() == Some(b"lfs")
                && entry.key == "process"
        };
        let lfs = all
            .iter()
            .rfind(|(entry, _, block)| block.holds && is_lfs(entry))
            .map(|(entry, ..)| value_of(entry));
        let lfs = lfs.filter(|command| {
            command.starts_with(b"git-lfs ") && !settings.refused_filters.contains(&b"lfs"[..])
        });
        settings.lfs_process = lfs.and_then(|command| String::from_utf8(command).ok());
        settings.to_hide = files_with_secrets(&system);
        if system_file.as_deref() != Some(Path::new(USUAL_SYSTEM_FILE)) {
            let unused = read::read(&[USUAL_SYSTEM_FILE.into()], true, &self.view, &self.site);
            settings.to_hide.extend(files_with_secrets(&unused));
        }
        settings
    }

    /// Settings that name the files which git reads by default, since the run's `HOME` does not have them.
    fn defaults(&self, levels: &[&Block]) -> Block {
        let directory = read::config_directory(self.variables, self.view.real_home);
        let source =
            Rc::new(Source { path: directory.clone(), is_public: false, is_trusted: true, withheld: None });
        let mut block = Block { lines: Vec::new(), holds: true, may_hold: true };
        for (key, name) in [("excludesfile", "ignore"), ("attributesfile", "attributes")] {
            let is_set = levels
                .iter()
                .flat_map(|level| &level.lines)
                .any(|line| matches!(line, read::Line::Setting(entry, _) if is_key(entry, "core", key)));
            let path = directory.join(name);
            if !is_set && self.view.find(&path, true).is_some() {
                let value = Some(output::quote(bytes_of(&path)));
                let entry = ConfigEntry { section: "core".into(), subsection: None, key: key.into(), value };
                block.lines.push(read::Line::Setting(entry, source.clone()));
            }
        }
        block
    }

    fn global_attributes(&self, levels: &[&Block]) -> Vec<u8> {
        let all: Vec<_> = levels.iter().flat_map(|level| level.settings()).collect();
        let last =
            all.iter().rfind(|(entry, _, block)| block.holds && is_key(entry, "core", "attributesfile"));
        let file = last.and_then(|(entry, source, _)| {
            self.view.find(
                &self.site.workspace.join(expand(&value_of(entry), self.view.real_home)),
                source.is_trusted,
            )
        });
        file.filter(|file| file.withheld.is_none())
            .and_then(|file| file.read(MAX_COPY).ok())
            .unwrap_or_default()
    }

    /// git starts these without a shell or arguments of ours, so each is a script.
    fn add_signing_programs(&self, config: &mut Config, files: &mut Files) {
        for format in SignatureFormat::ALL {
            let name = format.name();
            let command = match self.helper {
                Some(helper) => [
                    b"exec ",
                    &shell_word(bytes_of(helper))[..],
                    format!(" {SIGN_ROLE} {name} \"$@\"").as_bytes(),
                ]
                .concat(),
                None => refuse(
                    "git cannot sign or verify in this run, because the run's user cannot reach pinfold's binary",
                ),
            };
            let path = files.add(
                &format!("sign-{name}"),
                FileKind::Script,
                [b"#!/bin/sh\n", &command[..], b"\n"].concat(),
            );
            config.set(&format!("gpg.{name}.program"), &path);
        }
    }

    /// An agent may have written the repository's config, so a file of the host's that it names stays out of the run.
    /// git would go on without most of them, and say nothing.
    fn check_repository(&self, translator: &mut Translator, config: &mut Config) {
        let mut own = Config::default();
        let mut target = Target { config: &mut own, holds: true };
        for entry in self.site.entries() {
            let kind = kind_of(&entry);
            if !matches!(kind, Kind::Patterns | Kind::File | Kind::Hooks)
                && !is_key(&entry, "include", "path")
            {
                continue;
            }
            let value = value_of(&entry);
            let from = if kind == Kind::Other { self.site.common } else { self.site.workspace };
            let path = from.join(expand(&value, self.view.real_home));
            if self.view.find(&path, false).is_none_or(|file| file.is_visible && !value.starts_with(b"~/")) {
                continue;
            }
            let message = format!(
                "the run does not get {path:?}, which the repository's own {}.{} names; write the path there in full, and grant it with --read",
                entry.section, entry.key
            );
            if kind == Kind::Patterns {
                translator.stop_adding(&message, &mut target);
            } else {
                translator.warn(&target, message);
            }
        }
        for name in ["info/exclude", "info/attributes"] {
            let found = self.view.find(&self.site.common.join(name), false);
            if let Some(file) = found.filter(|file| !file.is_visible && !file.walked.links.is_empty()) {
                let path = file.path();
                let message = format!(
                    "the run does not get {path:?}, which the repository's {name} leads to; grant it with --read"
                );
                translator.stop_adding(&message, &mut target);
            }
        }
        if !own.text.is_empty() {
            let path = translator.settings.files.add("repository", FileKind::Config, own.text);
            config.push(
                "includeif",
                Some(&[b"gitdir:", &condition::literal(self.site.own)[..]].concat()),
                "path",
                Some(&path),
            );
        }
    }
}

fn files_with_secrets(system: &Block) -> BTreeSet<PathBuf> {
    let has_secret = |entry: &ConfigEntry| match kind_of(entry) {
        Kind::Plain | Kind::Patterns | Kind::File | Kind::Hooks | Kind::Template => {
            secret::is_in_text(&value_of(entry))
                || entry.subsection.as_deref().is_some_and(secret::is_in_text)
        }
        _ => secret::is_in_entry(entry),
    };
    let settings = system.settings().into_iter();
    settings
        .filter(|(entry, source, _)| source.is_public && has_secret(entry))
        .map(|(_, source, _)| source.path.clone())
        .collect()
}
