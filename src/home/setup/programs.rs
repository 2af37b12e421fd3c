//! Finds the programs and documents that the user's configs name, and gives the run what each needs. A command's other
//! files may be anything, so they get a warning.

use std::{
    fs,
    path::{Path, PathBuf},
};

use super::{
    directories::is_executable,
    reader::{Mention, Reader, Role, Unread, in_home, inside},
};
use crate::{
    home::{OwnEntry, document::Node, layout},
    workspace::{
        git_config::user::view::{HostFile, Visibility},
        is_private,
        walk::walk,
    },
};

const MAX_MENTIONS: usize = 1000;
const MAX_SIBLINGS: usize = 64;
const COMMANDS: [&str; 9] = [
    "command",
    "args",
    "bash",
    "notify",
    "plugin",
    "apiKeyHelper",
    "otelHeadersHelper",
    "headersHelper",
    "discoveryCommand",
];
const PACKAGES: [&str; 6] = ["cwd", "installPath", "installLocation", "cache_path", "source", "path"];
const DOCUMENTS: [&str; 3] = ["instructions", "model_instructions_file", "experimental_compact_prompt_file"];
/// The word after one of these is where a program's sources are.
const BEFORE_PACKAGE: [&str; 6] = ["--directory", "--project", "--prefix", "--from", "cd", "node"];
/// A program of these languages needs its package around it.
const IN_PACKAGES: [&str; 7] = ["js", "mjs", "cjs", "ts", "mts", "py", "rb"];
const OTHER_SCRIPTS: [&str; 5] = ["sh", "bash", "zsh", "pl", "jar"];
const PACKAGE_MARKS: [&str; 8] = [
    "package.json",
    "pyproject.toml",
    "pyvenv.cfg",
    "requirements.txt",
    "Gemfile",
    ".claude-plugin",
    ".agents/plugins",
    "gemini-extension.json",
];

fn has_extension(path: &Path, extensions: &[&str]) -> bool {
    path.extension().is_some_and(|own| extensions.iter().any(|it| own == *it))
}

fn is_script(path: &Path) -> bool {
    has_extension(path, &IN_PACKAGES) || has_extension(path, &OTHER_SCRIPTS)
}

fn is_package(directory: &Path) -> bool {
    PACKAGE_MARKS.iter().any(|mark| directory.join(mark).exists())
}

/// The words of a command line, or the whole if it is one path with spaces in it. Pure.
fn words(command: &str) -> Vec<String> {
    let mut words = vec![command.to_owned()];
    for word in shlex::split(command).unwrap_or_default() {
        words.push(word.clone());
        words.extend(
            word.split([';', '|', '&', '(', ')', '=', '`', ' '])
                .filter(|it| !it.is_empty())
                .map(String::from),
        );
    }
    words.dedup();
    words
}

