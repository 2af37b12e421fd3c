//! Which branch a held change to a tracked file belongs to. When the user switches branches on the host, a later run
//! must not go on from such a change, or it would commit one branch's files to another.

use std::{fs, os::unix::ffi::OsStrExt, path::Path};

use crate::{
    sys::disk,
    workspace::{git::Repository, git_config::read_text},
};

const MAX_INDEX: usize = 64 << 20;

/// The checkout that a protected path is in.
pub struct Checkout<'a> {
    top: &'a Path,
    repository: Repository,
}

impl<'a> Checkout<'a> {
    /// `None` also for a path in a git directory, which is the same for every branch.
    pub fn around(path: &'a Path) -> Option<Self> {
        let top = path.ancestors().skip(1).find(|above| above.join(".git").symlink_metadata().is_ok())?;
        let repository = Repository::claimed_by(top)?;
        if path.starts_with(&repository.common) { None } else { Some(Self { top, repository }) }
    }

    /// The branch's ref, or the commit of a detached `HEAD`.
    pub fn head(&self) -> Option<String> {
        read_text(&self.repository.own.join("HEAD")).ok()
    }

    /// Returns a test that fails only for a path that git surely does not track. Versions 2 and 3 of the index spell
    /// out every path, unless the index is split.
    pub fn may_track(&self) -> impl Fn(&Path) -> bool + use<'a> {
        let (top, file) = (self.top, self.repository.own.join("index"));
        let is_file = fs::metadata(&file).is_ok_and(|found| found.is_file());
        let index =
            if is_file { disk::read_limited(&file, MAX_INDEX).unwrap_or_default() } else { Vec::new() };
        let has = move |index: &[u8], text: &[u8]| memchr::memmem::find(index, text).is_some();
        let is_plain = index.len() <= MAX_INDEX
            && matches!(index.get(..8), Some(b"DIRC\0\0\0\x02" | b"DIRC\0\0\0\x03"))
            && !has(&index, b"link\0\0");
        move |path| !is_plain || has(&index, path.strip_prefix(top).unwrap_or(path).as_os_str().as_bytes())
    }
}

pub fn head_at(path: &Path) -> Option<String> {
    Checkout::around(path)?.head()
}
