//! Runs the caller's own tools in such a way that nothing of the project's is executed.

use std::{
    env,
    ffi::OsString,
    path::{Path, PathBuf},
    process::Stdio,
    time::Duration,
};

use tokio::{io::AsyncReadExt, process::Command, time::timeout};

const TIME: Duration = Duration::from_secs(10);
const MAX_OUTPUT: u64 = 1 << 20;
/// What the tools' scripts start by name.
const INTERPRETERS: [&str; 5] = ["node", "python3", "python", "sh", "bash"];
/// So that no tool fetches or starts another version of itself.
const SETTINGS: [(&str, &str); 4] = [
    ("YARN_IGNORE_PATH", "1"),
    ("COREPACK_ENABLE_NETWORK", "0"),
    ("GOTOOLCHAIN", "local"),
    ("NPM_CONFIG_UPDATE_NOTIFIER", "false"),
];

pub struct Tools {
    /// The top of the project's repository, or else the project.
    top: PathBuf,
    path: Vec<PathBuf>,
}

impl Tools {
    pub fn outside(project: &Path) -> Self {
        // The outermost, since an agent can make a `.git` of its own. One that keeps a home's dotfiles is no project.
        let home = env::home_dir().and_then(|home| home.canonicalize().ok()).unwrap_or_default();
        let is_top = |directory: &&Path| !home.starts_with(directory) && directory.join(".git").exists();
        let top = project.ancestors().filter(is_top).last().unwrap_or(project);
        let mut tools = Self { top: top.into(), path: Vec::new() };
        let is_usable = |directory: &PathBuf| {
            directory.is_absolute() && !INTERPRETERS.iter().any(|name| tools.is_inside(&directory.join(name)))
        };
        tools.path = env::split_paths(&env::var_os("PATH").unwrap_or_default()).filter(is_usable).collect();
        tools
    }

    /// Whether `path` ends in the project, or passes through it.
    fn is_inside(&self, path: &Path) -> bool {
        path.ancestors().filter_map(|part| part.canonicalize().ok()).any(|real| real.starts_with(&self.top))
    }

    /// A variable such as `NODE_OPTIONS` or `PYTHONPATH` may load code from there.
    fn leads_inside(&self, value: &OsString) -> bool {
        let value = value.to_string_lossy();
        let mut paths = value.split([':', ' ', '=', '"', '\'']).filter(|word| word.starts_with('/'));
        value.contains(&*self.top.to_string_lossy()) || paths.any(|path| self.is_inside(path.as_ref()))
    }

    pub fn find(&self, name: &str) -> Option<PathBuf> {
        let mut programs = self.path.iter().map(|directory| directory.join(name));
        programs.find(|program| program.is_file() && !self.is_inside(program))
    }

    /// What the tool prints, if it is there and succeeds in time.
    pub async fn ask(&self, name: &str, arguments: &[&str]) -> Option<String> {
        let mut command = Command::new(self.find(name)?);
        command.args(arguments).current_dir("/").env_clear();
        command.envs(env::vars_os().filter(|(_, value)| !self.leads_inside(value)));
        command.envs(SETTINGS).env("PATH", env::join_paths(&self.path).ok()?);
        command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).kill_on_drop(true);
        let mut child = command.spawn().ok()?;
        let answer = async {
            let mut output = Vec::new();
            child.stdout.take()?.take(MAX_OUTPUT).read_to_end(&mut output).await.ok()?;
            child.wait().await.ok()?.success().then(|| String::from_utf8_lossy(&output).into_owned())
        };
        timeout(TIME, answer).await.ok()?
    }
}
