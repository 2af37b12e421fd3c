//! The daemon's own `policies/` directory. It is read for each run, so an edit needs no reload.

use std::{fs, io, path::PathBuf};

use crate::{
    model::Policy,
    policy::{LayerError, Library, is_policy_name, parse},
    sys::disk,
};

pub struct PolicyDir(pub PathBuf);

impl Library for PolicyDir {
    fn load(&self, name: &str) -> Result<Option<Policy>, LayerError> {
        let path = self.0.join(format!("{name}.toml"));
        match disk::read_limited(&path, parse::MAX_FILE) {
            Ok(bytes) => Ok(Some(parse::toml(&path.to_string_lossy(), &bytes)?)),
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Err(cause) => Err(LayerError::Unreadable { path: path.to_string_lossy().into(), cause }),
        }
    }

    fn names(&self) -> Vec<String> {
        let files = fs::read_dir(&self.0).into_iter().flatten().flatten();
        let names =
            files.filter_map(|file| Some(file.file_name().to_str()?.strip_suffix(".toml")?.to_owned()));
        let mut names: Vec<_> = names.filter(|name| is_policy_name(name)).collect();
        names.sort();
        names
    }
}
