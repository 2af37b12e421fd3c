//! `cargo xtask package`: the .deb, from a binary and the files in `systemd/` and `docs/`.

use std::{
    fs::{self, File, Permissions},
    os::unix::fs::PermissionsExt,
    path::{Path, PathBuf},
    process::Command,
};

use anyhow::{Context, Result};

use crate::host;

/// xtask shares the workspace's version.
pub const VERSION: &str = env!("CARGO_PKG_VERSION");

const BINARY: &str = "usr/bin/pinfold";
const CONFIG: &str = "etc/pinfold/config.toml";

/// Each file's place in the checkout, its place in the package, and its mode.
const FILES: [(&str, &str, u32); 17] = [
    ("systemd/pinfold.service", "usr/lib/systemd/system/pinfold.service", 0o644),
    ("systemd/pinfold.socket", "usr/lib/systemd/system/pinfold.socket", 0o644),
    ("systemd/pinfold-runs.service", "usr/lib/systemd/system/pinfold-runs.service", 0o644),
    ("systemd/pinfold-gateway.service", "usr/lib/systemd/system/pinfold-gateway.service", 0o644),
    ("systemd/sysusers.conf", "usr/lib/sysusers.d/pinfold.conf", 0o644),
    ("systemd/tmpfiles.conf", "usr/lib/tmpfiles.d/pinfold.conf", 0o644),
    ("systemd/config.toml", CONFIG, 0o644),
    ("systemd/debian/postinst", "DEBIAN/postinst", 0o755),
    ("systemd/debian/prerm", "DEBIAN/prerm", 0o755),
    ("systemd/debian/postrm", "DEBIAN/postrm", 0o755),
    ("systemd/debian/copyright", "usr/share/doc/pinfold/copyright", 0o644),
    ("nomad/agent.hcl", "usr/share/pinfold/nomad/agent.hcl", 0o644),
    ("nomad/node.hcl", "usr/share/pinfold/nomad/node.hcl", 0o644),
    ("nomad/gateway-policy.hcl", "usr/share/pinfold/nomad/gateway-policy.hcl", 0o644),
    ("nomad/gateway.nomad.hcl", "usr/share/pinfold/nomad/gateway.nomad.hcl", 0o644),
    ("LICENSE-APACHE", "usr/share/doc/pinfold/LICENSE-APACHE", 0o644),
    ("LICENSE-MIT", "usr/share/doc/pinfold/LICENSE-MIT", 0o644),
];

/// The arguments with which the binary prints each file, and its place in the package.
const PRINTED: [([&str; 2], &str); 4] = [
    (["completions", "bash"], "usr/share/bash-completion/completions/pinfold"),
    (["completions", "zsh"], "usr/share/zsh/vendor-completions/_pinfold"),
    (["completions", "fish"], "usr/share/fish/vendor_completions.d/pinfold.fish"),
    (["policy", "schema"], "usr/share/pinfold/policy.schema.json"),
];

#[derive(clap::Args)]
pub struct Args {
    /// Package this binary, and not a fresh build with the `dist` profile
    #[arg(long, value_name = "PATH")]
    binary: Option<PathBuf>,
}

pub fn main(args: Args) -> Result<()> {
    let binary = args.binary.map_or_else(host::dist_binary, Ok)?;
    let directory = host::target_dir().join("debian");
    fs::create_dir_all(&directory)?;
    let deb = directory.join(format!("pinfold_{VERSION}_{}.deb", architecture()?));
    build(&binary, VERSION, &deb)?;
    println!("{}", deb.display());
    Ok(())
}

pub fn build(binary: &Path, version: &str, deb: &Path) -> Result<()> {
    host::install(&[("dpkg-shlibdeps", "dpkg-dev"), ("strip", "binutils")])?;
    let work = tempfile::tempdir()?;
    let root = work.path().join("debian/pinfold");
    for (source, place, mode) in FILES {
        copy(source.as_ref(), &root.join(place), mode)?;
    }
    copy(binary, &root.join(BINARY), 0o755)?;
    host::run(Command::new("strip").arg(root.join(BINARY)))?;
    add_manuals(&root)?;
    fs::create_dir(root.join("etc/pinfold/policies"))?;
    fs::write(root.join("DEBIAN/conffiles"), format!("/{CONFIG}\n"))?;
    let sums = host::read(
        Command::new("find").args(["usr", "-type", "f", "-exec", "md5sum", "{}", "+"]).current_dir(&root),
    )?;
    fs::write(root.join("DEBIAN/md5sums"), sums + "\n")?;

    // dpkg's tools expect a source package's `debian/`, and fill in the libraries, architecture and size.
    copy("systemd/debian/control".as_ref(), &work.path().join("debian/control"), 0o644)?;
    let libraries =
        host::read(Command::new("dpkg-shlibdeps").arg("-O").arg(root.join(BINARY)).current_dir(work.path()))?;
    fs::write(work.path().join("debian/substvars"), libraries + "\n")?;
    let changelog = format!(
        "pinfold ({version}) unstable; urgency=medium\n\n  * Built from source.\n\n \
         -- pinfold <root@localhost>  Thu, 01 Jan 2026 00:00:00 +0000\n"
    );
    fs::write(work.path().join("debian/changelog"), changelog)?;
    host::run(Command::new("dpkg-gencontrol").arg("-Pdebian/pinfold").current_dir(work.path()))?;

    // Whatever the builder's umask is.
    host::run(Command::new("chmod").args(["-R", "u=rwX,go=rX"]).arg(&root))?;
    host::read(Command::new("dpkg-deb").args(["--root-owner-group", "-Zgzip", "--build"]).arg(root).arg(deb))
        .map(drop)
}

/// The docs, and what the binary in `root` says of itself.
fn add_manuals(root: &Path) -> Result<()> {
    for page in fs::read_dir("docs")? {
        let page = page?;
        if page.path().extension().is_some_and(|extension| extension == "md") {
            copy(&page.path(), &root.join("usr/share/doc/pinfold").join(page.file_name()), 0o644)?;
        }
    }
    for (arguments, place) in PRINTED {
        let place = root.join(place);
        fs::create_dir_all(place.parent().context("no directory")?)?;
        host::run(Command::new(root.join(BINARY)).args(arguments).stdout(File::create(place)?))?;
    }
    let pages = root.join("usr/share/man/man1");
    host::run(Command::new(root.join(BINARY)).arg("man").arg(&pages))?;
    host::run(Command::new("gzip").args(["--best", "--no-name", "--recursive"]).arg(pages))
}

fn copy(source: &Path, place: &Path, mode: u32) -> Result<()> {
    fs::create_dir_all(place.parent().context("no directory")?)?;
    fs::copy(source, place).with_context(|| format!("cannot copy {}", source.display()))?;
    Ok(fs::set_permissions(place, Permissions::from_mode(mode))?)
}

fn architecture() -> Result<String> {
    host::read(Command::new("dpkg").arg("--print-architecture"))
}
