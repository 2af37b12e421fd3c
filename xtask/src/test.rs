//! `cargo xtask test` and `quick`.

use std::{
    env,
    os::unix::{fs::PermissionsExt, process::CommandExt},
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};
use serde_json::Value;
use tempfile::TempDir;

use crate::{
    agents,
    host::{self, cargo, run},
    types,
};

const PACKAGES: [(&str, &str); 27] = [
    ("bwrap", "bubblewrap"),
    ("curl", "curl"),
    ("/usr/bin/python3", "python3"),
    ("setpriv", "util-linux"),
    ("node", "nodejs"),
    ("npm", "npm"),
    ("pgrep", "procps"),
    ("socat", "socat"),
    ("wget", "wget"),
    ("git", "git"),
    ("git-lfs", "git-lfs"),
    ("gh", "gh"),
    ("gpg", "gnupg"),
    ("pre-commit", "pre-commit"),
    ("zsh", "zsh"),
    ("tmux", "tmux"),
    ("expect", "expect"),
    ("/usr/share/doc/python3-venv", "python3-venv"),
    ("openssl", "openssl"),
    ("ss", "iproute2"),
    ("ssh", "openssh-client"),
    ("/usr/sbin/sshd", "openssh-server"),
    ("/usr/share/doc/libnss-wrapper", "libnss-wrapper"),
    ("/usr/share/doc/libnss-extrausers", "libnss-extrausers"),
    ("javac", "default-jdk-headless"),
    ("/usr/bin/pip", "python3-pip"),
    ("/usr/bin/chromium", "chromium"),
];
pub const NOBODY: u32 = 65534;
/// The tests mostly wait, so more of them can run at once than there are cores.
const THREADS: &str = "--test-threads=4";

/// End-to-end tests that take a few seconds in all, and go through the launch, the sandbox and the API.
const QUICK: [&str; 4] = ["api::", "command_line::", "environment::", "files::"];

/// The end-to-end tests whose result may depend on the user, since root's sandbox is set up in another way.
const AS_ORDINARY_USER: &str = "confinement:: environment:: exec:: files:: grants:: held:: identity:: landlock:: names:: ports:: \
    search::indexer:: syscalls:: tenant_roots:: terminal:: transfers:: undo::";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the tests with one of these in their name, and no lints
    filters: Vec<String>,
}

pub fn main(Args { filters }: Args) -> Result<()> {
    host::install(&PACKAGES)?;
    if filters.is_empty() {
        run(cargo().args(["fmt", "--all", "--check"]))?;
        run(cargo().args([
            "clippy",
            "--workspace",
            "--all-targets",
            "--locked",
            "--",
            "--deny",
            "warnings",
        ]))?;
        types::check()?;
    }
    run(cargo().args(["test", "--workspace", "--locked", "--", THREADS]).args(&filters))?;
    if host::is_root() {
        eprintln!("xtask: end-to-end tests again, as an ordinary user");
        let filters = if filters.is_empty() {
            AS_ORDINARY_USER.split(' ').map(String::from).collect()
        } else {
            filters
        };
        let stage = stage()?;
        run(as_ordinary_user(stage.path())?
            .args([THREADS, "--skip", "as_root::", "--skip", "with_own_rust"])
            .args(filters))?;
    }
    Ok(())
}

pub fn quick() -> Result<()> {
    host::install(&[
        ("bwrap", "bubblewrap"),
        ("curl", "curl"),
        ("git", "git"),
        ("/usr/bin/python3", "python3"),
    ])?;
    let test = ["test", "--workspace", "--locked"];
    run(cargo().args(test).args(["--lib", "--test", "layering", "--test", "links"]))?;
    run(cargo().args(test).args(["--test", "e2e", "--", THREADS]).args(QUICK))
}

/// A directory that everyone can read.
pub fn stage() -> Result<TempDir> {
    Ok(tempfile::Builder::new().permissions(PermissionsExt::from_mode(0o755)).tempdir_in("/var/tmp")?)
}

/// For root: the end-to-end tests, from copies in `stage`, since that user may not be able to enter the checkout.
pub fn as_ordinary_user(stage: &Path) -> Result<Command> {
    let staged = |file: &Path| copy_into(stage, file);
    let mut tests = Command::new(staged(&end_to_end_tests()?)?);
    tests
        .env_clear()
        .envs(env::var_os("CI").map(|ci| ("CI", ci)))
        .env("PATH", env::var_os("PATH").unwrap_or_default());
    tests.env("PINFOLD_TEST_BINARY", staged(&host::target_dir().join("debug/pinfold"))?);
    if let Ok(agents) = agents::directory().canonicalize() {
        tests.env("PINFOLD_TEST_AGENTS", within_reach(stage, agents)?);
    }
    tests.current_dir("/").uid(NOBODY).gid(NOBODY);
    Ok(tests)
}

/// For root: `directory`, or a copy in `stage` if the ordinary user cannot read it. A copy may take a gigabyte.
pub fn within_reach(stage: &Path, directory: PathBuf) -> Result<PathBuf> {
    let is_readable =
        Command::new("test").arg("-r").arg(&directory).uid(NOBODY).gid(NOBODY).status()?.success();
    if is_readable { Ok(directory) } else { copy_into(stage, &directory) }
}

fn copy_into(stage: &Path, file: &Path) -> Result<PathBuf> {
    run(Command::new("cp").args(["--recursive", "--preserve=mode"]).arg(file).arg(stage))?;
    Ok(stage.join(file.file_name().context("no file name")?))
}

pub fn end_to_end_tests() -> Result<PathBuf> {
    let built = host::read(cargo().args([
        "test",
        "--workspace",
        "--locked",
        "--no-run",
        "--quiet",
        "--message-format=json",
    ]))?;
    let mut messages = built.lines().filter_map(|line| line.parse::<Value>().ok());
    let tests =
        messages.find(|message| message["target"]["name"] == "e2e" && message["executable"].is_string());
    let path = tests.and_then(|tests| tests["executable"].as_str().map(PathBuf::from));
    path.context("cargo built no end-to-end tests")
}
