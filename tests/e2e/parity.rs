//! Everyday jobs give the same result inside pinfold as outside, or pinfold says why they do not.
//!
//! The jobs are in `parity/git` and `parity/tools`, and [`job::Job`] describes their keys. `PINFOLD_TEST_JOB=TEXT` runs
//! only the jobs with TEXT in their name. `PINFOLD_TEST_TOOLS=DIR` puts DIR first on the jobs' `PATH`.

mod bench;
mod comparison;
mod job;
mod outcome;
mod servers;
mod tools;

use std::env;

use self::{bench::Bench, job::Job};

const GIT_START: &str = include_str!("parity/git/start.sh");

/// Runs every job in `table` from the state that the script `start` makes.
fn check(start: &str, table: &str) {
    check_jobs(job::parse(table).job, || Bench::new(start));
}

/// Reports all the jobs that miss their verdict.
fn check_jobs(mut jobs: Vec<Job>, new_bench: impl FnOnce() -> Bench) {
    if let Ok(part) = env::var("PINFOLD_TEST_JOB") {
        jobs.retain(|job| job.name.contains(&part));
    }
    if jobs.is_empty() {
        return;
    }
    let bench = new_bench();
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
