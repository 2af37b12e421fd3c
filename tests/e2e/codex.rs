//! The real codex CLI, as a plain command, against a scripted model.

use std::{
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use crate::support::*;

const PACKAGE: &str = "@openai/codex@0.177.3";

/// Where npm has installed it: once for a build directory, or wherever `PINFOLD_TEST_AGENTS` says.
fn install() -> Option<PathBuf> {
    let agents = std::env::var_os("PINFOLD_TEST_AGENTS")
        .map_or(Path::new(env!("CARGO_TARGET_TMPDIR")).join("agents"), PathBuf::from);
    let (prefix, marker) = (agents.join(PACKAGE.replace(['@', '/'], "_")), "installed");
    if !prefix.join(marker).exists() {
        let mut npm = Command::new("npm");
        npm.args(["install", "--ignore-scripts", "--no-audit", "--no-fund", "--prefix"])
            .arg(&prefix)
            .arg(PACKAGE);
        npm.output().ok().filter(|npm| npm.status.success())?;
        std::fs::write(prefix.join(marker), "").unwrap();
    }
    Some(prefix)
}

#[test]
fn codex_finishes_a_turn_and_its_shell_stays_in_the_workspace() {
    let Some(prefix) = install() else { return skip("npm could not install codex") };
    let site = Site::new();
    let turn = |flags: &[&str]| {
        let shell = format!("echo inside > made; echo outside > {}/escaped", site.outside.display());
        let model = site
            .command(PYTHON)
            .args(["-c", include_str!("support/mock_model.py"), &shell])
            .stdin(Stdio::piped())
            .begin();
        model.until_out("\n");
        let base_url = format!("openai_base_url=\"http://ok.test:{}/v1\"", model.out().trim());
        let mut run = site.pinfold(&[
            "run",
            &site.allowing_ok(""),
            "-e",
            "CODEX_API_KEY=dummy",
            "--read",
            prefix.to_str().unwrap(),
        ]);
        run.args(flags).arg("--").arg(prefix.join("node_modules/.bin/codex"));
        run.args([
            "exec",
            "--json",
            "--skip-git-repo-check",
            "--dangerously-bypass-approvals-and-sandbox",
            "-m",
            "mock",
            "-c",
            &base_url,
        ]);
        // For node, wherever it is installed.
        run.env("PATH", std::env::var_os("PATH").unwrap()).fed(b"write two files").ok()
    };

    let events = turn(&[]);
    for expected in ["MOCK DONE", "\"turn.completed\"", "escaped: No such file or directory"] {
        assert_has(&events, expected);
    }
    assert_eq!((&*site.read("made").unwrap(), site.outside.join("escaped").exists()), ("inside\n", false));
    assert_eq!(outcome(&site.last()), "succeeded/exited");
    turn(&["--write", site.outside.to_str().unwrap()]);
    assert!(site.outside.join("escaped").exists());
}
