//! Reads a few of git's settings. git itself is never run, since an agent may have written them.

use std::{
    fs::File,
    io::Read,
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use crate::model::compile_glob;

const MAX_FILE: u64 = 256 << 10;
/// Of files that the user's config includes, at any depth.
const MAX_INCLUDES: usize = 32;

/// A system-level config that gives git the user's name and address, if they have set either. At that level a
/// repository's own setting still wins.
pub fn identity(real_home: &Path, git_directory: &Path) -> Option<String> {
    let mut global = Global { real_home, git_directory, includes: 0, name: None, email: None };
    [".config/git/config", ".gitconfig"].into_iter().for_each(|name| global.read(&real_home.join(name)));
    let line = |(key, value): (&str, Option<String>)| value.map(|value| format!("\t{key} = {value}\n"));
    let lines: String =
        [("name", global.name), ("email", global.email)].into_iter().filter_map(line).collect();
    (!lines.is_empty()).then(|| format!("[include]\n\tpath = /etc/gitconfig\n[user]\n{lines}"))
}

struct Global<'a> {
    real_home: &'a Path,
    git_directory: &'a Path,
    includes: usize,
    name: Option<String>,
    email: Option<String>,
}

impl Global<'_> {
    fn read(&mut self, file: &Path) {
        for (section, key, value) in entries(&read(file).unwrap_or_default()) {
            let (kind, condition) = section.split_once(' ').unwrap_or((section, ""));
            match (&*kind.to_ascii_lowercase(), condition, &*key.to_ascii_lowercase()) {
                ("user", "", "name") => self.name = Some(value.into()),
                ("user", "", "email") => self.email = Some(value.into()),
                ("include", "", "path") => self.include(file, value),
                ("includeif", _, "path") if self.holds(plain(condition)) => self.include(file, value),
                _ => {}
            }
        }
    }

    fn include(&mut self, from: &Path, written: &str) {
        self.includes += 1;
        if self.includes <= MAX_INCLUDES {
            self.read(&from.with_file_name("").join(self.expand(plain(written))));
        }
    }

    fn expand(&self, path: &str) -> PathBuf {
        path.strip_prefix("~/").map_or(path.into(), |rest| self.real_home.join(rest))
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

/// The last value of a key in the `config` of a git directory.
pub fn setting(git_directory: &Path, section: &str, key: &str) -> Option<String> {
    let config = read(&git_directory.join("config"))?;
    let wanted =
        |it: &(&str, &str, &str)| it.0.eq_ignore_ascii_case(section) && it.1.eq_ignore_ascii_case(key);
    entries(&config).filter(wanted).last().map(|(.., value)| plain(value).into())
}

/// Each section, key and value as it is written. A value that goes on over several lines is left out.
fn entries(config: &str) -> impl Iterator<Item = (&str, &str, &str)> {
    let mut section = "";
    config.lines().map(str::trim).filter_map(move |mut line| {
        if let Some((header, rest)) = line.strip_prefix('[').and_then(|line| line.rsplit_once(']')) {
            (section, line) = (header.trim(), rest);
        }
        let (key, value) = line.split_once('=').filter(|_| !line.ends_with('\\'))?;
        Some((section, key.trim(), value.trim()))
    })
}

/// Without its quotes, or a comment after it.
fn plain(value: &str) -> &str {
    let end = match value.trim().strip_prefix('"') {
        Some(quoted) => quoted.split('"').next(),
        None => value.split(['#', ';']).next().map(str::trim),
    };
    end.unwrap_or_default()
}

/// Never waits, even if an agent has left a pipe there.
pub fn read(path: &Path) -> Option<String> {
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path).ok()?;
    let mut text = String::new();
    file.metadata().ok().filter(|found| found.is_file())?;
    file.take(MAX_FILE).read_to_string(&mut text).ok().map(|_| text)
}

#[cfg(test)]
mod tests {
    use std::fs;

    #[test]
    fn the_name_is_the_last_one_in_its_own_section_or_in_an_include_that_applies() {
        let home = tempfile::tempdir().unwrap();
        fs::write(home.path().join("more"), "[user] name = More").unwrap();
        let cases = [
            ("[alias]\nname = x\n[User]\n\tName = \"A B\"\n[user \"work\"]\nname = y", "\"A B\""),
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
