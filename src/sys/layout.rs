//! Where each kind of daemon keeps its socket, settings and state.

use std::{
    env, fs,
    os::unix::fs::MetadataExt,
    path::{self, Path, PathBuf},
};

use nix::unistd::geteuid;

const SOCKET: &str = "pinfold.sock";

#[derive(Clone, Debug)]
pub struct Layout {
    pub socket: PathBuf,
    /// Holds `config.toml` and `policies/`.
    pub config_dir: PathBuf,
    pub state_dir: PathBuf,
}

#[derive(Debug, thiserror::Error)]
#[error("cannot tell where pinfold's files belong, since this user has no home directory; set PINFOLD_HOME")]
pub struct NoHome;

impl Layout {
    pub fn system() -> Self {
        Self {
            socket: Path::new(super::host::RUNTIME_DIR).join(SOCKET),
            config_dir: "/etc/pinfold".into(),
            state_dir: "/var/lib/pinfold".into(),
        }
    }

    /// The layout under `PINFOLD_HOME`, if that is set.
    pub fn private() -> Option<Self> {
        let home = path::absolute(env::var_os("PINFOLD_HOME")?).ok()?;
        Some(Self { socket: home.join(SOCKET), state_dir: home.join("state"), config_dir: home })
    }

    pub fn per_user() -> Result<Self, NoHome> {
        let home = directory_in("HOME").or_else(|| super::user::current().ok()?.home);
        let under = |variable, usual| {
            directory_in(variable).or(home.as_ref().map(|home| home.join(usual))).ok_or(NoHome)
        };
        let state_dir = under("XDG_STATE_HOME", ".local/state")?.join("pinfold");
        // `su` leaves the variable pointing at another user's directory, and cron does not set it.
        let runtime = [directory_in("XDG_RUNTIME_DIR"), Some(format!("/run/user/{}", geteuid()).into())];
        let owned = |directory: &PathBuf| {
            fs::metadata(directory).is_ok_and(|found| found.uid() == geteuid().as_raw())
        };
        let runtime = runtime
            .into_iter()
            .flatten()
            .find(owned)
            .map_or(state_dir.clone(), |runtime| runtime.join("pinfold"));
        Ok(Self {
            socket: runtime.join(SOCKET),
            config_dir: under("XDG_CONFIG_HOME", ".config")?.join("pinfold"),
            state_dir,
        })
    }

    /// Where the command line keeps what it installs for the user.
    pub fn data_dir() -> Result<PathBuf, NoHome> {
        if let Some(private) = Self::private() {
            return Ok(private.config_dir);
        }
        let home = directory_in("HOME").or_else(|| super::user::current().ok()?.home);
        let data = directory_in("XDG_DATA_HOME").or(home.map(|home| home.join(".local/share")));
        Ok(data.ok_or(NoHome)?.join("pinfold"))
    }

    /// The variables that decide a layout, as a daemon that starts in `/` must be given them.
    pub fn variables() -> Vec<(&'static str, PathBuf)> {
        let names = ["HOME", "XDG_RUNTIME_DIR", "XDG_CONFIG_HOME", "XDG_STATE_HOME"];
        let set = names.into_iter().filter_map(|name| Some((name, directory_in(name)?)));
        set.chain(Self::private().map(|private| ("PINFOLD_HOME", private.config_dir))).collect()
    }

    pub fn config_file(&self) -> PathBuf {
        self.config_dir.join("config.toml")
    }
}

/// The XDG specification says to ignore a relative path.
fn directory_in(variable: &str) -> Option<PathBuf> {
    env::var_os(variable).map(PathBuf::from).filter(|path| path.is_absolute())
}
