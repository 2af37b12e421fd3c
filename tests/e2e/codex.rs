//! The real codex CLI, as a plain command, against a scripted model.

use crate::support::*;

#[test]
fn codex_finishes_a_turn_and_its_shell_stays_in_the_workspace() {
    let Some(modules) = installed("codex") else { return };
    let site = Site::new();
    let turn = |flags: &[&str]| {
        let shell = format!("echo inside > made; echo outside > {}/escaped", site.outside.display());
        let model = Model::new(&site, &["--command", &shell]);
        let base_url = format!("openai_base_url=\"{}/v1\"", model.url());
        let mut run = site.pinfold(&[
            "run",
            &site.allowing_ok(""),
            "-e",
            "CODEX_API_KEY=dummy",
            "--read",
            modules.to_str().unwrap(),
        ]);
        run.args(flags).arg("--").arg(modules.join(".bin/codex"));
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
