//! `cargo xtask conformance`: schemathesis against the API's description, and promtool against the metrics.
//!
//! Generated requests start real runs, with policies that name any host, path or socket. So the daemon and the
//! fuzzer share a cell: an ordinary user, no network but their own loopback, and none of the host's files but its
//! programs and `/etc`, read-only. `fuzz.py` is what runs there.

use std::{
    fs::{self, File},
    os::unix::{fs::chown, process::CommandExt},
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result};

use crate::{
    host::{self, cargo, run},
    test::{self, NOBODY},
    venv,
};

const SCHEMATHESIS: &str = "schemathesis==4.32.5";
const PACKAGES: [(&str, &str); 3] = [("bwrap", "bubblewrap"), ("git", "git"), ("curl", "curl")];
const SCRIPTS: [&str; 4] = ["fuzz.py", "hooks.py", "relay.py", "seeds.py"];
const READABLE: [&str; 6] = ["/usr", "/bin", "/sbin", "/lib", "/lib64", "/etc"];
/// Where the stage is, within the cell. `seeds.py` has this too.
const INSIDE: &str = "/var/tmp/conformance";

#[derive(clap::Args)]
pub struct Args {
    /// The most random requests for each route in one round
    #[arg(long, default_value_t = 50)]
    examples: u32,
    /// How long schemathesis has
    #[arg(long, default_value_t = 300)]
    seconds: u32,
    /// More for `schemathesis run`, such as `--seed 1` or `--include-operation-id createRun`
    #[arg(last = true)]
    more: Vec<String>,
}

pub fn main(Args { examples, seconds, more }: Args) -> Result<()> {
    host::install(&PACKAGES)?;
    let promtool = promtool()?;
    // As the tests build it, so that it is not compiled a second time with other features.
    run(cargo().args(["test", "--workspace", "--locked", "--no-run", "--test", "e2e"]))?;

    // Copies, since that user may not be able to enter the checkout.
    let stage = test::stage()?;
    let copy = |from: &Path, name| run(Command::new("cp").arg("-a").arg(from).arg(stage.path().join(name)));
    copy(&venv::with(SCHEMATHESIS)?, "venv")?;
    copy(&host::target_dir().join("debug/pinfold"), "pinfold")?;
    SCRIPTS.into_iter().try_for_each(|name| copy(&Path::new("xtask/src/conformance").join(name), name))?;
    copy("src/adapter/recordings/claude-turn.jsonl".as_ref(), "claude-turn.jsonl")?;
    let scratch = stage.path().join("scratch");
    fs::create_dir(&scratch)?;
    let mut cell = cell(stage.path());
    if host::is_root() {
        run(Command::new("chmod").args(["-R", "a+rX"]).arg(stage.path()))?;
        chown(&scratch, Some(NOBODY), Some(NOBODY))?;
        cell.uid(NOBODY).gid(NOBODY);
    }
    cell.args([format!("{INSIDE}/venv/bin/python"), format!("{INSIDE}/fuzz.py")]);
    let fuzzed =
        run(cell.args([format!("--max-examples={examples}"), format!("--max-time={seconds}")]).args(more));

    let metrics = File::open(scratch.join("metrics")).context("the daemon gave no metrics");
    let checked = metrics.and_then(|it| run(Command::new(promtool).args(["check", "metrics"]).stdin(it)));
    if checked.is_ok() {
        eprintln!("xtask: promtool finds no fault in the metrics");
    }
    let done = fuzzed.and(checked);
    if done.is_err() {
        eprintln!("xtask: the daemon's log and state are kept in {}/scratch", stage.keep().display());
    }
    done
}

/// All that is in it ends when its first process does.
fn cell(stage: &Path) -> Command {
    let mut bwrap = Command::new("bwrap");
    bwrap
        .env_clear()
        .env("PATH", "/usr/bin:/bin")
        .env("LANG", "C.UTF-8")
        .current_dir("/")
        .stdin(Stdio::null());
    bwrap.args(["--unshare-user", "--unshare-net", "--unshare-pid", "--unshare-ipc"]);
    bwrap.args(["--die-with-parent", "--new-session", "--proc", "/proc", "--dev", "/dev", "--tmpfs", "/tmp"]);
    bwrap.args(READABLE.into_iter().flat_map(|path| ["--ro-bind-try", path, path]));
    bwrap.arg("--ro-bind").arg(stage).arg(INSIDE);
    bwrap.arg("--bind").arg(stage.join("scratch")).arg(format!("{INSIDE}/scratch"));
    bwrap
}

/// The host's, or else Debian's. That is unpacked and not installed, which would start a server.
fn promtool() -> Result<PathBuf> {
    if host::has("promtool") {
        return Ok("promtool".into());
    }
    let directory = host::target_dir().join("tmp/promtool");
    let program = directory.join("usr/bin/promtool");
    if !program.exists() {
        // It has had a package of its own since Debian 13.
        let own = host::read(Command::new("apt-cache").args(["search", "--names-only", "^promtool$"]))
            .context("please put promtool on PATH")?;
        let package = if own.is_empty() { "prometheus" } else { "promtool" };
        eprintln!("xtask: unpacking Debian's {package} in {}", directory.display());
        let download = tempfile::tempdir()?;
        run(Command::new("apt-get").args(["-qq", "download", package]).current_dir(download.path()))?;
        let deb = fs::read_dir(download.path())?.next().context("apt-get fetched nothing")??.path();
        fs::create_dir_all(&directory)?;
        run(Command::new("dpkg-deb").arg("-x").arg(deb).arg(&directory))?;
    }
    Ok(program)
}
