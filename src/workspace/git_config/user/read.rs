//! Reads the system's and the user's config files in git's order, and follows their includes.

use std::{
    path::{Path, PathBuf},
    rc::Rc,
};

use super::{
    condition::{self, Site},
    secret,
    view::{View, expand},
};
use crate::{
    model::Env,
    workspace::git_config::parse::{ConfigEntry, MAX_CONDITION, MAX_FILE, parse_until_error, unquote},
};

pub const USUAL_SYSTEM_FILE: &str = "/etc/gitconfig";
/// git's own limit.
const MAX_DEPTH: usize = 10;
const MAX_INCLUDES: usize = 100;
const MAX_ENTRIES: usize = 20_000;

/// The file that an entry is in.
pub struct Source {
    pub path: PathBuf,
    /// A file of the system's that the run can read for itself.
    pub is_public: bool,
    pub is_trusted: bool,
    pub withheld: Option<&'static str>,
}

/// A stretch of config that applies or not as a whole: a level, or a conditional include.
pub struct Block {
    pub lines: Vec<Line>,
    /// For the workspace as it is now.
    pub holds: bool,
    pub may_hold: bool,
}

pub enum Line {
    Setting(ConfigEntry, Rc<Source>),
    Conditional(Vec<u8>, Block),
    /// Why git would read more here than pinfold did.
    Unread(String),
}

impl Block {
    /// The settings that `is_first` picks, with whatever could not be read, and then the others.
    pub fn split(&self, is_first: &dyn Fn(&ConfigEntry) -> bool) -> [Self; 2] {
        let [mut first, mut second] =
            [(); 2].map(|()| Self { lines: Vec::new(), holds: self.holds, may_hold: self.may_hold });
        for line in &self.lines {
            match line {
                Line::Setting(entry, source) => {
                    let part = if is_first(entry) { &mut first } else { &mut second };
                    part.lines.push(Line::Setting(entry.clone(), source.clone()));
                }
                Line::Conditional(condition, block) => {
                    for (part, inner) in [&mut first, &mut second].into_iter().zip(block.split(is_first)) {
                        part.lines.push(Line::Conditional(condition.clone(), inner));
                    }
                }
                Line::Unread(message) => first.lines.push(Line::Unread(message.clone())),
            }
        }
        [first, second]
    }

    /// Every setting in git's order, with the block that it is in.
    pub fn settings(&self) -> Vec<(&ConfigEntry, &Source, &Block)> {
        let mut all = Vec::new();
        for line in &self.lines {
            match line {
                Line::Setting(entry, source) => all.push((entry, &**source, self)),
                Line::Conditional(_, block) => all.extend(block.settings()),
                Line::Unread(_) => {}
            }
        }
        all
    }
}

/// The directory of the default ignore and attributes files. `variables` are the caller's.
pub fn config_directory(variables: &Env, real_home: &Path) -> PathBuf {
    let given = variables.get("XDG_CONFIG_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
    given.unwrap_or(real_home.join(".config")).join("git")
}

pub fn global_files(variables: &Env, real_home: &Path, workspace: &Path) -> Vec<PathBuf> {
    match variables.get("GIT_CONFIG_GLOBAL") {
        Some("") => Vec::new(),
        Some(path) => vec![workspace.join(path)],
        None => vec![config_directory(variables, real_home).join("config"), real_home.join(".gitconfig")],
    }
}

/// A git that is not the system's own has the file under its prefix. `search_path` finds git.
pub fn system_file(variables: &Env, search_path: &str, workspace: &Path) -> Option<PathBuf> {
    let is_off = |value: &str| ["", "0", "false", "no", "off"].contains(&&*value.to_ascii_lowercase());
    if !variables.get("GIT_CONFIG_NOSYSTEM").is_none_or(is_off) {
        return None;
    }
    if let Some(path) = variables.get("GIT_CONFIG_SYSTEM") {
        return if path.is_empty() { None } else { Some(workspace.join(path)) };
    }
    let mut directories = search_path.split(':').map(Path::new).take(64);
    if let Some(prefix) =
        directories.find(|bin| bin.is_absolute() && bin.join("git").is_file()).and_then(Path::parent)
    {
        let own = prefix.join("etc/gitconfig");
        let is_built_here = prefix == Path::new("/usr/local") && prefix.join("libexec/git-core").is_dir();
        if is_built_here || own.exists() {
            return Some(own);
        }
    }
    Some(USUAL_SYSTEM_FILE.into())
}

pub fn read(files: &[PathBuf], is_system: bool, view: &View, site: &Site) -> Block {
    let mut reader = Reader { view, site, is_system, includes: 0, entries: 0 };
    let mut block = Block { lines: Vec::new(), holds: true, may_hold: true };
    for file in files {
        reader.read(file, true, 0, &mut block);
    }
    block
}

struct Reader<'a> {
    view: &'a View<'a>,
    site: &'a Site<'a>,
    is_system: bool,
    includes: usize,
    entries: usize,
}

