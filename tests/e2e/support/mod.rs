//! What the tests share.

mod answers;
mod api;
mod cloud;
mod disk;
mod echo;
mod editor;
mod fake;
mod forge;
mod model;
mod modern;
pub mod npm;
mod origin;
mod process;
mod site;
mod task;
mod tenant;

use std::{
    io::Write,
    time::{Duration, Instant},
};

pub use self::{
    answers::Answers,
    api::{Reply, outcome, output_of},
    cloud::Cloud,
    disk::SmallDisk,
    echo::Echo,
    forge::{Forge, TOKEN, Upstream},
    model::{Model, installed, installed_package, installed_sdk},
    modern::Modern,
    origin::Origin,
    process::{Done, Exec, Running, Sleeper, ancestor, is_alive, kill, peak_memory},
    site::{Site, binary},
    task::Task,
};

pub const PYTHON: &str = "/usr/bin/python3";

/// Generous, because it only bounds a failure: no test measures speed.
pub const PATIENCE: Duration = Duration::from_secs(60);

#[track_caller]
pub fn until(what: &str, condition: impl FnMut() -> bool) {
    until_within(PATIENCE, what, condition);
}

#[track_caller]
fn until_within(patience: Duration, what: &str, mut condition: impl FnMut() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < patience, "gave up waiting until {what}");
        std::thread::sleep(Duration::from_millis(20));
    }
}

/// Says that a test cannot run on this host. In CI that is a failure.
pub fn skip(why: &str) {
    assert!(std::env::var_os("CI").is_none(), "this test must not be skipped in CI: {why}");
    // Not `eprintln`, whose output a passing test hides.
    let line = format!("SKIPPED {}: {why}\n", std::thread::current().name().unwrap());
    std::io::stderr().write_all(line.as_bytes()).unwrap();
}

pub fn has_gap(run: &serde_json::Value, gap: &str) -> bool {
    run["sandbox"]["gaps"].as_array().unwrap().contains(&gap.into())
}

pub fn is_root() -> bool {
    nix::unistd::geteuid().is_root()
}

#[track_caller]
pub fn assert_has(text: impl AsRef<str>, part: &str) {
    assert!(text.as_ref().contains(part), "expected {part:?} in:\n{}", text.as_ref());
}
