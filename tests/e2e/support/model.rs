//! The scripted model, and the real CLIs that can be pointed at it.

use std::{
    env,
    path::{Path, PathBuf},
    process::Stdio,
};

use serde_json::Value;

use super::{Exec, PYTHON, Running, Site, npm, skip};

/// `mock_model.py` on loopback, until this is dropped.
pub struct Model {
    pub port: u16,
    scheme: &'static str,
    server: Running,
}

impl Model {
    /// `script` is the arguments of `mock_model.py`.
    pub fn new(site: &Site, script: &[&str]) -> Self {
        let mut python = site.command(PYTHON);
        let server =
            python.args(["-c", include_str!("mock_model.py")]).args(script).stdin(Stdio::piped()).begin();
        server.until_out("\n");
        let scheme = if script.contains(&"--tls") { "https" } else { "http" };
        Self { port: server.out().trim().parse().unwrap(), scheme, server }
    }

    /// For a run whose policy pins `ok.test` to loopback.
    pub fn url(&self) -> String {
        format!("{}://ok.test:{}", self.scheme, self.port)
    }

    /// The `path`, `headers` and `body` of each request so far.
    pub fn requests(&self) -> Vec<Value> {
        self.server.out().lines().skip(1).map_while(|line| line.parse().ok()).collect()
    }
}

/// The `node_modules` of an adapter's CLI: installed once for a build directory, or wherever `PINFOLD_TEST_AGENTS`
/// says. `None` after skipping the test.
pub fn installed(adapter: &str) -> Option<PathBuf> {
    modules(adapter, |agents| npm::install(agents, adapter))
}

/// The same for any package of npm's, as `NAME@VERSION`.
pub fn installed_package(package: &str) -> Option<PathBuf> {
    modules(package, |agents| npm::install_package(agents, package))
}

/// The directory that an SDK is installed in.
pub fn installed_sdk(package: &str) -> Option<PathBuf> {
    Some(modules(package, |agents| npm::install_sdk(agents, package))?.parent()?.into())
}

fn modules(name: &str, install: impl FnOnce(&Path) -> std::io::Result<PathBuf>) -> Option<PathBuf> {
    let agents = env::var_os("PINFOLD_TEST_AGENTS")
        .map_or(Path::new(env!("CARGO_TARGET_TMPDIR")).join("agents"), PathBuf::from);
    let prefix = install(&agents).and_then(|prefix| prefix.canonicalize());
    let prefix = prefix.inspect_err(|error| skip(&format!("npm could not install {name}: {error}")));
    Some(prefix.ok()?.join("node_modules"))
}
