//! Keeps the generated files on disk, in a directory that is named for what they hold. Runs with the same settings share it.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::{Path, PathBuf},
};

use super::output::{FileKind, Files, place};
use crate::{model::hex_digest, sys::disk};

/// Of the directories that no live run uses.
const MAX_KEPT: usize = 16;

/// While this lives, no other run removes the directory.
pub struct Stored {
    pub directory: PathBuf,
    _lock: File,
}

/// No run can write to `top`. A file is written only if it is missing or damaged.
pub fn store(files: &Files, top: &Path) -> io::Result<Stored> {
    let parts: Vec<_> =
        files.0.iter().map(|(name, (_, bytes))| hex_digest(&[name.as_bytes(), b"\0", bytes])).collect();
    let directory = top.join(&hex_digest(&[parts.concat().as_bytes()])[..24]);
    disk::make_dirs(top, 0o700)?;
    let turn = File::open(top)?;
    turn.lock()?;
    if !directory.try_exists()? {
        remove_oldest(top);
        disk::make_dirs(&directory, 0o700)?;
    }
    let lock = File::open(&directory)?;
    lock.lock_shared()?;
    for (name, (kind, bytes)) in &files.0 {
        let bytes = if *kind == FileKind::Config { &place(bytes, &directory) } else { bytes };
        let path = directory.join(name);
        if !disk::read_limited(&path, bytes.len()).is_ok_and(|found| found == *bytes) {
            let draft = directory.join("draft");
            let mode = if *kind == FileKind::Script { 0o700 } else { 0o600 };
            disk::remove_file(&draft)?;
            disk::make_dirs(path.parent().unwrap_or(&directory), 0o700)?;
            File::options().write(true).create_new(true).mode(mode).open(&draft)?.write_all(bytes)?;
            fs::rename(draft, path)?;
        }
    }
    Ok(Stored { directory, _lock: lock })
}

/// What cannot be removed now is tried again with the next new directory.
fn remove_oldest(top: &Path) {
    let entries = fs::read_dir(top).into_iter().flatten().flatten();
    let is_unused = |entry: &fs::DirEntry| File::open(entry.path()).is_ok_and(|file| file.try_lock().is_ok());
    let mut unused: Vec<_> = entries
        .filter(is_unused)
        .filter_map(|entry| Some((entry.metadata().ok()?.modified().ok()?, entry.path())))
        .collect();
    unused.sort();
    for (_, path) in unused.iter().rev().skip(MAX_KEPT - 1) {
        let _ = fs::remove_dir_all(path);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn files(text: &str) -> Files {
        let mut files = Files::default();
        files.add("a/b", FileKind::Data, text.into());
        files
    }

    #[test]
    fn unused_directories_are_bounded_and_a_damaged_file_is_written_again() {
        let top = tempfile::tempdir().unwrap();
        let live = store(&files("live"), top.path()).unwrap();
        for number in 0..3 * MAX_KEPT {
            store(&files(&number.to_string()), top.path()).unwrap();
        }
        // A process that another test forks holds a lock for a moment.
        assert!(fs::read_dir(top.path()).unwrap().count() < 2 * MAX_KEPT);
        let path = live.directory.join("a/b");
        assert_eq!(fs::read(&path).unwrap(), b"live");
        fs::write(&path, "").unwrap();
        store(&files("live"), top.path()).unwrap();
        assert_eq!(fs::read(&path).unwrap(), b"live");
    }
}
