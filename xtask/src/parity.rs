//! `cargo xtask parity`: installs everyday tools, and runs all the tests in `tests/e2e/parity/tools.rs`.

use std::{env, process::Command};

use anyhow::Result;

use crate::{
    agents::npm,
    host::{self, run},
    test,
};

const PACKAGES: [(&str, &str); 17] = [
    ("bwrap", "bubblewrap"),
    ("git", "git"),
    ("ip", "iproute2"),
    ("openssl", "openssl"),
    ("cc", "gcc"),
    ("npm", "npm"),
    ("/usr/bin/pip", "python3-pip"),
    ("/usr/share/doc/python3-venv", "python3-venv"),
    ("ssh", "openssh-client"),
    ("/usr/sbin/sshd", "openssh-server"),
    ("/usr/share/doc/libnss-wrapper", "libnss-wrapper"),
    ("/usr/share/doc/postgresql", "postgresql"),
    ("javac", "default-jdk-headless"),
    // These fill /usr/share/maven-repo, which the tests serve.
    ("/usr/share/doc/junit4", "junit4"),
    ("/usr/share/doc/libmaven-compiler-plugin-java", "libmaven-compiler-plugin-java"),
    ("/usr/share/doc/libmaven-resources-plugin-java", "libmaven-resources-plugin-java"),
    ("/usr/share/doc/libsurefire-java", "libsurefire-java"),
];
const FROM_CONDA: [&str; 5] = ["gh=2.102.0", "go=1.26.3", "gradle=9.3.1", "maven=3.9.16", "uv=0.12.21"];
/// Also from conda-forge, since the ordinary user may not be able to read root's own Rust.
const RUST: &str = "1.94.0";
const PNPM: &str = "pnpm@10.34.10";

#[derive(clap::Args)]
pub struct Args {
    /// Run only the jobs with this in their name, such as `maven` or `direct`
    job: Option<String>,
}

pub fn main(Args { job }: Args) -> Result<()> {
    host::install(&PACKAGES)?;
    let top = host::target_dir().join("tools");
    let rust = ["rust".into(), format!("rust-std-{}-unknown-linux-gnu", env::consts::ARCH)];
    let packages = FROM_CONDA.map(String::from).into_iter().chain(rust.map(|name| format!("{name}={RUST}")));
    let mut conda = top.join(format!("parity-{}-{RUST}", FROM_CONDA.join("-").replace('=', "")));
    host::conda_install(&conda, packages)?;
    let mut pnpm = npm::install_package(&top, PNPM)?;

    let stage = test::stage()?;
    let mut tests = if host::is_root() {
        conda = test::within_reach(stage.path(), conda)?;
        pnpm = test::within_reach(stage.path(), pnpm)?;
        let tests = test::as_ordinary_user(stage.path())?;
        host::leave_the_network()?;
        tests
    } else {
        Command::new(test::end_to_end_tests()?)
    };
    tests.env("PINFOLD_TEST_TOOLS", env::join_paths([conda.join("bin"), pnpm.join("node_modules/.bin")])?);
    tests.envs(job.map(|job| ("PINFOLD_TEST_JOB", job)));
    run(tests.args(["--include-ignored", "--test-threads=2", "parity::tools::"]))
}
