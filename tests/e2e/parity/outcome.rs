//! What a job printed and left on disk, and how two such outcomes differ.

use std::{
    collections::{BTreeMap, BTreeSet},
    fs,
    os::unix::{ffi::OsStringExt, fs::MetadataExt},
    path::{Path, PathBuf},
    process::Command,
};

use crate::support::Done;

/// Of each side of one difference.
const MAX_LINES: usize = 12;

pub struct Outcome {
    pub status: i32,
    pub stdout: Vec<u8>,
    /// Without pinfold's own lines, which are in `notices`.
    pub stderr: String,
    pub notices: String,
    pub files: Files,
}

impl Outcome {
    pub fn new(done: Done, files: Files) -> Self {
        let (notices, stderr): (Vec<_>, Vec<_>) =
            done.err.split_inclusive('\n').partition(|line| line.starts_with("pinfold: "));
        Self {
            status: done.code,
            stdout: done.bytes,
            stderr: stderr.concat(),
            notices: notices.concat(),
            files,
        }
    }

    /// How the status and the output differ.
    pub fn output_differences(&self, inside: &Self) -> Vec<String> {
        let mut found = Vec::new();
        if self.status != inside.status {
            found.push(format!("the status is {} outside and {} inside", self.status, inside.status));
        }
        if self.stdout != inside.stdout {
            found.push(format!("stdout differs{}", diff(&self.stdout, &inside.stdout)));
        }
        if self.stderr != inside.stderr {
            found.push(format!("stderr differs{}", diff(self.stderr.as_bytes(), inside.stderr.as_bytes())));
        }
        found
    }
}

#[derive(PartialEq)]
struct Entry {
    /// The kind and the permissions.
    mode: u32,
    /// A file's contents, or a link's target.
    contents: Vec<u8>,
}

/// Everything under some directories. That includes each file of each git directory, so refs, reflogs, objects, the
/// stash, hooks, worktrees, submodules and an unfinished merge or rebase need no code of their own.
pub struct Files(BTreeMap<PathBuf, Entry>);

impl Files {
    /// `empty_repository` lets git list an index whatever state the index's own repository is in.
    pub fn read(directories: &[PathBuf], empty_repository: &Path) -> Self {
        let mut entries = BTreeMap::new();
        for top in directories {
            let mut pending = vec![top.clone()];
            while let Some(path) = pending.pop() {
                let metadata = fs::symlink_metadata(&path).unwrap();
                let mut contents = Vec::new();
                if metadata.is_dir() {
                    pending.extend(fs::read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
                } else if metadata.is_symlink() {
                    contents = fs::read_link(&path).unwrap().into_os_string().into_vec();
                } else if metadata.is_file() {
                    contents = meaning(&path, empty_repository).unwrap_or_else(|| fs::read(&path).unwrap());
                }
                let name = path.strip_prefix(top.parent().unwrap()).unwrap();
                entries.insert(name.into(), Entry { mode: metadata.mode(), contents });
            }
        }
        Self(entries)
    }

    /// Each path that differs, and how.
    pub fn differences(&self, inside: &Self) -> Vec<(PathBuf, String)> {
        let paths: BTreeSet<_> = self.0.keys().chain(inside.0.keys()).collect();
        let mut found = Vec::new();
        for path in paths {
            let how = match (self.0.get(path), inside.0.get(path)) {
                (outside, inside) if outside == inside => continue,
                (Some(outside), Some(inside)) if outside.mode != inside.mode => {
                    format!("has mode {:o} outside and {:o} inside", outside.mode, inside.mode)
                }
                (Some(outside), Some(inside)) => {
                    format!("differs{}", diff(&outside.contents, &inside.contents))
                }
                (Some(_), None) => "exists only outside".into(),
                (None, _) => "exists only inside".into(),
            };
            found.push((path.clone(), format!("{} {how}", path.display())));
        }
        found
    }
}

/// What git reads from the two files whose bytes may differ. An index has inode numbers and times in it, and the
/// order of different keys in a config means nothing. `None` for any other file, and for one that git rejects.
fn meaning(file: &Path, empty_repository: &Path) -> Option<Vec<u8>> {
    if !file.iter().any(|name| name == ".git") {
        return None;
    }
    let mut git = Command::new("git");
    git.env_clear().env("PATH", "/usr/local/bin:/usr/bin:/bin").current_dir(empty_repository);
    match file.file_name()?.to_str()? {
        "index" => git.env("GIT_INDEX_FILE", file).args(["ls-files", "--stage", "-v"]),
        "config" => git.args(["config", "--list", "--file"]).arg(file),
        _ => return None,
    };
    let listed = git.output().unwrap();
    let mut lines: Vec<_> = listed.stdout.split_inclusive(|byte| *byte == b'\n').collect();
    // The sort is stable, so the values of one key stay in their order.
    lines.sort_by_key(|line| line.split(|byte| *byte == b'=').next());
    listed.status.success().then(|| lines.concat())
}

/// The lines between the common start and the common end, with `-` for outside and `+` for inside.
fn diff(outside: &[u8], inside: &[u8]) -> String {
    let [outside, inside] =
        [outside, inside].map(|text| text.split(|byte| *byte == b'\n').collect::<Vec<_>>());
    let start = outside.iter().zip(&inside).take_while(|(a, b)| a == b).count();
    let (outside, inside) = (&outside[start..], &inside[start..]);
    let end = outside.iter().rev().zip(inside.iter().rev()).take_while(|(a, b)| a == b).count();
    let mut text = format!(" from line {}:", start + 1);
    for (sign, lines) in [('-', outside), ('+', inside)] {
        let lines = &lines[..lines.len() - end];
        for line in lines.iter().take(MAX_LINES) {
            text += &format!("\n    {sign} {}", line[..line.len().min(200)].escape_ascii());
        }
        if lines.len() > MAX_LINES {
            text += &format!("\n    {sign} and {} more lines", lines.len() - MAX_LINES);
        }
    }
    text
}