impl Reader<'_> {
    fn read(&mut self, path: &Path, is_users_choice: bool, depth: usize, block: &mut Block) {
        if let Err(why) = self.try_read(path, is_users_choice, depth, block) {
            block
                .lines
                .push(Line::Unread(format!("cannot read all of your git settings in {path:?}: {why}")));
        }
    }

    fn try_read(
        &mut self,
        path: &Path,
        is_users_choice: bool,
        depth: usize,
        block: &mut Block,
    ) -> Result<(), String> {
        let Some(file) = self.view.find(path, is_users_choice) else { return Ok(()) };
        let (entries, bad_line) = parse_until_error(&file.read(MAX_FILE)?);
        self.entries += entries.len();
        if self.entries > MAX_ENTRIES {
            return Err(format!("there are over {MAX_ENTRIES} settings"));
        }
        let source = Rc::new(Source {
            path: file.path().into(),
            is_public: self.is_system && file.is_visible,
            is_trusted: file.is_trusted,
            withheld: file.withheld,
        });
        for entry in entries {
            let condition = match (&*entry.section, entry.subsection.as_deref(), entry.key.as_str()) {
                ("include", None, "path") => None,
                ("includeif", Some(condition), "path") => Some(condition),
                _ => {
                    block.lines.push(Line::Setting(entry, source.clone()));
                    continue;
                }
            };
            self.includes += 1;
            if depth == MAX_DEPTH || self.includes > MAX_INCLUDES {
                return Err(format!(
                    "there are over {MAX_INCLUDES} includes, or they go over {MAX_DEPTH} deep"
                ));
            }
            let written = unquote(entry.value.as_deref().ok_or("an include has no path")?);
            let included = path.with_file_name("").join(expand(&written, self.view.real_home));
            let is_users_choice = file.is_trusted && file.withheld.is_none();
            let Some(condition) = condition else {
                self.read(&included, is_users_choice, depth + 1, block);
                continue;
            };
            if condition.len() > MAX_CONDITION {
                return Err(format!("an include's condition is over {MAX_CONDITION} bytes"));
            }
            let condition = condition::relocate(condition, file.path(), self.view.real_home);
            let condition = condition::without_alias(condition, self.site);
            let holds = block.holds && condition::holds(&condition, self.site);
            let may_hold = holds || block.may_hold && condition::may_hold(&condition, self.site);
            // The run must not see such a condition, so it is decided here.
            if condition.starts_with(b"hasconfig:") && secret::is_in_pattern(&condition) {
                if holds {
                    self.read(&included, is_users_choice, depth + 1, block);
                }
                continue;
            }
            let mut inner = Block { lines: Vec::new(), holds, may_hold };
            self.read(&included, is_users_choice, depth + 1, &mut inner);
            block.lines.push(Line::Conditional(condition, inner));
        }
        match bad_line {
            Some(line) => Err(format!("pinfold cannot parse its line {line}")),
            None => Ok(()),
        }
    }
}
