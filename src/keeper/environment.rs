//! What pinfold itself gives a run: a private home, a temporary directory, git's settings, and the variables
//! that name them.

use std::{
    fs, io,
    os::unix::fs::{DirBuilderExt, MetadataExt},
    path::Path,
};

use super::{
    clients::{self, ProxyEndpoint},
    home, macos,
};
use crate::{
    ipc::launch::{Launch, temp_dir},
    model::{Account, Env, RunId},
    sandbox::{Provided, ResolveError, Resolved, backend::landlock},
    sys::{disk, host},
    workspace::{Workspace, git_config::user::read_only_lfs},
};

/// In the run's `TMPDIR`, for a repository that the run cannot write.
const LFS_CONFIG: &str = "pinfold-lfs.gitconfig";
const LFS_STORAGE: &str = "pinfold-lfs";
/// In the run's `TMPDIR`, in place of the private home's `.gitconfig`.
const GLOBAL_CONFIG: &str = "pinfold-global.gitconfig";
/// In the run's `TMPDIR`, in place of the user's.
pub const MISE_CONFIG: &str = "pinfold-mise.toml";

/// Dropping this removes the temporary directory, if one was made on the host.
pub struct RunDirs {
    pub workspace: Workspace,
    pub provided: Provided,
}

impl RunDirs {
    pub fn make(launch: &Launch) -> Result<Self, ResolveError> {
        let workspace = Workspace::open(&launch.spec, &launch.own)?;
        let (home, run_home) = home::make(launch, &workspace.path)?;
        let temp_dir =
            if launch.backend.features().uses_mounts { None } else { Some(temp_dir(&launch.spec.id)) };
        if let Some(path) = &temp_dir {
            fs::DirBuilder::new().mode(0o700).create(path)?;
        }
        Ok(Self { workspace, provided: Provided { home, run_home, temp_dir } })
    }
}

impl Drop for RunDirs {
    fn drop(&mut self) {
        // What this cannot remove is left to the host's own cleaning of /tmp.
        if let Some(temp_dir) = &self.provided.temp_dir {
            let _ = landlock::clear(temp_dir);
            let _ = disk::remove_tree(temp_dir);
        }
        if let Some(lent) = &self.workspace.lent {
            let _ = fs::remove_dir(lent);
        }
    }
}

/// Removes the temporary directory of a run whose keeper was killed. Anyone may have put something else in its place.
pub fn clear_temp_dir(id: &RunId) -> io::Result<()> {
    let path = temp_dir(id);
    let found = fs::symlink_metadata(&path)?;
    if !found.is_dir() || found.uid() != nix::unistd::geteuid().as_raw() {
        return Err(io::Error::other("it is not a directory of the run's user"));
    }
    landlock::clear(&path).and(disk::remove_tree(&path))
}

/// The agent's whole environment, and a warning for each requested variable that pinfold had to replace.
/// With the sandbox off there is no `endpoint`.
pub fn complete(
    launch: &Launch,
    dirs: &RunDirs,
    resolved: &Resolved,
    temp_dir: Option<&Path>,
    endpoint: Option<&ProxyEndpoint>,
) -> (Env, Vec<String>) {
    let Launch { spec, values, .. } = launch;
    let provided = &dirs.provided;
    let temp_dir = temp_dir.or(provided.temp_dir.as_deref()).unwrap_or("/tmp".as_ref());
    let mut own =
        endpoint.map(|endpoint| clients::needed(endpoint, &spec.rules.network, temp_dir)).unwrap_or_default();
    own.set("HOME", provided.home_inside().to_string_lossy());
    own.set("TMPDIR", temp_dir.to_string_lossy());
    own.set("PINFOLD_RUN_ID", spec.id.as_str());
    if let Some(trace) = &spec.trace {
        own.set("TRACEPARENT", trace.continued_by(&spec.id));
        if let Some(state) = &trace.state {
            own.set("TRACESTATE", state);
        }
    }
    let replaced = own.0.keys().filter(|name| values.env.0.contains_key(*name));
    let warnings = replaced
        .map(|name| format!("{name} is set by pinfold, so the requested value was not used"))
        .collect();
    let mut env = resolved.env.clone();
    name_user(&mut env, &spec.user);
    if resolved.mise_config.is_some() {
        env.set("MISE_GLOBAL_CONFIG_FILE", temp_dir.join(MISE_CONFIG).to_string_lossy());
        // `mise install` and `mise use` rebuild the shims, even if every version is there.
        env.set("MISE_SHIMS_DIR", provided.home.join(".local/share/mise/shims").to_string_lossy());
    }
    if let Some(path) = &resolved.git.system_config {
        env.set("GIT_CONFIG_SYSTEM", path.to_string_lossy());
    }
    if resolved.git.is_home_unfit {
        env.set("GIT_CONFIG_GLOBAL", temp_dir.join(GLOBAL_CONFIG).to_string_lossy());
    }
    env.0.extend(values.env.0.clone().into_iter().chain(own.0));
    // A copy, from which an adapter can put back what its CLI overrides.
    if spec.assignment.is_some()
        && let Some(path) = env.get("GIT_CONFIG_SYSTEM").map(String::from)
    {
        env.set("PINFOLD_GIT_CONFIG_SYSTEM", path);
    }
    if let Some((conditions, _)) = lfs_settings(resolved, temp_dir) {
        for condition in conditions {
            let path = temp_dir.join(LFS_CONFIG).to_string_lossy().into();
            clients::add_git_setting(&mut env, &format!("includeIf.{condition}.path"), path);
        }
    }
    if let Some(endpoint) = endpoint {
        clients::amend(&mut env, endpoint, &spec.rules.network, temp_dir, resolved.helper.as_deref());
        name_directories(&mut env, temp_dir);
        if host::HAS_SEATBELT {
            macos::amend(&mut env, temp_dir);
        }
    }
    (env, warnings)
}

/// As a login would. A user who has no entry has a number for a name.
fn name_user(env: &mut Env, user: &Account) {
    if user.home.is_some() {
        env.set("USER", &user.name);
        env.set("LOGNAME", &user.name);
    }
}

fn lfs_settings(resolved: &Resolved, temp_dir: &Path) -> Option<([String; 2], String)> {
    let git = &resolved.git;
    Some(read_only_lfs(git.read_only.as_ref()?, git.lfs_process.as_deref(), &temp_dir.join(LFS_STORAGE)))
}

/// What the variables of [`complete`] name in `temp_dir`, each with its text.
pub fn files(resolved: &Resolved, endpoint: ProxyEndpoint, temp_dir: &Path) -> Vec<(String, String)> {
    let mut files = clients::files(endpoint, temp_dir);
    if resolved.git.is_home_unfit {
        files.push((GLOBAL_CONFIG.into(), String::new()));
    }
    files.extend(lfs_settings(resolved, temp_dir).map(|(_, config)| (LFS_CONFIG.into(), config)));
    files
}

/// For the tools that take no notice of `TMPDIR`, and would try what is out of their reach.
fn name_directories(env: &mut Env, temp_dir: &Path) {
    let text = |path: &Path| path.to_string_lossy().into_owned();
    if temp_dir != Path::new("/tmp") {
        // tmux's usual directory has the user's own server.
        env.0.entry("TMUX_TMPDIR".into()).or_insert(text(temp_dir));
        // Where zsh puts here-documents.
        env.0.entry("TMPPREFIX".into()).or_insert(text(&temp_dir.join("zsh")));
    }
}
