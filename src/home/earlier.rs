//! Finds a project's sessions among those from the time when all projects shared the private home.

use std::{
    io::{self, Read},
    path::{Path, PathBuf},
};

use memchr::memmem;

use super::entries::{self, Move};

/// A session's file names its directory within this many bytes.
const HEAD: u64 = 64 << 10;
/// Of the files in a directory of sessions, how many are asked.
const MAX_ASKED: usize = 8;
const CHUNK: u64 = 1 << 20;

/// Moves each match of `pattern` that has the `session`, or that was made in the `project`.
pub fn adopt(
    adoption: &Move,
    pattern: &str,
    project: Option<&Path>,
    session: Option<&str>,
) -> io::Result<()> {
    let mut found = vec![PathBuf::new()];
    for part in pattern.split('/') {
        found = match part {
            "*" => {
                let listed = found.iter().map(|path| entries::list(adoption.from, path));
                listed.collect::<io::Result<Vec<_>>>()?.concat()
            }
            name => found.iter().map(|path| path.join(name)).collect(),
        };
    }
    for path in found {
        let mut files = entries::list(adoption.from, &path)?;
        files.push(path.clone());
        let has_session = session.is_some_and(|id| files.iter().any(|file| is_named_for(file, id)));
        if has_session || project.is_some_and(|project| is_of(project, adoption.from, &path, &files)) {
            adoption.entry(&path)?;
        }
    }
    Ok(())
}

fn is_named_for(file: &Path, session: &str) -> bool {
    let stem = file.file_stem().unwrap_or_default().to_string_lossy();
    stem.strip_suffix(session).is_some_and(|before| before.is_empty() || before.ends_with('-'))
}

fn is_of(project: &Path, earlier: &Path, path: &Path, files: &[PathBuf]) -> bool {
    let opened = files.iter().filter_map(|file| Some((file, entries::open(earlier, file).ok()?)));
    let mut places = opened.take(MAX_ASKED).filter_map(|(name, file)| {
        let mut head = Vec::new();
        file.take(HEAD).read_to_end(&mut head).ok()?;
        directory_in(name, &String::from_utf8_lossy(&head))
    });
    match places.next() {
        Some(cwd) => cwd == project || cwd.ancestors().find(|top| top.join(".git").exists()) == Some(project),
        // claude names the directory for the project.
        None => path.ends_with(project.to_string_lossy().replace(|c: char| !c.is_ascii_alphanumeric(), "-")),
    }
}

/// Where a session was at work: gemini has a file for that, copilot a line of YAML, and the others a key in JSON.
fn directory_in(name: &Path, head: &str) -> Option<PathBuf> {
    if name.ends_with(".project_root") {
        return Some(head.trim().into());
    }
    if name.ends_with("workspace.yaml") {
        return Some(
            head.lines().find_map(|line| line.strip_prefix("cwd: "))?.trim_matches(['"', '\'']).into(),
        );
    }
    let (_, rest) = head.split_once("\"cwd\":")?;
    serde_json::Deserializer::from_str(rest).into_iter().next()?.ok()
}

/// Whether the SQLite database or its log has the id of this `session`. The bytes are only searched, since an agent
/// wrote them.
pub fn is_in_database(earlier: &Path, database: &str, session: &str) -> io::Result<bool> {
    for name in [database.to_owned(), format!("{database}-wal")] {
        let Ok(mut file) = entries::open(earlier, name.as_ref()) else { continue };
        let mut window = Vec::new();
        while (&mut file).take(CHUNK).read_to_end(&mut window)? > 0 {
            if memmem::find(&window, session.as_bytes()).is_some() {
                return Ok(true);
            }
            window.drain(..window.len().saturating_sub(session.len()));
        }
    }
    Ok(false)
}
