//! Reads a directory of skills, commands, hooks or plugins. The run gets a directory of its own, with a copy of each
//! file, since some CLIs skip a link to one, and a link to each directory and program.

use std::{
    fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
};

use super::{
    reader::{MAX_FILE, Reader, Unread, read},
    tokens,
};
use crate::{
    home::{OwnEntry, document::Node, layout::Kind},
    workspace::git_config::user::view::HostFile,
};

const MAX_ENTRIES: usize = 2000;
/// Of all directories together.
const MAX_SURVEYED: usize = 20_000;
/// A larger file is not searched for tokens.
const MAX_SEARCHED: u64 = 64 << 10;
/// Down to the top of a plugin: its marketplace, its name and its version.
const PACKAGE_DEPTH: usize = 4;
const DEPTH: usize = 8;
/// The files in which an extension or a plugin names its programs.
const MANIFESTS: [&str; 3] = ["gemini-extension.json", ".gemini-extension-install.json", ".mcp.json"];

fn list(directory: &Path) -> Result<Vec<PathBuf>, Unread> {
    let unread = |why: String| Unread(directory.into(), why);
    let entries = fs::read_dir(directory).map_err(|error| unread(error.to_string()))?.take(MAX_ENTRIES + 1);
    let paths: Result<Vec<_>, _> = entries.map(|entry| entry.map(|entry| entry.path())).collect();
    let paths = paths.map_err(|error| unread(error.to_string()))?;
    if paths.len() > MAX_ENTRIES {
        Err(unread(format!("it has over {MAX_ENTRIES} entries")))
    } else {
        Ok(paths)
    }
}

/// Some file systems give every file the mode of a program.
pub fn is_executable(path: &Path) -> bool {
    let is_text = path
        .extension()
        .is_some_and(|own| ["md", "json", "toml", "rules", "txt"].iter().any(|it| own == *it));
    !is_text
        && fs::metadata(path).is_ok_and(|found| found.is_file() && found.permissions().mode() & 0o111 != 0)
}

fn is_named_as_secret(name: &str) -> bool {
    let is_example = [".example", ".sample", ".template"].iter().any(|end| name.ends_with(end));
    (name == ".env" || name.starts_with(".env.")) && !is_example
        || [".npmrc", ".netrc", "credentials.json", ".credentials.json", "token.json"].contains(&name)
}

