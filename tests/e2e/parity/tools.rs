//! Real builds and tests, against registries and servers that the tests start. `cargo xtask parity` installs the tools,
//! and runs the ignored tests too.

use super::{bench::Bench, check_jobs, job};

/// Each project is in a repository with protected files, so that init looks at the tools' calls.
const REPOSITORY: &str =
    "WORKSPACE=$PWD; git init -q -b main; mkdir .vscode; echo {} | tee .mcp.json >.vscode/settings.json\n";
const NODE: &str = include_str!("tools/node.toml");

/// Runs the jobs of `table` that have `part` in their name.
fn check(table: &str, part: &str) {
    let mut table = job::parse(table);
    table.job.retain(|job| job.name.contains(part));
    assert!(!table.job.is_empty(), "no job has {part:?} in its name");
    check_jobs(table.job, || Bench::with_servers(&format!("{REPOSITORY}{}", table.start), &table.server));
}

#[test]
fn npm_over_https_with_no_proxy_variable() {
    check(NODE, "npm-direct-https");
}

#[test]
fn ssh() {
    check(include_str!("tools/ssh.toml"), "");
}

#[test]
#[ignore = "cargo xtask parity"]
fn npm_and_pnpm() {
    check(NODE, "");
}

#[test]
#[ignore = "cargo xtask parity"]
fn pip_and_uv() {
    check(include_str!("tools/python.toml"), "");
}

#[test]
#[ignore = "cargo xtask parity"]
fn cargo() {
    check(include_str!("tools/rust.toml"), "");
}

#[test]
#[ignore = "cargo xtask parity"]
fn go() {
    check(include_str!("tools/go.toml"), "");
}

#[test]
#[ignore = "cargo xtask parity"]
fn maven_and_gradle() {
    check(include_str!("tools/java.toml"), "");
}

#[test]
#[ignore = "cargo xtask parity"]
fn gh() {
    check(include_str!("tools/gh.toml"), "");
}

#[test]
#[ignore = "cargo xtask parity"]
fn postgres() {
    check(include_str!("tools/postgres.toml"), "");
}
