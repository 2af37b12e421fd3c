//! The hosts that each caller has allowed for good in a workspace. They are in pinfold's state, where no run can write.

use std::path::{Path, PathBuf};

use parking_lot::Mutex;

use super::{Folder, StoreError};
use crate::model::{SavedHosts, hex_digest};

pub struct SavedHostStore {
    folder: Folder,
    /// Held from reading a list to writing it back.
    changing: Mutex<()>,
}

fn name_of(owner: u32, workspace: &Path) -> String {
    let workspace: PathBuf = workspace.components().collect();
    format!("{owner}-{}", &hex_digest(&[workspace.as_os_str().as_encoded_bytes()])[..32])
}

impl SavedHostStore {
    pub fn open(path: PathBuf) -> Result<Self, StoreError> {
        Ok(Self { folder: Folder::open(path)?, changing: Mutex::default() })
    }

    pub fn get(&self, owner: u32, workspace: &Path) -> Result<SavedHosts, StoreError> {
        let saved = self.folder.get(&name_of(owner, workspace))?;
        Ok(saved.unwrap_or(SavedHosts { workspace: workspace.into(), hosts: Vec::new() }))
    }

    pub fn remove_all(&self, owner: u32) -> Result<(), StoreError> {
        let _changing = self.changing.lock();
        for name in self.folder.names()? {
            if name.starts_with(&format!("{owner}-")) {
                self.folder.remove(&name)?;
            }
        }
        Ok(())
    }

    pub fn change(
        &self,
        owner: u32,
        workspace: &Path,
        change: impl FnOnce(&mut SavedHosts),
    ) -> Result<SavedHosts, StoreError> {
        let _changing = self.changing.lock();
        let before = self.get(owner, workspace)?;
        let mut saved = before.clone();
        change(&mut saved);
        if saved.hosts.is_empty() {
            self.folder.remove(&name_of(owner, workspace))?;
        } else if saved != before {
            self.folder.put(&name_of(owner, workspace), &saved)?;
        }
        Ok(saved)
    }
}
