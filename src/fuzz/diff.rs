//! What `git.sh` reports of a diff. The agent chooses the names of the files.

use super::lines;
use crate::{model::FileStatus, task::diff::parse};

pub fn check(input: &[u8]) {
    let report = |list: &[u8]| [format!("{}\n", list.len()).as_bytes(), list, b"patch"].concat();
    for diff in [parse(input), parse(&report(input))].into_iter().flatten() {
        assert!(diff.files.iter().all(|it| it.additions <= diff.additions && it.deletions <= diff.deletions));
    }

    // No name can pass for a part of the list, whatever is in it.
    let names: Vec<_> = lines(input).filter(|name| !name.is_empty() && !name.contains(&0)).take(3).collect();
    let [added, old, new] = names[..] else { return };
    let fields: [&[u8]; 10] = [
        b":000000 100644 0000000 1111111 A",
        added,
        b":100644 100644 2222222 3333333 R090",
        old,
        new,
        &[b"1\t0\t", added].concat(),
        b"2\t3\t",
        old,
        new,
        b"",
    ];
    let diff = parse(&report(&fields.join(&0))).expect("git writes such a report");
    let [added, old, new] = [added, old, new].map(|name| String::from_utf8_lossy(name).into_owned());
    let files: Vec<_> = diff.files.into_iter().map(|it| (it.path, it.old_path, it.status)).collect();
    if names[0] != names[2] {
        assert_eq!(files, [(added, None, FileStatus::Added), (new, Some(old), FileStatus::Renamed)]);
    }
    assert_eq!((diff.additions, diff.deletions, &*diff.diff), (3, 3, "patch"));
}
