//! Reads a few of git's settings. git itself is never run, since an agent may have written them.

pub mod edit;
pub mod parse;
pub mod user;

use std::{
    collections::HashMap,
    ffi::OsStr,
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use self::parse::{ConfigEntry, MAX_CONDITION, MAX_FILE, parse_until_error, read_bounded, unquote};
use super::Shortfall;
use crate::model::compile_glob;

/// Of files that the user's config includes, at any depth.
const MAX_INCLUDES: usize = 32;

/// What some files and their includes say, for one repository.
pub struct GitConfig<'a> {
    real_home: Option<&'a Path>,
    git_directory: &'a Path,
    /// The last value of each key in `core`, as it is written. Sections and keys are in lower case.
    values: HashMap<(String, String), Vec<u8>>,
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

    /// The same for a caller whose variables name other global `files`.
    pub fn of_files(real_home: Option<&'a Path>, files: &[PathBuf], git_directory: &'a Path) -> Self {
        let mut settings = Self { real_home, ..Self::of_user(None, git_directory) };
        for file in files {
            settings.read(file);
        }
        settings
    }

    /// Whatever cannot be read or parsed is added to `unread`, so it never counts as "not set".
    pub fn read(&mut self, file: &Path) {
        let bytes = match read_bounded(file) {
            Ok(bytes) => bytes,
            Err(error) => return self.unread.extend(Shortfall::of(file, &error)),
        };
        let (entries, bad_line) = parse_until_error(&bytes);
        if bytes.len() as u64 > MAX_FILE {
            self.unread.push(Shortfall::new(file, format!("it is over {} KiB", MAX_FILE >> 10)));
        } else if let Some(line) = bad_line {
            self.unread.push(Shortfall::new(file, format!("pinfold cannot parse its line {line}")));
        }
        for ConfigEntry { section, subsection, key, value } in entries {
            let value = value.unwrap_or_default();
            match (&*section, subsection, key.as_str()) {
                ("include", None, "path") => self.include(file, &value),
                ("includeif", Some(condition), "path") if condition.len() > MAX_CONDITION => {
                    self.unread.push(Shortfall::new(
                        file,
                        format!("an include's condition is over {MAX_CONDITION} bytes"),
                    ));
                }
                ("includeif", Some(condition), "path") if !self.may_include() || self.holds(&condition) => {
                    self.include(file, &value)
                }
                ("core", None, _) => {
                    self.values.insert((section.to_string(), key), value);
                }
                _ => {}
            }
        }
    }

    fn written(&self, section: &str, key: &str) -> Option<&[u8]> {
        self.values.get(&(section.into(), key.into())).map(Vec::as_slice)
    }

    pub fn path(&self, section: &str, key: &str) -> Option<PathBuf> {
        self.written(section, key).map(|value| self.expand(&unquote(value)))
    }

    fn may_include(&self) -> bool {
        self.real_home.is_some() && self.included.len() < MAX_INCLUDES
    }

    fn include(&mut self, from: &Path, written: &[u8]) {
        if self.may_include() {
            let file = from.with_file_name("").join(self.expand(&unquote(written)));
            self.included.push(file.clone());
            self.read(&file);
        } else if self.real_home.is_some() && self.unread.is_empty() {
            self.unread.push(Shortfall::new(from, format!("git's config has over {MAX_INCLUDES} includes")));
        }
    }

    fn expand(&self, path: &[u8]) -> PathBuf {
        match (path.strip_prefix(b"~/"), self.real_home) {
            (Some(rest), Some(home)) => home.join(OsStr::from_bytes(rest)),
            _ => OsStr::from_bytes(path).into(),
        }
    }

    /// Of git's conditions, only those on where the repository is.
    fn holds(&self, condition: &[u8]) -> bool {
        let condition = String::from_utf8_lossy(condition);
        let Some((kind @ ("gitdir" | "gitdir/i"), written)) = condition.split_once(':') else { return false };
        let path = self.expand(written.as_bytes());
        let before = if path.is_absolute() { "" } else { "**/" };
        let after = if written.ends_with('/') { "**" } else { "" };
        let fold = |text: String| if kind == "gitdir" { text } else { text.to_lowercase() };
        let glob = compile_glob(&fold(format!("{before}{}{after}", path.display())), true);
        glob.is_ok_and(|glob| glob.is_match(fold(self.git_directory.display().to_string())))
    }
}

