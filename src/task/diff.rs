//! Reads what `git.sh` reports of a diff. Pure.

use std::collections::HashMap;

use crate::model::{Diff, FileChange, FileStatus};

const MAX_LIST: usize = 16 << 20;
const MAX_PATCH: usize = 4 << 20;
const MAX_FILES: usize = 10_000;

/// A line with the size of the list and perhaps `partial`, the list as `git diff -z --raw --numstat` writes it, and the patch.
pub fn parse(report: &[u8]) -> Option<Diff> {
    let (size, rest) = report.split_at(report.iter().position(|byte| *byte == b'\n')? + 1);
    let mut words = str::from_utf8(size).ok()?.split_whitespace();
    let (size, is_partial) = (words.next()?.parse::<usize>().ok()?, words.next().is_some());
    let (list, patch) = rest.split_at_checked(size.min(MAX_LIST))?;
    let mut files = files(list);
    let total = |of: fn(&FileChange) -> u64| files.iter().map(of).fold(0, u64::saturating_add);
    let (additions, deletions) = (total(|file| file.additions), total(|file| file.deletions));
    let truncated = is_partial || size > MAX_LIST || patch.len() > MAX_PATCH || files.len() > MAX_FILES;
    files.truncate(MAX_FILES);
    let whole_lines =
        || patch[..MAX_PATCH].iter().rposition(|byte| *byte == b'\n').map_or(0, |last| last + 1);
    let patch = if patch.len() > MAX_PATCH { &patch[..whole_lines()] } else { patch };
    Some(Diff { diff: String::from_utf8_lossy(patch).into(), files, additions, deletions, truncated })
}

/// Every file's raw entry comes first, and then every file's counts. A file that was only touched has just the one.
fn files(list: &[u8]) -> Vec<FileChange> {
    // Names stay bytes until the end, since two that are not UTF-8 can read the same as text.
    let mut fields = list.split_inclusive(|byte| *byte == 0).map_while(|field| field.strip_suffix(&[0]));
    let text = |bytes| String::from_utf8_lossy(bytes).into_owned();
    let (mut statuses, mut files) = (HashMap::new(), Vec::new());
    while let Some(field) = fields.next() {
        if let Some(raw) = field.strip_prefix(b":") {
            let status = match raw.rsplit(|byte| *byte == b' ').next().and_then(<[u8]>::first) {
                Some(b'A') => FileStatus::Added,
                Some(b'D') => FileStatus::Deleted,
                Some(b'R' | b'C') => FileStatus::Renamed,
                _ => FileStatus::Modified,
            };
            if status == FileStatus::Renamed {
                // The old path comes first.
                fields.next();
            }
            if let Some(path) = fields.next() {
                statuses.insert(path, status);
            }
        } else if let [added, deleted, path] = field.splitn(3, |byte| *byte == b'\t').collect::<Vec<_>>()[..]
        {
            let old_path = if path.is_empty() { fields.next().map(text) } else { None };
            let Some(path) = (if path.is_empty() { fields.next() } else { Some(path) }) else { break };
            let status = statuses.get(path).copied().unwrap_or(FileStatus::Modified);
            let [additions, deletions] = [added, deleted].map(|count| text(count).parse().unwrap_or(0));
            files.push(FileChange {
                path: text(path),
                old_path,
                status,
                additions,
                deletions,
                binary: added == b"-",
            });
        }
    }
    files
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_that_read_the_same_as_text_keep_their_own_status() {
        let list = b":0 1 0 1 A\0\xfe\0:1 0 1 0 D\0\xff\x001\t0\t\xfe\x000\t1\t\xff\0";
        let statuses: Vec<_> = files(list).into_iter().map(|file| file.status).collect();
        assert_eq!(statuses, [FileStatus::Added, FileStatus::Deleted]);
    }

    #[test]
    fn a_long_list_is_cut_and_its_totals_are_not() {
        for (count, truncated) in [(MAX_FILES, false), (MAX_FILES + 1, true)] {
            let list = "1\t0\tfile\0".repeat(count);
            let diff = parse(format!("{}\n{list}", list.len()).as_bytes()).unwrap();
            assert_eq!(
                (diff.files.len(), diff.additions, diff.truncated),
                (MAX_FILES, count as u64, truncated)
            );
        }
    }
}
