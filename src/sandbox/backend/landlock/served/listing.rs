//! Stand-ins for directories that a run may not list. A stand-in has empty entries under some of the real names.
//! It has no rule, so the run can open nothing in it.

use std::{
    collections::HashSet,
    ffi::OsStr,
    fs::{self, File},
    io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
    sync::Arc,
};

use super::spare::{SpareDir, open_directory};
use crate::{model::hex_digest, sys::fd::path_of};

pub struct Listings(Arc<SpareDir>);

impl Listings {
    pub fn new(directory: Arc<SpareDir>) -> Self {
        Self(directory)
    }

    pub fn open(&mut self, real: &Path, names: &[&OsStr]) -> io::Result<File> {
        let real: PathBuf = real.components().collect();
        let path = self.0.entry(&hex_digest(&[real.as_os_str().as_bytes()]));
        let stand_in =
            open_directory(&path).or_else(|_| fs::create_dir(&path).and_then(|()| open_directory(&path)))?;
        let path = path_of(&stand_in);
        let mut missing: HashSet<_> = names.iter().copied().collect();
        for entry in fs::read_dir(&path)? {
            let entry = entry?;
            let (name, is_dir) = (entry.file_name(), entry.file_type()?.is_dir());
            if is_dir == real.join(&name).is_dir() && missing.remove(&*name) {
                continue;
            }
            if is_dir { fs::remove_dir(entry.path())? } else { fs::remove_file(entry.path())? }
        }
        for name in missing {
            if real.join(name).is_dir() {
                fs::create_dir(path.join(name))?;
            } else {
                File::create_new(path.join(name))?;
            }
        }
        Ok(stand_in)
    }
}
