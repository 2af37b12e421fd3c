//! A real Nomad server, two gateways and two nodes, in namespaces of their own: to check, or to try by hand.

mod caller;
mod faults;
mod ratios;
mod routes;
mod stack;

use std::{
    env, fs,
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result, ensure};

use self::{caller::Caller, stack::Stack};
use crate::host;

const NOMAD: &str = "nomad=1.11.3";

#[derive(clap::Args)]
pub struct Args {
    /// Start the cluster and a shell that calls it, and check nothing
    #[arg(long)]
    shell: bool,
    /// How many runs to push through the gateways
    #[arg(long, default_value_t = 200, value_parser = clap::value_parser!(u32).range(40..=10_000))]
    runs: u32,
    /// Use this binary, and not a fresh build with the `dist` profile
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
    /// The scratch directory, once this process is inside the namespaces
    #[arg(long, hide = true)]
    inside: Option<PathBuf>,
}

pub fn main(args: Args) -> Result<()> {
    if let Some(directory) = &args.inside {
        return inside(directory, &args);
    }
    ensure!(host::is_root(), "a cluster needs root, for its network namespaces and its system daemons");
    host::install(&[("ip", "iproute2"), ("openssl", "openssl"), ("curl", "curl"), ("bwrap", "bubblewrap")])?;
    let binary = args.binary.map_or_else(host::dist_binary, Ok)?;
    let prefix = host::target_dir().join("nomad");
    host::conda_install(&prefix, [NOMAD.into()])?;

    // The cluster's users may not be able to reach the checkout.
    let mut scratch = tempfile::Builder::new()
        .prefix("pfc")
        .permissions(fs::Permissions::from_mode(0o755))
        .tempdir_in("/var/tmp")?;
    let programs = scratch.path().join("bin");
    host::run(Command::new("install").arg("-D").arg(binary).arg(programs.join("pinfold")))?;
    host::run(Command::new("install").arg(prefix.join("bin/nomad")).arg(&programs))?;
    // When the first process of a pid namespace ends, the kernel ends all the others.
    let mut unshare = Command::new("unshare");
    unshare.args(["--net", "--mount", "--pid", "--kill-child", "--mount-proc"]).arg(env::current_exe()?);
    unshare.args(["cluster", "--runs", &args.runs.to_string(), "--inside"]).arg(scratch.path());
    let done = host::run(unshare.args(args.shell.then_some("--shell")));
    scratch.disable_cleanup(done.is_err());
    done.with_context(|| format!("the logs are in {}", scratch.path().display()))
}

fn inside(directory: &Path, args: &Args) -> Result<()> {
    ensure!(std::process::id() == 1, "--inside is only for the first process of a new pid namespace");
    let stack = Stack::start(directory)?;
    let caller = Caller::new(&stack, "acme")?;
    if args.shell {
        println!(
            "The cluster is up, and ends with this shell. Try `pinfold run --fresh -- uname -a` or `nomad node status`."
        );
        let mut shell = stack.command("bash");
        shell.env("PINFOLD_ADDRESS", stack::GATEWAYS[0]).env("PINFOLD_TOKEN", &caller.token);
        shell.env("PINFOLD_CA_FILE", directory.join("ca.pem")).env("NOMAD_NAMESPACE", "pinfold");
        shell.envs(env::var_os("TERM").map(|term| ("TERM", term))).arg("--norc").status()?;
        return Ok(());
    }
    routes::check(&stack, &caller)?;
    ratios::measure(&stack, &caller)?;
    faults::check(&stack, args.runs)?;
    faults::check_outages(&stack, &caller)
}
