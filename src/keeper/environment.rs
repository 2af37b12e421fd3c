//! What pinfold itself gives a run: a private home, a temporary directory, and the variables that name them.

use std::{
    fs, io,
    os::unix::{ffi::OsStrExt, fs::DirBuilderExt},
    path::{Path, PathBuf},
};

use sha2::{Digest, Sha256};

use crate::{model::Env, policy::network, sys::disk, wire::launch::Launch};

/// Makes the run's `HOME` if it is new. Runs in one workspace share one, unless they name another.
pub fn private_home(launch: &Launch, workspace: &Path) -> io::Result<PathBuf> {
    let name = match &launch.spec.home {
        Some(key) => format!("named-{key}"),
        None => Sha256::digest(workspace.as_os_str().as_bytes())[..12]
            .iter()
            .map(|byte| format!("{byte:02x}"))
            .collect(),
    };
    let home = launch.homes.join(name);
    let made = disk::make_dirs(&home, 0o700);
    made.map_err(|error| {
        io::Error::new(error.kind(), format!("cannot make the private home {home:?}: {error}"))
    })?;
    Ok(home)
}

/// A `TMPDIR` on the host, for a backend that has none of its own. Dropping it removes it.
pub struct HostTempDir(pub PathBuf);

impl HostTempDir {
    /// In /tmp, because sockets get made in it and their paths must be short.
    pub fn create(launch: &Launch) -> io::Result<Self> {
        let path = PathBuf::from(format!("/tmp/pinfold-{}", launch.spec.id));
        fs::DirBuilder::new().mode(0o700).create(&path).map(|()| Self(path))
    }
}

impl Drop for HostTempDir {
    fn drop(&mut self) {
        // This never follows a link. What it cannot remove is left to the host's own cleaning of /tmp.
        let _ = fs::remove_dir_all(&self.0);
    }
}

/// The agent's whole environment, and a warning for each requested variable that pinfold had to replace.
pub fn complete(
    launch: &Launch,
    home: &Path,
    temp_dir: &Path,
    proxy_port: Option<u16>,
) -> (Env, Vec<String>) {
    let Launch { spec, values, .. } = launch;
    let mut own = Env::default();
    own.set("HOME", home.to_string_lossy());
    own.set("TMPDIR", temp_dir.to_string_lossy());
    own.set("PINFOLD_RUN_ID", spec.id.as_str());
    if let Some(port) = proxy_port {
        let (url, direct) =
            (format!("http://127.0.0.1:{port}"), network::unproxied(&spec.rules.network).join(","));
        // Programs disagree on the letter case.
        for (name, value) in
            [("HTTP_PROXY", &url), ("HTTPS_PROXY", &url), ("ALL_PROXY", &url), ("NO_PROXY", &direct)]
        {
            own.set(name, value);
            own.set(&name.to_lowercase(), value);
        }
    }
    let replaced = own.0.keys().filter(|name| values.env.0.contains_key(*name));
    let warnings = replaced
        .map(|name| format!("{name} is set by pinfold, so the requested value was not used"))
        .collect();
    let mut env = values.env.clone();
    env.0.extend(own.0);
    (env, warnings)
}
