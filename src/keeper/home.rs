//! A run's private home: which one it is, and what an adapter's must hold before the CLI starts.

use std::{
    fs::File,
    io::{self, Write},
    os::{fd::OwnedFd, unix::ffi::OsStrExt},
    path::{Path, PathBuf},
};

use nix::{
    fcntl::{OFlag, openat},
    sys::stat::{Mode, mkdirat},
};

use crate::{
    adapter,
    ipc::launch::Launch,
    model::{Purpose, hex_digest},
    sandbox::ResolveError,
    sys::disk,
};

/// The runs of one adapter share one, as do the plain commands in one workspace, unless they name another.
pub fn make(launch: &Launch, workspace: &Path) -> io::Result<PathBuf> {
    let workspace = launch.spec.former_cwd.as_deref().unwrap_or(workspace);
    let name = match (&launch.spec.home, &launch.spec.assignment) {
        (Some(key), _) => format!("named-{key}"),
        (None, Some(assignment)) => adapter::home_name(&assignment.adapter),
        (None, None) => hex_digest(&[workspace.as_os_str().as_bytes()])[..24].into(),
    };
    let home = launch.homes.join(name);
    let failed = |error: io::Error| {
        io::Error::new(error.kind(), format!("cannot make the private home {home:?}: {error}"))
    };
    disk::make_dirs(&home, 0o700).map_err(failed)?;
    if let Some(assignment) = &launch.spec.assignment {
        // So that no other run sees a file half made, and takes the rest for tampering.
        let turn = File::open(&launch.homes).map_err(failed)?;
        turn.lock().map_err(failed)?;
        // A mount can only protect what exists. One that cannot be made is left to be watched.
        for (path, text) in &assignment.settings {
            let _ = seed(&home, path, text);
        }
    }
    Ok(home)
}

/// Makes `path` unless it is there. An earlier run may have left links, and none is followed.
fn seed(home: &Path, path: &str, text: &str) -> io::Result<()> {
    let (directories, file) = path.rsplit_once('/').unwrap_or(("", path));
    let flags = OFlag::O_NOFOLLOW | OFlag::O_CLOEXEC;
    let mut here = OwnedFd::from(File::open(home)?);
    for name in directories.split('/').filter(|name| !name.is_empty()) {
        let _ = mkdirat(&here, name, Mode::S_IRWXU);
        here = openat(&here, name, flags | OFlag::O_DIRECTORY, Mode::empty())?;
    }
    if !file.is_empty() {
        let new = flags | OFlag::O_WRONLY | OFlag::O_CREAT | OFlag::O_EXCL;
        File::from(openat(&here, file, new, Mode::S_IRUSR | Mode::S_IWUSR)?).write_all(text.as_bytes())?;
    }
    Ok(())
}

/// Without a credential, an unattended CLI retries for minutes or waits for someone to sign in.
pub fn check_credential(launch: &Launch, home: &Path) -> Result<(), ResolveError> {
    let Some(assignment) = launch.spec.assignment.as_ref().filter(|it| it.purpose == Purpose::Work) else {
        return Ok(());
    };
    let is_held = |key: &String| {
        launch
            .spec
            .rules
            .network
            .credentials
            .iter()
            .any(|it| it.env == *key && launch.values.credentials.get(&it.name).is_some())
    };
    let has_key =
        |key: &String| is_held(key) || launch.values.env.get(key).is_some_and(|value| !value.is_empty());
    let has_one = assignment.keys.iter().any(has_key)
        || assignment.logins.iter().any(|file| home.join(file).symlink_metadata().is_ok());
    if has_one {
        return Ok(());
    }
    match assignment.keys.first() {
        Some(key) => {
            let home = launch.spec.home.as_ref().map(|name| format!(" --home {name}")).unwrap_or_default();
            Err(ResolveError::NoCredential { adapter: assignment.adapter.clone(), key: key.clone(), home })
        }
        None => Ok(()),
    }
}
