//! Everyday jobs give the same result inside pinfold as outside, or pinfold says why they do not.
//!
//! The jobs are in `parity/git`, and [`job::Job`] describes their keys. `PINFOLD_TEST_JOB=TEXT` runs only the jobs
//! with TEXT in their name. `PINFOLD_TEST_TOOLS=DIR` puts DIR first on the jobs' `PATH`, to try another git.

mod bench;
mod comparison;
mod job;
mod outcome;

use std::env;

use self::bench::Bench;

const GIT_START: &str = include_str!("parity/git/start.sh");

/// Runs every job in `table` from the state that the script `start` makes, and reports all that miss their verdict.
fn check(start: &str, table: &str) {
    let mut jobs = job::parse(table);
    if let Ok(part) = env::var("PINFOLD_TEST_JOB") {
        jobs.retain(|job| job.name.contains(&part));
    }
    if jobs.is_empty() {
        return;
    }
    let bench = Bench::new(start);
    let reports: Vec<String> = jobs.iter().flat_map(|job| bench.check(job)).collect();
    assert!(reports.is_empty(), "{} verdicts were missed:\n\n{}", reports.len(), reports.join("\n\n"));
}

#[test]
fn gits_own_guides() {
    check(GIT_START, include_str!("parity/git/guides.toml"));
}

#[test]
fn git_as_agents_use_it() {
    check(GIT_START, include_str!("parity/git/agents.toml"));
}

#[test]
fn git_with_the_users_settings() {
    check(GIT_START, include_str!("parity/git/settings.toml"));
}

#[test]
fn git_across_protected_files() {
    check(GIT_START, include_str!("parity/git/protected.toml"));
}

#[test]
fn git_that_writes_its_config() {
    check(GIT_START, include_str!("parity/git/config.toml"));
}

#[test]
fn git_in_worktrees_submodules_and_subfolders() {
    check(GIT_START, include_str!("parity/git/layouts.toml"));
}

#[test]
fn git_hooks_and_their_installers() {
    check(GIT_START, include_str!("parity/git/hooks.toml"));
}