impl Reader<'_> {
    /// `node` is at `key` in `file`, which the run gets at `place`.
    pub(super) fn note_mentions(&mut self, node: &Node, key: &str, place: &Path, file: &HostFile) {
        let texts: Vec<&str> = match node {
            Node::Table(table) => {
                for (key, value) in table {
                    self.note_mentions(value, key, place, file);
                }
                return;
            }
            Node::List(items) => {
                for item in items.iter().filter(|item| item.text().is_none()) {
                    self.note_mentions(item, key, place, file);
                }
                items.iter().filter_map(Node::text).collect()
            }
            other => other.text().into_iter().collect(),
        };
        let mut found: Vec<(String, Role)> = Vec::new();
        for text in texts {
            // opencode puts the file's text in place of this.
            let included = text.split("{file:").skip(1).filter_map(|rest| rest.split_once('}'));
            found.extend(included.map(|(path, _)| (path.into(), Role::Document)));
            if DOCUMENTS.contains(&key) {
                found.push((text.into(), Role::Document));
            } else if PACKAGES.contains(&key) {
                found.push((text.into(), Role::Package));
            } else if COMMANDS.contains(&key) {
                for word in words(text.trim_start_matches("file://")) {
                    let before = found.last().map(|(it, _)| it.as_str());
                    let is_package = key == "plugin" || before.is_some_and(|it| BEFORE_PACKAGE.contains(&it));
                    found.push((word, if is_package { Role::Package } else { Role::Word }));
                }
            }
        }
        for (written, role) in found {
            if role == Role::Document || written.starts_with('/') || in_home(&written).is_some() {
                let (config, in_home) = (file.path().into(), place.into());
                self.mentions.push(Mention { written, role, config, in_home, is_trusted: file.is_trusted });
            }
        }
    }

    /// After all configs and directories.
    pub(super) fn programs(&mut self) {
        let mentions = std::mem::take(&mut self.mentions);
        if mentions.len() > MAX_MENTIONS {
            self.warn(format!(
                "your settings name over {MAX_MENTIONS} paths, and the agent gets only the first"
            ));
        }
        for mention in mentions.iter().take(MAX_MENTIONS) {
            let Mention { written, config, in_home, is_trusted, role } = mention;
            let given = match role {
                Role::Document
                    if has_extension(written.as_ref(), &["md", "txt"]) && !written.contains('*') =>
                {
                    self.import(written, Some(in_home), [config, &self.users_path(in_home)], *is_trusted, 1)
                }
                _ => self.program(mention),
            };
            if let Err(unread) = given {
                self.warn_of(unread);
            }
        }
    }

    fn program(&mut self, mention: &Mention) -> Result<(), Unread> {
        let in_home = in_home(&mention.written);
        let path = in_home.map_or(PathBuf::from(&mention.written), |rest| self.view.real_home.join(rest));
        // A run has a /dev and a /tmp of its own.
        let is_own = is_private(&path)
            || path.parent().is_none_or(|parent| parent == Path::new("/tmp"))
            || path == Path::new("/tmp");
        if !path.is_absolute() || is_own || !path.exists() {
            return Ok(());
        }
        let Some(file) = self.find(&path, mention.is_trusted)? else { return Ok(()) };
        let needed = if !file.is_trusted {
            vec![path]
        } else if path.is_file() && (is_executable(&path) || is_script(&path)) {
            self.needs_of(&path, &file)
        } else if self.is_readable(file.path()) {
            vec![path]
        } else if mention.role == Role::Package && is_package(&path) && self.may_grant(&path) {
            self.survey(file.path(), true, true);
            vec![path]
        } else {
            let why = format!(
                "it is no program; {:?} names it, so grant it with --read or --write",
                mention.config
            );
            return Err(Unread(path, why));
        };
        for path in needed {
            if in_home.is_some() {
                self.link_in_home(&path);
            }
            self.setup.grants.push(path);
        }
        Ok(())
    }

    /// Whether the run can read this real path, by its policy or by the set-up so far.
    fn is_readable(&self, real: &Path) -> bool {
        (self.view.visibility)(real) == Visibility::Visible
            || self.setup.grants.iter().any(|it| real.starts_with(walk(it).real))
    }

    /// Has `~` lead to the user's `path` in the run too, unless the run has files of its own there.
    fn link_in_home(&mut self, path: &Path) {
        let Some(place) = path.strip_prefix(self.view.real_home).ok().and_then(inside) else { return };
        let history = layout::of(self.home.cli).history.iter().map(Path::new);
        if !self.setup.files.keys().map(PathBuf::as_path).chain(history).any(|own| own.starts_with(&place)) {
            self.put(&place, OwnEntry::Link(path.into()));
        }
    }

    /// The program at `path`, and what it loads. It may be a link into another package.
    fn needs_of(&mut self, path: &Path, file: &HostFile) -> Vec<PathBuf> {
        let mut needed: Vec<_> =
            [path, file.path()].into_iter().filter_map(|it| self.package_around(it)).collect();
        needed.dedup();
        for top in needed.iter().map(|top| walk(top).real) {
            if !self.is_readable(&top) {
                self.survey(&top, true, true);
            }
        }
        if needed.is_empty() && is_script(path) {
            needed = self.siblings(path);
        }
        // An interpreter needs the rest of its installation.
        if let Some(bin) =
            file.path().parent().filter(|bin| bin.ends_with("bin") && bin.with_file_name("lib").is_dir())
            && !is_script(path)
            && !self.is_readable(file.path())
        {
            self.setup.program_directories.push(bin.into());
        }
        self.hide_if_secret(file.path(), true);
        needed.push(path.into());
        needed
    }

    /// A CLI's own directory may look like a package, and has the user's login and transcripts.
    fn may_grant(&self, directory: &Path) -> bool {
        let (real, layout) = (walk(directory).real, layout::of(self.home.cli));
        let holds = |path: &&str| walk(&self.users_path(path.as_ref())).real.starts_with(&real);
        let is_clis = [".claude", ".codex", ".gemini", ".copilot", ".config/opencode"].iter().any(holds);
        !(self.is_too_wide)(&real) && !is_clis && !layout.directories.iter().any(holds)
    }

    fn package_around(&self, program: &Path) -> Option<PathBuf> {
        if let Some(modules) = program.ancestors().filter(|above| above.ends_with("node_modules")).last() {
            return Some(modules.into());
        }
        let top = match program.ancestors().nth(2).filter(|prefix| prefix.join("pyvenv.cfg").exists()) {
            // A package that is installed for editing stays beside its venv.
            Some(venv) => venv.parent().filter(|it| is_package(it) && self.may_grant(it)).unwrap_or(venv),
            None if has_extension(program, &IN_PACKAGES) => {
                program.ancestors().skip(1).take(4).find(|it| is_package(it))?
            }
            None => return None,
        };
        self.may_grant(top).then(|| top.into())
    }

    /// A script may load those beside it.
    fn siblings(&mut self, script: &Path) -> Vec<PathBuf> {
        let mut paths = Vec::new();
        for directory in [script, &walk(script).real].into_iter().filter_map(Path::parent) {
            if (self.is_too_wide)(&walk(directory).real) {
                continue;
            }
            let entries = fs::read_dir(directory).into_iter().flatten().flatten().map(|entry| entry.path());
            for path in entries.filter(|path| path.extension() == script.extension()).take(MAX_SIBLINGS) {
                if !paths.contains(&path) && !self.hide_if_secret(&walk(&path).real, true) {
                    paths.push(path);
                }
            }
        }
        paths
    }
}