impl Reader<'_> {
    /// For a setting that the user has no version of.
    pub(super) fn copy_from_private_home(&mut self, path: &Path) -> Result<(), Unread> {
        let Some(found) = self.private(path)? else { return Ok(()) };
        if !found.path().is_dir() {
            let bytes = read(&found, MAX_FILE)?;
            self.put(path, OwnEntry::File(bytes));
            return Ok(());
        }
        for entry in list(found.path())? {
            let place = path.join(entry.file_name().unwrap_or_default());
            match self.find(&entry, false)? {
                Some(file) if entry.is_file() && !is_executable(&entry) => {
                    self.put(&place, OwnEntry::File(read(&file, MAX_FILE)?));
                }
                _ => self.put(&place, OwnEntry::Link(entry)),
            }
        }
        Ok(())
    }

    pub(super) fn directory(&mut self, path: &Path, kind: Kind) -> Result<(), Unread> {
        self.copy_from_private_home(path)?;
        let Some(directory) = self.users(path)? else { return Ok(()) };
        if (self.is_too_wide)(directory.path()) {
            return Err(Unread(self.users_path(path), "it leads to a directory that holds much else".into()));
        }
        let entries = list(directory.path())?;
        self.setup.grants.push(self.users_path(path));
        for entry in entries {
            let place = path.join(entry.file_name().unwrap_or_default());
            // codex installs its own skills there anew.
            if place.ends_with("skills/.system") {
                continue;
            }
            match self.entry(&entry, &place, directory.is_trusted, kind) {
                Err(unread) if !matches!(kind, Kind::RuleDirectory) => self.warn_of(unread),
                done => done?,
            }
        }
        Ok(())
    }

    fn entry(&mut self, entry: &Path, place: &Path, is_trusted: bool, kind: Kind) -> Result<(), Unread> {
        let unread = |why: &str| Unread(entry.into(), why.into());
        let file = self.find(entry, is_trusted)?.ok_or_else(|| unread("it is a link that leads nowhere"))?;
        if (self.is_too_wide)(file.path()) {
            return Err(unread("it leads to a directory that holds much else"));
        }
        let name = entry.file_name().unwrap_or_default().to_string_lossy();
        let is_config = name.ends_with(".json") || name.ends_with(".toml");
        if file.path().is_dir() {
            self.survey(file.path(), file.is_trusted, matches!(kind, Kind::Packages));
        } else if is_named_as_secret(&name) || is_executable(entry) {
            if self.hide_if_secret(file.path(), true) {
                return Ok(());
            }
        } else if is_config {
            let bytes = read(&file, MAX_FILE)?;
            // A file that the CLI cannot parse either gets the CLI's own message.
            let Ok(config) = Node::parse(place, &bytes) else { return self.copy(place, &file) };
            let config = self.take_in(config, place, &file);
            return self.put_config(place, &config);
        } else if name.ends_with(".md") {
            return self.document(Some(place), entry, &file, 0);
        } else {
            return self.copy(place, &file);
        }
        if entry.is_symlink() {
            self.setup.grants.push(entry.into());
        }
        self.put(place, OwnEntry::Link(file.path().into()));
        Ok(())
    }

    fn copy(&mut self, place: &Path, file: &HostFile) -> Result<(), Unread> {
        let bytes = self.without_tokens(read(file, MAX_FILE)?, file.path());
        self.put(place, OwnEntry::File(bytes));
        Ok(())
    }

    /// Looks through a directory that the run gets, for secrets to hide and for links to follow.
    pub(super) fn survey(&mut self, top: &Path, is_trusted: bool, is_package: bool) {
        let mut ahead = vec![(top.to_owned(), if is_package { PACKAGE_DEPTH } else { DEPTH })];
        while let Some((directory, depth)) = ahead.pop() {
            for entry in fs::read_dir(&directory).into_iter().flatten().flatten() {
                self.surveyed += 1;
                if self.surveyed > MAX_SURVEYED {
                    self.warn(format!(
                        "your own set-up has over {MAX_SURVEYED} files, so pinfold did not search all of them for \
                         secrets and links; remove the skills and plugins that you do not use"
                    ));
                    return;
                }
                let (mut path, name) = (entry.path(), entry.file_name());
                if name == "node_modules" || name == "site-packages" {
                    continue;
                }
                if path.is_symlink() {
                    let Some(target) = self.follow(&path, top, is_trusted, is_package) else { continue };
                    path = target;
                }
                if name == ".git" {
                    self.hide_if_secret(&path.join("config"), true);
                } else if path.is_dir() {
                    ahead.extend((depth > 1).then(|| (path, depth - 1)));
                } else if MANIFESTS.iter().any(|manifest| name == *manifest) {
                    self.manifest(&path, is_trusted && !is_package);
                } else {
                    self.hide_if_secret(&path, !is_package);
                }
            }
        }
    }

    /// Grants what a link leads to, if it is one such as a manager of dotfiles makes: to the same path in another tree.
    /// Someone else may have written a skill, and its links must not reach for the user's other files.
    fn follow(&mut self, link: &Path, top: &Path, is_trusted: bool, is_package: bool) -> Option<PathBuf> {
        let file = self.view.find(link, is_trusted).filter(|file| !file.is_visible)?;
        let mirrored = link.strip_prefix(top.parent()?).is_ok_and(|rest| file.path().ends_with(rest));
        if mirrored && file.withheld.is_none() {
            self.setup.grants.push(link.into());
            return Some(file.path().into());
        }
        let is_inside = file.path().starts_with(top.parent()?);
        if !is_inside && !is_package {
            let why = format!("it is a link to {:?}; grant that with --read", file.path());
            self.warn_of(Unread(link.into(), why));
        }
        None
    }

    fn manifest(&mut self, path: &Path, is_trusted: bool) {
        if !self.hide_if_secret(path, true)
            && let Some(file) = self.view.find(path, is_trusted).filter(|file| file.is_trusted)
            && let Ok(Ok(config)) = file.read(MAX_FILE).map(|bytes| Node::parse(path, &bytes))
        {
            self.note_mentions(&config, "", Path::new(""), &file);
        }
    }

    /// For a file that the run would read in place. Returns whether it is hidden.
    pub(super) fn hide_if_secret(&mut self, path: &Path, reads_it: bool) -> bool {
        let is_named = is_named_as_secret(&path.file_name().unwrap_or_default().to_string_lossy());
        if !is_named && !reads_it {
            return false;
        }
        let Some(file) =
            self.view.find(path, true).filter(|file| file.withheld.is_none() && !file.is_visible)
        else {
            return false;
        };
        let text = String::from_utf8_lossy(&file.read(MAX_SEARCHED).unwrap_or_default()).into_owned();
        let found =
            if path.ends_with(".git/config") { tokens::in_command(&text) } else { tokens::in_text(&text) };
        let is_secret = is_named || !found.is_empty();
        if is_secret {
            self.setup.hidden.push(path.into());
            self.warn_of(Unread(
                path.into(),
                "it may hold a secret; if it is meant for the agent, grant it with --read".into(),
            ));
        }
        is_secret
    }
}
