//! Finds the host's secrets among its settings. The host already says which they are: whatever in /etc is not
//! readable by everyone.

use std::{
    collections::VecDeque,
    fs, io,
    os::unix::fs::MetadataExt,
    path::{Path, PathBuf},
};

use nix::unistd::{AccessFlags, access, geteuid};
use parking_lot::Mutex;

use super::rules::GrantTable;
use crate::{
    model::{Access, Grant},
    sys::{host::SETTINGS, watch::Watch},
    workspace::shortfall::is_absent,
};

/// Bounds the search. A directory that lies beyond it is hidden whole.
const MAX_ENTRIES: usize = 20_000;

/// The daemon's list of them. A search takes as long as bwrap does, so one is made only after a change.
pub struct HostSecrets {
    top: PathBuf,
    known: Mutex<Option<(Watch, Vec<PathBuf>)>>,
}

impl Default for HostSecrets {
    fn default() -> Self {
        Self { top: SETTINGS.into(), known: Mutex::new(None) }
    }
}

impl HostSecrets {
    pub fn list(&self) -> Vec<PathBuf> {
        let mut known = self.known.lock();
        let watch = match known.take() {
            Some((watch, secrets)) if !watch.has_changed() => {
                return known.insert((watch, secrets)).1.clone();
            }
            Some((watch, _)) => Some(watch),
            None => Watch::new().ok(),
        };
        let mut all_watched = true;
        let (secrets, is_whole) = search(&self.top, |directory| {
            all_watched &= watch.as_ref().is_some_and(|watch| watch.add(directory).is_ok())
        });
        if all_watched
            && is_whole
            && let Some(watch) = watch
        {
            *known = Some((watch, secrets.clone()));
        }
        secrets
    }
}

/// What cannot be looked at counts as a secret. Also returns whether there was no such thing.
fn search(top: &Path, mut before_reading: impl FnMut(&Path)) -> (Vec<PathBuf>, bool) {
    let (mut secrets, mut seen, mut is_whole) = (Vec::new(), 0, true);
    let mut ahead = VecDeque::from([top.to_owned()]);
    while let Some(directory) = ahead.pop_front() {
        before_reading(&directory);
        if seen >= MAX_ENTRIES {
            secrets.push(directory);
            continue;
        }
        let entries = match list(&directory) {
            Ok(entries) => entries,
            Err(error) => {
                is_whole = false;
                if !is_absent(&error) {
                    secrets.push(directory);
                }
                continue;
            }
        };
        seen += entries.len();
        for (path, found) in entries {
            if found.is_dir() && found.mode() & 0o005 == 0o005 {
                ahead.push_back(path);
            // Each mask is a mount, and an empty file, such as a lock, is not worth one.
            } else if found.is_dir() || (found.mode() & 0o004 == 0 && !(found.is_file() && found.len() == 0))
            {
                secrets.push(path);
            }
        }
    }
    (secrets, is_whole)
}

/// Every entry of `directory` but its links.
fn list(directory: &Path) -> io::Result<Vec<(PathBuf, fs::Metadata)>> {
    let mut entries = Vec::new();
    for entry in fs::read_dir(directory)? {
        let entry = entry?;
        match entry.metadata() {
            Ok(found) if found.is_symlink() => {}
            Ok(found) => entries.push((entry.path(), found)),
            Err(error) if is_absent(&error) => {}
            Err(error) => return Err(error),
        }
    }
    Ok(entries)
}

/// Those of `secrets` that this process's user could get at, as root or through a group, and that no rule is
/// meant to open. Whoever grants something within the settings means all of it; granting them whole does not.
pub(super) fn to_hide<'a>(secrets: &'a [PathBuf], rules: &GrantTable) -> Vec<&'a PathBuf> {
    let within = |rule: &&Grant| rule.path.parent().is_some_and(|parent| parent.starts_with(SETTINGS));
    let granted: Vec<_> = rules.all().filter(|rule| rule.access != Access::Deny).filter(within).collect();
    let reachable = |secret: &&PathBuf| {
        let owned = || fs::metadata(secret).is_ok_and(|found| found.uid() == geteuid().as_raw());
        owned() || [AccessFlags::R_OK, AccessFlags::X_OK].into_iter().any(|how| access(*secret, how).is_ok())
    };
    secrets
        .iter()
        .filter(|secret| !granted.iter().any(|rule| secret.starts_with(&rule.path)))
        .filter(reachable)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::os::unix::fs::PermissionsExt;

    use super::*;

    #[test]
    fn finds_what_others_cannot_read_as_soon_as_it_is_there() {
        let top = tempfile::tempdir().unwrap();
        let secrets = HostSecrets { top: top.path().into(), ..HostSecrets::default() };
        let steps = [
            ("ssl/", 0o755, ""),
            ("ssl/key", 0o644, ""),
            ("ssl/key", 0o640, "ssl/key"),
            ("vault/", 0o711, "vault ssl/key"),
            ("vault/a", 0o600, "vault ssl/key"),
        ];
        for (name, mode, expected) in steps {
            let path = top.path().join(name);
            if name.ends_with('/') { fs::create_dir(&path) } else { fs::write(&path, "x") }.unwrap();
            fs::set_permissions(path, PermissionsExt::from_mode(mode)).unwrap();
            let expected: Vec<_> = expected.split_whitespace().map(|name| top.path().join(name)).collect();
            assert_eq!([secrets.list(), secrets.list()], [expected.clone(), expected]);
        }
    }
}
