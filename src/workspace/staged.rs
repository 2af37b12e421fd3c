//! What git's index has for the paths of a checkout. An agent may have written the index.

use std::{fs, os::unix::ffi::OsStrExt, path::Path};

use super::{git::Repository, git_config::read_text};
use crate::sys::disk;

pub const MAX_INDEX: usize = 256 << 20;

pub struct Staged<'a> {
    top: &'a Path,
    index: Index,
}

enum Index {
    Absent,
    Parsed(Box<gix_index::State>),
    /// It is split, too large or of another hash. The checkout's `HEAD` then stands for every entry.
    Unknown(String),
}

impl<'a> Staged<'a> {
    /// The checkout that `path` is in. `None` also for a path in a git directory.
    pub fn around(path: &'a Path) -> Option<Self> {
        let top = path.ancestors().skip(1).find(|above| above.join(".git").symlink_metadata().is_ok())?;
        let Repository { own, common, .. } = Repository::claimed_by(top)?;
        if path.starts_with(common) {
            return None;
        }
        let file = own.join("index");
        if !fs::metadata(&file).is_ok_and(|found| found.is_file()) {
            return Some(Self { top, index: Index::Absent });
        }
        let parsed = disk::read_limited(&file, MAX_INDEX).ok().and_then(|bytes| parse_index(&bytes));
        let index = match parsed {
            Some(state) if state.link().is_none() => Index::Parsed(state.into()),
            _ => Index::Unknown(read_text(&own.join("HEAD")).unwrap_or_default()),
        };
        Some(Self { top, index })
    }

    /// Changes whenever git puts other contents at `path`. It is empty for a path that git does not track.
    pub fn version(&self, path: &Path) -> String {
        match &self.index {
            Index::Absent => String::new(),
            Index::Parsed(state) => state
                .entry_by_path(self.name_of(path).into())
                .map(|entry| entry.id.to_string())
                .unwrap_or_default(),
            Index::Unknown(head) => head.clone(),
        }
    }

    pub fn may_track_below(&self, directory: &Path) -> bool {
        match &self.index {
            Index::Absent => false,
            Index::Parsed(state) => {
                state.prefixed_entries([self.name_of(directory), b"/"].concat()[..].into()).is_some()
            }
            Index::Unknown(_) => true,
        }
    }

    fn name_of<'p>(&self, path: &'p Path) -> &'p [u8] {
        path.strip_prefix(self.top).unwrap_or(path).as_os_str().as_bytes()
    }
}

pub fn parse_index(bytes: &[u8]) -> Option<gix_index::State> {
    let options = gix_index::decode::Options {
        thread_limit: Some(1),
        alloc_limit_bytes: Some(MAX_INDEX),
        ..Default::default()
    };
    let parsed = gix_index::State::from_bytes(bytes, filetime::FileTime::zero(), Default::default(), options);
    parsed.ok().map(|(state, _)| state)
}
