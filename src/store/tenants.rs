//! The number that stands for each tenant wherever a caller's uid is stored. Whatever is kept apart by caller, from the
//! index to the queue, is so kept apart by tenant.

use std::{
    collections::{BTreeMap, HashSet},
    path::PathBuf,
};

use parking_lot::Mutex;
use ring::digest::{SHA256, digest};

use super::{Folder, StoreError};
use crate::model::TENANT_IDS;

pub const MAX_TENANTS: usize = 100_000;

pub struct TenantIds {
    folder: Folder,
    by_name: Mutex<BTreeMap<String, u32>>,
}

impl TenantIds {
    pub fn open(path: PathBuf) -> Result<Self, StoreError> {
        let folder = Folder::open(path)?;
        let mut by_name = BTreeMap::new();
        for name in folder.names()? {
            by_name.extend(folder.get(&name)?.map(|id| (name, id)));
        }
        Ok(Self { folder, by_name: Mutex::new(by_name) })
    }

    pub fn get(&self, name: &str) -> Option<u32> {
        self.by_name.lock().get(name).copied()
    }

    pub fn names(&self) -> Vec<String> {
        self.by_name.lock().keys().cloned().collect()
    }

    /// `None` if there are too many tenants. The number comes from the name where it can, so that a tenant who is
    /// deleted and made again has the same spending for the day. Blocks.
    pub fn add(&self, name: &str) -> Result<Option<u32>, StoreError> {
        let mut by_name = self.by_name.lock();
        if by_name.contains_key(name) || by_name.len() >= MAX_TENANTS {
            return Ok(by_name.get(name).copied());
        }
        let taken: HashSet<_> = by_name.values().copied().collect();
        let hash = digest(&SHA256, name.as_bytes());
        let hash = hash.as_ref()[..4].iter().fold(0, |number, byte| number << 8 | u32::from(*byte));
        let first = TENANT_IDS.start + hash % (TENANT_IDS.end - TENANT_IDS.start);
        let Some(id) = (first..TENANT_IDS.end).chain(TENANT_IDS).find(|id| !taken.contains(id)) else {
            return Ok(None);
        };
        self.folder.put(name, &id)?;
        by_name.insert(name.into(), id);
        Ok(Some(id))
    }

    /// Nothing of the tenant's may be left, since another could get its number. Blocks.
    pub fn remove(&self, name: &str) -> Result<(), StoreError> {
        let mut by_name = self.by_name.lock();
        self.folder.remove(name)?;
        by_name.remove(name);
        Ok(())
    }
}
