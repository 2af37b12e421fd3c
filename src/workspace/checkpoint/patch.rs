//! Writes the differences between two checkpoints as a patch in git's form.

use std::{
    io,
    os::unix::ffi::OsStrExt,
    path::Path,
    time::{Duration, Instant},
};

use similar::{ChangeTag, TextDiff};

use super::{
    compare::{Comparer, Difference},
    store::Store,
    tree::{Node, Tree, as_path},
};
use crate::model::{ChangeKind, Diff, FileChange, FileStatus};

const MAX_FILE: u64 = 4 << 20;
const MAX_PATCH: usize = 8 << 20;
const MAX_FILES: usize = 10_000;
/// After this time, the rest of a patch is still right but may be longer than it could be.
const DIFF_TIME: Duration = Duration::from_secs(5);

/// One side of a file's change.
#[derive(Default)]
struct Side {
    /// As git writes it. `None` if there is no file or link.
    mode: Option<u32>,
    /// `None` for a file that is binary or long.
    text: Option<Vec<u8>>,
}

/// Directories, and git's own files, are left out.
pub fn write(comparer: Comparer, old: &Tree, new: &Tree) -> io::Result<Diff> {
    let mut diff =
        Diff { diff: String::new(), files: Vec::new(), additions: 0, deletions: 0, truncated: false };
    let deadline = Instant::now() + DIFF_TIME;
    comparer.each(Path::new("/"), old, new, &mut |difference| {
        let is_file = |node: &Node| matches!(node, Node::Link { .. }) || node.stamp().is_some();
        let has_file = difference.old.into_iter().chain(difference.new).any(is_file);
        if !has_file || comparer.coverage.is_gits(difference.path) {
            return Ok(());
        }
        diff.truncated |= diff.diff.len() > MAX_PATCH || diff.files.len() == MAX_FILES;
        if diff.truncated { Ok(()) } else { add(&mut diff, comparer, &difference, deadline) }
    })?;
    Ok(diff)
}

fn add(diff: &mut Diff, comparer: Comparer, difference: &Difference, deadline: Instant) -> io::Result<()> {
    let [old, new] = [side(comparer.store, difference.old)?, side(comparer.store, difference.new)?];
    let inside =
        difference.path.strip_prefix(as_path(&comparer.coverage.workspace)).unwrap_or(difference.path);
    let [mut old_name, mut new_name] = ["a", "b"].map(|side| quoted(&Path::new(side).join(inside)));
    let mut text = format!("diff --git {old_name} {new_name}\n");
    let mut kind = ChangeKind::Modified;
    match (old.mode, new.mode) {
        (None, Some(mode)) => {
            text += &format!("new file mode {mode:o}\n");
            (old_name, kind) = ("/dev/null".into(), ChangeKind::Added);
        }
        (Some(mode), None) => {
            text += &format!("deleted file mode {mode:o}\n");
            (new_name, kind) = ("/dev/null".into(), ChangeKind::Deleted);
        }
        (Some(old), Some(new)) if old != new => text += &format!("old mode {old:o}\nnew mode {new:o}\n"),
        _ => {}
    }
    let mut file = FileChange {
        path: comparer.coverage.shown(difference.path),
        old_path: None,
        status: match kind {
            ChangeKind::Added => FileStatus::Added,
            ChangeKind::Modified => FileStatus::Modified,
            ChangeKind::Deleted => FileStatus::Deleted,
        },
        additions: 0,
        deletions: 0,
        binary: false,
    };
    match (&old.text, &new.text) {
        _ if content(difference.old).is_some() && content(difference.old) == content(difference.new) => {}
        (Some(old), Some(new)) if old == new => {}
        (Some(old), Some(new)) => {
            text += &format!("--- {old_name}\n+++ {new_name}\n");
            text += &hunks(old, new, &mut file, deadline);
        }
        _ => {
            file.binary = true;
            text += &format!("Binary files {old_name} and {new_name} differ\n");
        }
    }
    diff.diff += &text;
    diff.additions += file.additions;
    diff.deletions += file.deletions;
    diff.files.push(file);
    Ok(())
}

fn content(node: Option<&Node>) -> Option<&[u8; 32]> {
    match node {
        Some(Node::File { content, .. }) => Some(content),
        _ => None,
    }
}

fn side(store: &Store, node: Option<&Node>) -> io::Result<Side> {
    Ok(match node {
        Some(Node::File { access, stamp, content, .. }) => {
            let bytes = if stamp.size <= MAX_FILE { Some(store.read(content, stamp.size)?) } else { None };
            // git knows only whether a file is executable, and the user should see any change of mode.
            Side { mode: Some(0o100000 | access.mode), text: bytes.filter(|bytes| !bytes.contains(&0)) }
        }
        Some(Node::Link { target }) => Side { mode: Some(0o120000), text: Some(target.clone()) },
        Some(Node::Skipped { stamp: Some(_), .. }) => Side { mode: Some(0o100644), text: None },
        Some(Node::Directory { .. } | Node::Skipped { .. }) | None => {
            Side { mode: None, text: Some(Vec::new()) }
        }
    })
}

/// Only a line feed ends a line, so that a carriage return cannot start a line that looks unchanged.
fn hunks(old: &[u8], new: &[u8], file: &mut FileChange, deadline: Instant) -> String {
    let [old, new] = [old, new].map(|side| side.split_inclusive(|byte| *byte == b'\n').collect::<Vec<_>>());
    let lines = TextDiff::configure().deadline(deadline).newline_terminated(true).diff_slices(&old, &new);
    let mut text = String::new();
    for hunk in lines.unified_diff().iter_hunks() {
        text += &format!("{}\n", hunk.header());
        for change in hunk.iter_changes() {
            file.additions += u64::from(change.tag() == ChangeTag::Insert);
            file.deletions += u64::from(change.tag() == ChangeTag::Delete);
            text += &format!("{}{}", change.tag(), String::from_utf8_lossy(change.value()));
            if !text.ends_with('\n') {
                text += "\n\\ No newline at end of file\n";
            }
        }
    }
    text
}

/// As git quotes a name that could pass for something else.
fn quoted(path: &Path) -> String {
    if let Some(plain) =
        path.to_str().filter(|it| !it.contains(|c: char| c.is_control() || "\"\\".contains(c)))
    {
        return plain.into();
    }
    let escape = |byte: &u8| match byte {
        b'"' | b'\\' => format!("\\{}", *byte as char),
        b' '..=b'~' => (*byte as char).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    format!("\"{}\"", path.as_os_str().as_bytes().iter().map(escape).collect::<String>())
}
