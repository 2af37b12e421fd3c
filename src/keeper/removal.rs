//! Removes a tenant's files, as their user.

use std::{fs, io, os::unix::fs::MetadataExt, path::Path};

use crate::{sys::disk, workspace::walk::walk};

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

/// The tenant's other runs may be live, and could put a link anywhere below `root`. This follows none.
pub fn remove_workspace(root: &Path, workspace: &Path) -> io::Result<()> {
    let inside = workspace.strip_prefix(root).map_err(io::Error::other)?;
    let (Some(parent), Some(name)) = (inside.parent(), inside.file_name()) else {
        return Err(io::ErrorKind::InvalidInput.into());
    };
    let above = walk(&root.canonicalize()?.join(parent));
    if !above.links.is_empty() {
        return Err(io::Error::other("a symbolic link has taken the place of the directory that it was in"));
    }
    nix::unistd::fchdir(above.found?.handle)?;
    match disk::remove_tree(name.as_ref()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed,
    }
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