pub fn read_text(path: &Path) -> io::Result<String> {
    Ok(String::from_utf8_lossy(&read_bounded(path)?).into())
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    /// The value of `core.hooksPath` in `config`, and why some of `config` was not read.
    fn hooks_path(config: &[u8]) -> (Option<PathBuf>, Vec<String>) {
        let directory = tempfile::tempdir().unwrap();
        let file = directory.path().join("config");
        fs::write(&file, config).unwrap();
        let mut settings = GitConfig::of_user(None, directory.path());
        settings.read(&file);
        (settings.path("core", "hookspath"), settings.unread.into_iter().map(|unread| unread.cause).collect())
    }

    #[test]
    fn a_path_is_read_as_git_reads_it() {
        let cases: [(&[u8], &[u8]); 8] = [
            (b"[core]\nhooksPath = tools/\"git hooks\"\n", b"tools/git hooks"),
            (b"[core]\nhooksPath = \"a#b\"/c ; note\n", b"a#b/c"),
            (b"[core]\nhooksPath = a\\\"b\\\\c\n", b"a\"b\\c"),
            (b"[core]\nhooksPath = h\\\nooks\n", b"hooks"),
            (b"[CORE] bare\r\nHOOKSPATH=caf\xe9\r\n", b"caf\xe9"),
            (b"[core]\nhooksPath = a\0b\n", b"a"),
            (b"[core]\nhooksPath = a\n[core \"x\"]\nhooksPath = b\n[core.y]\nhooksPath = c", b"a"),
            (b"[core]\nhooksPath = a\npager = b \\\nhooksPath = c\n", b"a"),
        ];
        for (config, expected) in cases {
            let expected = PathBuf::from(OsStr::from_bytes(expected));
            assert_eq!(hooks_path(config), (Some(expected), Vec::new()), "{}", config.escape_ascii());
        }
    }

    #[test]
    fn a_line_that_cannot_be_parsed_is_reported_and_the_lines_before_it_still_count() {
        let cause = |line: usize| vec![format!("pinfold cannot parse its line {line}")];
        assert_eq!(hooks_path(b"[core]\nhooksPath = \"open\n"), (None, cause(2)));
        assert_eq!(hooks_path(b"[core]\nhooksPath = h\n[broken\n"), (Some("h".into()), cause(3)));
    }

    #[test]
    fn a_value_is_the_last_one_in_its_own_section_or_in_an_include_that_applies() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("more"), b"\xef\xbb\xbf[core] hooksPath = More\n# caf\xe9").unwrap();
        let cases = [
            ("[alias]\nhooksPath = x\n[Core]\n\tHooksPath = \"A B\"\n[core \"work\"]\nhooksPath = y", "A B"),
            ("[core] # me [work]\nhooksPath = Noted", "Noted"),
            ("[includeIf \"gitdir:~/[vw]ork/\"]\npath = more", "More"),
            ("[include]\npath = ~/more # mine", "More"),
            ("[include]\npath = \"more\"\n[core]\nhooksPath = Last", "Last"),
            ("[include]\npath = .gitconfig\npath = .gitconfig", "First"),
            ("[includeIf \"gitdir:~/work/\"]\npath = more", "More"),
            ("[includeIf \"gitdir/i:WORK/\"]\npath = more", "More"),
            ("[includeIf \"gitdir:~/play/\"]\npath = more", "First"),
            ("[includeIf \"onbranch:work/\"]\npath = more", "First"),
        ];
        for (config, expected) in cases {
            fs::write(home.path().join(".gitconfig"), format!("[core]\nhooksPath = First\n{config}"))
                .unwrap();
            let found = GitConfig::of_user(Some(home.path()), &home.path().join("work/app/.git"))
                .path("core", "hookspath");
            assert_eq!(found, Some(expected.into()), "{config}");
        }
    }
}
