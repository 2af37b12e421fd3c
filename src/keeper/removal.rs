//! Removes a tenant's files, as their user.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use crate::sys::disk;

pub fn remove(homes: &Path, workspaces: Option<&Path>) -> Result<(), String> {
    for directory in workspaces.into_iter().chain([homes]) {
        remove_own_entries(directory).map_err(|error| format!("cannot empty {directory:?}: {error}"))?;
    }
    if let Some(workspaces) = workspaces {
        // It stays while it has another user's.
        let _ = fs::remove_dir(workspaces);
    }
    Ok(())
}

/// An agent may have put a link in the place of `directory`.
fn remove_own_entries(directory: &Path) -> io::Result<()> {
    match fs::symlink_metadata(directory) {
        Ok(found) if found.is_dir() => {}
        Err(error) if error.kind() != io::ErrorKind::NotFound => return Err(error),
        _ => return Ok(()),
    }
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        let found = entry.metadata()?;
        if !found.is_dir() {
            disk::remove_file(&entry.path())?;
        } else if found.uid() == nix::unistd::geteuid().as_raw() {
            disk::remove_tree(&entry.path())?;
        }
    }
    Ok(())
}
