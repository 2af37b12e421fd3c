//! Finds the files that a directory of certificates leads to.

use std::{
    collections::HashMap,
    fs,
    path::{Path, PathBuf},
    time::SystemTime,
};

use crate::{
    model::{Link, certificates::MAX_ENTRIES},
    workspace::walk::walk,
};

pub(super) const SYSTEM_DIRECTORIES: [&str; 2] = ["/etc/ssl/certs", "/etc/pki/tls/certs"];

/// A file, and the links on the way to it.
pub(super) struct LinkedFile {
    pub real: PathBuf,
    pub links: Vec<Link>,
}

impl LinkedFile {
    pub fn at(path: &Path) -> Option<Self> {
        let walked = walk(path);
        let is_file = walked.found.is_ok_and(|found| !found.is_dir);
        is_file.then_some(Self { real: walked.real, links: walked.links })
    }
}

pub(super) struct Listing {
    pub files: Vec<LinkedFile>,
    /// Whether the directory has too many entries to follow them all.
    pub is_cut: bool,
}

impl Listing {
    /// Of a directory that the run can see, only the files that lie elsewhere matter.
    fn of(directory: &Path, is_seen: bool) -> Option<Self> {
        let (mut entries, mut files) = (fs::read_dir(directory).ok()?.flatten(), Vec::new());
        for entry in entries.by_ref().take(MAX_ENTRIES) {
            if !is_seen {
                files.extend(LinkedFile::at(&entry.path()));
            } else if entry.file_type().is_ok_and(|kind| kind.is_symlink())
                && let Ok(target) = fs::read_link(entry.path())
                // A link to a neighbour needs nothing that the neighbour does not.
                && target.components().count() > 1
            {
                files.extend(LinkedFile::at(&directory.join(target)));
            }
        }
        Some(Self { files, is_cut: entries.next().is_some() })
    }
}

/// Listings that were made before a keeper had its run, each with the time at which its directory had last changed.
/// Following the system's hundreds of links takes as long as resolving all the rest.
#[derive(Default)]
pub struct CertificateListings(HashMap<PathBuf, (SystemTime, Listing)>);

impl CertificateListings {
    pub fn of_system() -> Self {
        let list = |directory| {
            let real = fs::canonicalize(directory).ok()?;
            let listed = (modified(&real)?, Listing::of(&real, true)?);
            Some((real, listed))
        };
        Self(SYSTEM_DIRECTORIES.into_iter().filter_map(list).collect())
    }

    pub(super) fn take(&mut self, directory: &Path, is_seen: bool) -> Option<Listing> {
        match self.0.remove(directory) {
            Some((time, listing)) if is_seen && modified(directory) == Some(time) => Some(listing),
            _ => Listing::of(directory, is_seen),
        }
    }
}

fn modified(directory: &Path) -> Option<SystemTime> {
    fs::metadata(directory).ok()?.modified().ok()
}
