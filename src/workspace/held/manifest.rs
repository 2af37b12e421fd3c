//! The directory of one run's private copies, and the record of what the run was given in them. The record is on the
//! disk, so that another keeper can collect the changes if the run's own keeper is killed.
//!
//! | in `HOMES/copies/RUN` | what |
//! |---|---|
//! | `manifest.json` | the [`Manifest`] |
//! | `N` | the copy of the Nth protected path |
//! | `shared/N/config` | the copy of a git config. Its `N` is a link to this file |
//! | `shared/N.removed` | says that git has removed the Nth path |

use std::{
    collections::BTreeMap,
    fs, io,
    path::{Path, PathBuf},
};

use serde::{Deserialize, Serialize};

use super::{
    content::{Content, MAX_HELD, Name, Tree, read_tree},
    store::Root,
};
use crate::{
    model::{Chunk, CopyForm, RunId, SHARED_COPIES},
    sys::disk,
};

const MANIFEST: &str = "manifest.json";

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Manifest {
    pub run: RunId,
    pub boot_id: String,
    pub copies: Vec<PrivateCopy>,
}

impl Manifest {
    pub fn read(directory: &Path) -> io::Result<Self> {
        Ok(serde_json::from_slice(&fs::read(directory.join(MANIFEST))?)?)
    }

    pub fn write(&self, directory: &Path) -> io::Result<()> {
        let draft = directory.join("draft");
        fs::write(&draft, serde_json::to_vec(self)?)?;
        fs::rename(draft, directory.join(MANIFEST))
    }

    pub fn remove(directory: &Path) -> io::Result<()> {
        disk::remove_file(&directory.join(MANIFEST))
    }
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PrivateCopy {
    pub number: usize,
    pub root: Root,
    pub form: CopyForm,
    pub is_writable: bool,
    /// The paths inside that have a rule of their own.
    pub left_out: Vec<Name>,
    /// The digests of the host's files, and of the files that the run was given.
    pub host: BTreeMap<Name, String>,
    pub given: BTreeMap<Name, String>,
    /// For git's config, the same two as text.
    pub config: Option<ConfigTexts>,
}

#[derive(Serialize, Deserialize)]
pub struct ConfigTexts {
    pub host: Chunk,
    pub given: Chunk,
}

impl PrivateCopy {
    /// Where the copy is, in the run's `directory`.
    pub fn path(&self, directory: &Path) -> PathBuf {
        directory.join(self.form.source(self.number))
    }

    pub fn removal_marker(&self, directory: &Path) -> PathBuf {
        directory.join(SHARED_COPIES).join(format!("{}.removed", self.number))
    }

    /// What the copy holds now. A mount point cannot be removed, so a marker and an empty copy stand for that.
    pub fn read(&self, directory: &Path) -> io::Result<Tree> {
        let is_marked = self.removal_marker(directory).symlink_metadata().is_ok();
        // Init may have left such a file unreadable.
        if is_marked && self.form == CopyForm::File && self.path(directory).metadata()?.len() == 0 {
            return Ok(Tree::new());
        }
        let mut tree = read_tree(&self.path(directory), &[], MAX_HELD)?;
        let is_empty = |content: &Content| *content == Content::Directory || content.bytes() == Some(&[]);
        // These are only mount points. What lies below one was written while nothing was mounted there.
        tree.retain(|name, content| !(self.left_out.contains(name) && is_empty(content)));
        if is_marked && self.form == CopyForm::Directory && tree.len() == 1 {
            tree.clear();
        }
        Ok(tree)
    }
}

pub fn digests(tree: &Tree) -> BTreeMap<Name, String> {
    tree.iter().map(|(name, content)| (name.clone(), content.digest())).collect()
}

/// The names that have another digest in `after` than in `before`, or are only in one of the two.
pub fn differences(before: &BTreeMap<Name, String>, after: &BTreeMap<Name, String>) -> Vec<Name> {
    let gone = before.keys().filter(|name| !after.contains_key(name));
    let others = after.keys().filter(|name| before.get(name) != after.get(name));
    // In this order, a directory is emptied before it is removed, and made before it is filled.
    gone.rev().chain(others).cloned().collect()
}
