//! The machine that the tasks run on: its programs, its packages, and the checkout.

use std::{
    env,
    ffi::OsStr,
    fs,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use anyhow::{Context, Result, bail, ensure};

/// Arguments for cargo, where optimising the dependencies would take longer than it saves.
pub const UNOPTIMISED: [&str; 2] = ["--config", "profile.dev.package.'*'.opt-level=0"];

pub fn root() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().expect("xtask is in the workspace")
}

pub fn target_dir() -> PathBuf {
    root().join(env::var_os("CARGO_TARGET_DIR").unwrap_or("target".into()))
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

/// For root: moves this process to a network that has only loopback.
pub fn leave_the_network() -> Result<()> {
    nix::sched::unshare(nix::sched::CloneFlags::CLONE_NEWNET)?;
    run(Command::new("ip").args(["link", "set", "lo", "up"]))
}

pub fn cargo() -> Command {
    without_package(env::var_os("CARGO").unwrap_or("cargo".into()))
}

/// For cargo, or a program that runs it.
pub fn without_package(program: impl AsRef<OsStr>) -> Command {
    let mut cargo = Command::new(program);
    // `cargo run` describes xtask in these, and build scripts that watch them would rebuild for it.
    let own = |name: &String| name.starts_with("CARGO_PKG_") || name.starts_with("CARGO_MANIFEST_");
    for name in env::vars_os().filter_map(|(name, _)| name.into_string().ok()).filter(own) {
        cargo.env_remove(name);
    }
    cargo
}

pub fn run(command: &mut Command) -> Result<()> {
    let status = command.status().with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(status.success(), "{} failed: {status}", describe(command));
    Ok(())
}

/// The command's stdout, trimmed.
pub fn read(command: &mut Command) -> Result<String> {
    let output = command
        .stderr(Stdio::inherit())
        .output()
        .with_context(|| format!("cannot run {:?}", command.get_program()))?;
    ensure!(output.status.success(), "{} failed: {}", describe(command), output.status);
    Ok(String::from_utf8(output.stdout)?.trim().into())
}

fn describe(command: &Command) -> String {
    let words = [command.get_program()].into_iter().chain(command.get_args());
    words.map(|word| word.to_string_lossy()).collect::<Vec<_>>().join(" ")
}

/// Builds pinfold as it is shipped, and returns the binary.
pub fn dist_binary() -> Result<PathBuf> {
    run(cargo().args(["build", "--profile", "dist", "--locked", "--package", "pinfold"]))?;
    Ok(target_dir().join("dist/pinfold"))
}

/// `program` is a name to look for on `PATH`, or an absolute path.
pub fn has(program: &str) -> bool {
    let search = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&search).chain(["/usr/sbin".into()]).any(|directory| directory.join(program).exists())
}

/// Installs the Debian package of each program that is missing, and says so.
pub fn install(programs_and_packages: &[(&str, &str)]) -> Result<()> {
    let missing = programs_and_packages.iter().filter(|(program, _)| !has(program));
    let packages: Vec<&str> = missing.map(|(_, package)| *package).collect();
    if packages.is_empty() {
        return Ok(());
    }
    if !has("apt-get") {
        bail!("please install these, which Debian calls: {}", packages.join(" "));
    }
    eprintln!("xtask: installing the missing system packages: {}", packages.join(" "));
    let apt_get = || {
        let mut command = Command::new(if is_root() { "env" } else { "sudo" });
        command.args(["DEBIAN_FRONTEND=noninteractive", "apt-get", "--quiet", "--quiet"]);
        command
    };
    // One unreachable source fails the update, and the install says whether that matters.
    let _ = run(apt_get().arg("update"));
    run(apt_get().args(["install", "--yes", "--no-install-recommends"]).args(packages))
}

/// Builds a program from its crate, once, in the target directory. Returns the binary.
pub fn cargo_tool(name: &str, version: &str) -> Result<PathBuf> {
    let prefix = target_dir().join(format!("tools/{name}-{version}"));
    let binary = prefix.join("bin").join(name);
    if !binary.exists() {
        eprintln!("xtask: installing {name} {version} in {}", prefix.display());
        // Optimising it would take longer than all of its runs.
        run(cargo()
            .env("CARGO_PROFILE_DEV_DEBUG", "0")
            .args(UNOPTIMISED)
            .args(["install", "--locked", "--debug", name, "--version", version, "--root"])
            .arg(prefix))?;
    }
    Ok(binary)
}

/// Installs packages from conda-forge in `prefix`, once.
pub fn conda_install(prefix: &Path, packages: impl IntoIterator<Item = String>) -> Result<()> {
    let complete = prefix.join("complete");
    if !complete.exists() {
        let packages: Vec<_> = packages.into_iter().collect();
        eprintln!("xtask: installing {} from conda-forge in {}", packages.join(" "), prefix.display());
        // Their dependencies are a C toolchain and its libraries, and the machine's own will do.
        run(Command::new("micromamba")
            .args(["create", "--yes", "--no-deps", "--override-channels", "--channel", "conda-forge"])
            .args(packages)
            .arg("--prefix")
            .arg(prefix))?;
        fs::write(complete, "")?;
    }
    Ok(())
}
