//! The changes to a workspace, in words.

use crate::model::{ChangeCounts, ChangeKind, PathChange};

/// Such as "changed 12 files, deleted 3".
pub fn summary(counts: &ChangeCounts) -> String {
    let files = |count| if count == 1 { "1 file".into() } else { format!("{count} files") };
    let mut text = match (counts.added + counts.modified, counts.deleted) {
        (0, 0) if counts.git > 0 => return "changed only git's own files".into(),
        (0, 0) => "changed no files".into(),
        (0, deleted) => format!("deleted {}", files(deleted)),
        (changed, 0) => format!("changed {}", files(changed)),
        (changed, deleted) => format!("changed {}, deleted {deleted}", files(changed)),
    };
    if counts.git > 0 {
        text += ", and changed git's own files";
    }
    text
}

/// `verbs` are those for what is added, modified and deleted. git's objects get one line for each verb.
pub fn lines(changes: &[PathChange], verbs: [&str; 3], is_truncated: bool) -> Vec<String> {
    let (mut lines, mut objects) = (Vec::new(), [0; 3]);
    for change in changes {
        let kind = match change.kind {
            ChangeKind::Added => 0,
            ChangeKind::Modified => 1,
            ChangeKind::Deleted => 2,
        };
        if change.git && change.path.contains("/objects/") {
            objects[kind] += 1;
        } else {
            lines.push(line(change, &format!("{:<9}", verbs[kind])));
        }
    }
    for (verb, count) in verbs.into_iter().zip(objects).filter(|(_, count)| *count > 0) {
        lines.push(format!("{verb:<9} {count} of git's object files"));
    }
    if is_truncated {
        lines.push("and more, which are too many to list".into());
    }
    lines
}

pub fn line(change: &PathChange, verb: &str) -> String {
    let slash = if change.directory { "/" } else { "" };
    let skipped = change.skipped.as_ref().map(|reason| format!(" (not saved: {reason})")).unwrap_or_default();
    format!("{verb} {}{slash}{skipped}", change.path)
}
