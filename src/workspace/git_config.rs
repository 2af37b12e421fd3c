//! Reads a few of git's settings. git itself is never run, since an agent may have written them.

use std::{
    collections::HashMap,
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::Shortfall;
use crate::model::compile_glob;

const MAX_FILE: u64 = 256 << 10;
/// Of files that the user's config includes, at any depth.
const MAX_INCLUDES: usize = 32;
const MAX_LINE: usize = 4096;

/// A system-level config that gives git the user's name and address, if they have set either. At that level a
/// repository's own setting still wins.
pub fn identity(real_home: &Path, git_directory: &Path) -> Option<String> {
    let settings = GitConfig::of_user(Some(real_home), git_directory);
    let line = |key| settings.written("user", key).map(|value| format!("\t{key} = {value}\n"));
    let lines: String = ["name", "email"].into_iter().filter_map(line).collect();
    (!lines.is_empty()).then(|| format!("[include]\n\tpath = /etc/gitconfig\n[user]\n{lines}"))
}

/// What some files and their includes say, for one repository.
pub struct GitConfig<'a> {
    real_home: Option<&'a Path>,
    git_directory: &'a Path,
    /// The last value as it is written, by its section and key in lower case.
    values: HashMap<(String, String), String>,
    pub included: Vec<PathBuf>,
    /// The files that git reads more of than was read here.
    pub unread: Vec<Shortfall>,
}

impl<'a> GitConfig<'a> {
    /// Begins with the user's global files. Without a home there are none, and no include is followed.
    pub fn of_user(real_home: Option<&'a Path>, git_directory: &'a Path) -> Self {
        let mut settings = Self {
            real_home,
            git_directory,
            values: HashMap::new(),
            included: Vec::new(),
            unread: Vec::new(),
        };
        for name in [".config/git/config", ".gitconfig"] {
            if let Some(home) = real_home {
                settings.read(&home.join(name));
            }
        }
        settings
    }

    pub fn read(&mut self, file: &Path) {
        let text = match read_text(file) {
            Ok(text) => text,
            Err(error) => return self.unread.extend(Shortfall::of(file, &error)),
        };
        if text.len() as u64 > MAX_FILE {
            self.unread.push(Shortfall::new(file, format!("it is over {} KiB", MAX_FILE >> 10)));
        } else if text.lines().any(may_hide_a_path) {
            let cause = format!("a path in it is on a line that is continued, or over {MAX_LINE} bytes");
            self.unread.push(Shortfall::new(file, cause));
        }
        for (section, key, value) in entries(&text) {
            let (kind, condition) = section.split_once(' ').unwrap_or((section, ""));
            match (&*kind.to_ascii_lowercase(), condition, &*key.to_ascii_lowercase()) {
                ("include", "", "path") => self.include(file, value),
                ("includeif", _, "path") if !self.may_include() || self.holds(plain(condition)) => {
                    self.include(file, value)
                }
                (kind, "", key) => drop(self.values.insert((kind.into(), key.into()), value.into())),
                _ => {}
            }
        }
    }

    fn written(&self, section: &str, key: &str) -> Option<&String> {
        self.values.get(&(section.into(), key.into()))
    }

    pub fn path(&self, section: &str, key: &str) -> Option<PathBuf> {
        self.written(section, key).map(|value| self.expand(plain(value)))
    }

    fn may_include(&self) -> bool {
        self.real_home.is_some() && self.included.len() < MAX_INCLUDES
    }

    fn include(&mut self, from: &Path, written: &str) {
        if self.may_include() {
            let file = from.with_file_name("").join(self.expand(plain(written)));
            self.included.push(file.clone());
            self.read(&file);
        } else if self.real_home.is_some() && self.unread.is_empty() {
            self.unread.push(Shortfall::new(from, format!("git's config has over {MAX_INCLUDES} includes")));
        }
    }

    fn expand(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").zip(self.real_home).map_or(path.into(), |(rest, home)| home.join(rest))
    }

    /// Of git's conditions, only those on where the repository is.
    fn holds(&self, condition: &str) -> bool {
        let Some((kind @ ("gitdir" | "gitdir/i"), written)) = condition.split_once(':') else { return false };
        let path = self.expand(written);
        let before = if path.is_absolute() { "" } else { "**/" };
        let after = if written.ends_with('/') { "**" } else { "" };
        let fold = |text: String| if kind == "gitdir" { text } else { text.to_lowercase() };
        let glob = compile_glob(&fold(format!("{before}{}{after}", path.display())), true);
        glob.is_ok_and(|glob| glob.is_match(fold(self.git_directory.display().to_string())))
    }
}

/// Each section, key and value as it is written. A value that goes on over several lines is left out.
fn entries(config: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let mut section = "";
    let lines = config.trim_start_matches('\u{feff}').lines().filter(|line| line.len() < MAX_LINE);
    lines.map(str::trim).filter_map(move |mut line| {
        let mut quoted = false;
        let ends_header = |c| {
            quoted ^= c == '"';
            c == ']' && !quoted
        };
        if let Some((header, rest)) = line.strip_prefix('[').and_then(|line| line.split_once(ends_header)) {
            (section, line) = (header.trim(), rest);
        }
        let (key, value) = line.split_once('=').filter(|_| !line.ends_with('\\'))?;
        Some((section, key.trim(), value.trim()))
    })
}

/// Whether [`entries`] leaves out `line`, though it may begin a section or name hooks, an include or a checkout.
fn may_hide_a_path(line: &str) -> bool {
    if line.len() < MAX_LINE && !line.trim_end().ends_with('\\') {
        return false;
    }
    let key = line.split('=').next().unwrap_or_default().trim();
    key.starts_with('[')
        || ["hookspath", "path", "worktree"].iter().any(|name| key.eq_ignore_ascii_case(name))
}

/// Without its quotes, or a comment after it.
fn plain(value: &str) -> &str {
    let end = match value.trim().strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => value.split(['#', ';']).next().map(str::trim),
    };
    end.unwrap_or_default()
}

/// Up to one byte more than [`MAX_FILE`]. It never waits: what is not a plain file, such as a pipe that an agent
/// has left there, counts as absent.
pub fn read_text(path: &Path) -> io::Result<String> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::from_raw_os_error(libc::ENOENT));
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn the_name_is_the_last_one_in_its_own_section_or_in_an_include_that_applies() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("more"), b"\xef\xbb\xbf[user] name = More\n# caf\xe9").unwrap();
        let cases = [
            ("[alias]\nname = x\n[User]\n\tName = \"A B\"\n[user \"work\"]\nname = y", "\"A B\""),
            ("[user] # me [work]\nname = Noted", "Noted"),
            ("[includeIf \"gitdir:~/[vw]ork/\"]\npath = more", "More"),
            ("[include]\npath = ~/more # mine", "More"),
            ("[include]\npath = \"more\"\n[user]\nname = Last", "Last"),
            ("[include]\npath = .gitconfig\npath = .gitconfig", "First"),
            ("[includeIf \"gitdir:~/work/\"]\npath = more", "More"),
            ("[includeIf \"gitdir/i:WORK/\"]\npath = more", "More"),
            ("[includeIf \"gitdir:~/play/\"]\npath = more", "First"),
            ("[includeIf \"onbranch:work/\"]\npath = more", "First"),
        ];
        for (config, expected) in cases {
            fs::write(home.path().join(".gitconfig"), format!("[user]\nname = First\n{config}")).unwrap();
            let found = super::identity(home.path(), &home.path().join("work/app/.git")).unwrap();
            assert!(found.ends_with(&format!("[user]\n\tname = {expected}\n")), "{config}: {found}");
        }
    }
}
