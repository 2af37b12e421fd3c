//! A directory of JSON files, each of which is replaced whole or not at all.

use std::{
    fs::{self, File},
    io::{self, Write},
    os::unix::fs::OpenOptionsExt,
    path::PathBuf,
};

use serde::{Serialize, de::DeserializeOwned};

use super::StoreError;
use crate::sys::disk;

#[derive(Clone)]
pub struct Folder(PathBuf);

impl Folder {
    pub fn open(path: PathBuf) -> Result<Self, StoreError> {
        disk::make_dirs(&path, 0o700).map_err(StoreError::during("create", &path))?;
        // A daemon that was killed in `put` has left its draft.
        for entry in fs::read_dir(&path).map_err(StoreError::during("list", &path))?.flatten() {
            if entry.path().extension().is_some_and(|extension| extension == "new") {
                let _ = disk::remove_file(&entry.path());
            }
        }
        Ok(Self(path))
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.0.join(format!("{name}.json"))
    }

    pub fn names(&self) -> Result<Vec<String>, StoreError> {
        let entries = fs::read_dir(&self.0).and_then(Iterator::collect::<io::Result<Vec<_>>>);
        Ok(entries
            .map_err(StoreError::during("list", &self.0))?
            .iter()
            .filter_map(|entry| Some(entry.file_name().to_str()?.strip_suffix(".json")?.into()))
            .collect())
    }

    pub fn get<T: DeserializeOwned>(&self, name: &str) -> Result<Option<T>, StoreError> {
        let read = match fs::read(self.path(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
            read => read.and_then(|bytes| Ok(serde_json::from_slice(&bytes)?)),
        };
        read.map_err(StoreError::during("read", self.path(name)))
    }

    /// Returns once it is on disk for good.
    pub fn put(&self, name: &str, value: &impl Serialize) -> Result<(), StoreError> {
        let path = self.path(name);
        let draft = self.0.join(format!("{name}.new"));
        let write = || -> io::Result<()> {
            let mut file =
                File::options().write(true).create(true).truncate(true).mode(0o600).open(&draft)?;
            file.write_all(&serde_json::to_vec(value)?)?;
            file.sync_all()?;
            fs::rename(&draft, &path)?;
            File::open(&self.0)?.sync_all()
        };
        let written = write();
        if written.is_err() {
            let _ = disk::remove_file(&draft);
        }
        written.map_err(StoreError::during("write", &path))
    }

    pub fn remove(&self, name: &str) -> Result<(), StoreError> {
        disk::remove_file(&self.path(name)).map_err(StoreError::during("remove", self.path(name)))
    }
}
