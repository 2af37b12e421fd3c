//! Finds the host's secrets among its settings. The host already says which they are: whatever in /etc is not
//! readable by everyone.

use std::{
    fs,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access, geteuid};

use crate::model::{Access, Grant};

const SETTINGS: &str = "/etc";

/// Bounds the search. A directory that lies beyond it is hidden whole.
const MAX_ENTRIES: usize = 20_000;

/// The secrets that this process's user could read, as root or through a group.
pub struct HostSecrets(Vec<PathBuf>);

impl HostSecrets {
    pub fn find() -> Self {
        Self(readable_under(SETTINGS.as_ref()))
    }

    /// Whoever grants something within the settings means all of it. Granting them whole does not.
    pub(super) fn not_named_by(mut self, rules: &[Grant]) -> Vec<PathBuf> {
        let within = |rule: &&Grant| rule.path.parent().is_some_and(|parent| parent.starts_with(SETTINGS));
        let granted: Vec<_> =
            rules.iter().filter(|rule| rule.access != Access::Deny).filter(within).collect();
        self.0.retain(|secret| !granted.iter().any(|rule| secret.starts_with(&rule.path)));
        self.0
    }
}

fn readable_under(top: &Path) -> Vec<PathBuf> {
    let (mut secrets, mut seen, user) = (Vec::new(), 0, geteuid().as_raw());
    let mut ahead = std::collections::VecDeque::from([top.to_owned()]);
    while let Some(directory) = ahead.pop_front() {
        if seen > MAX_ENTRIES {
            secrets.push(directory);
            continue;
        }
        for entry in fs::read_dir(directory).into_iter().flatten().flatten() {
            seen += 1;
            if entry.file_type().is_ok_and(|kind| kind.is_symlink()) {
                continue;
            }
            let Ok(found) = entry.metadata() else { continue };
            let (public, entering) =
                if found.is_dir() { (0o005, AccessFlags::X_OK) } else { (0o004, AccessFlags::R_OK) };
            if found.mode() & public != public {
                secrets.extend(
                    Some(entry.path()).filter(|path| found.uid() == user || access(path, entering).is_ok()),
                );
            } else if found.is_dir() {
                ahead.push_back(entry.path());
            }
        }
    }
    secrets
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn finds_what_others_cannot_read() {
        let top = tempfile::tempdir().unwrap();
        for (name, mode) in
            [("ssl/", 0o755), ("ssl/cert", 0o644), ("ssl/key", 0o640), ("vault/", 0o711), ("vault/a", 0o600)]
        {
            let path = top.path().join(name);
            if name.ends_with('/') { fs::create_dir(&path) } else { fs::write(&path, "") }.unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
        }
        assert_eq!(readable_under(top.path()), ["vault", "ssl/key"].map(|name| top.path().join(name)));
    }
}
