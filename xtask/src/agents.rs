//! `cargo xtask agents`: installs the real CLIs, and runs the tests in `tests/e2e/real_cli`.

#[path = "../../tests/e2e/support/npm.rs"]
pub mod npm;

use std::{fs, os::unix::fs::chown, path::PathBuf, process::Command, thread};

use anyhow::{Context, Result};
use clap::builder::PossibleValuesParser;

use crate::{
    host::{self, run},
    test::{self, NOBODY},
};

const PACKAGES: [(&str, &str); 7] = [
    ("git", "git"),
    ("bwrap", "bubblewrap"),
    ("curl", "curl"),
    ("/usr/bin/python3", "python3"),
    ("/usr/bin/pip3", "python3-pip"),
    ("node", "nodejs"),
    ("npm", "npm"),
];
const RECORDINGS: &str = "src/adapter/recordings";
const ROOT_TEST: &str = "real_cli::claude::refuses_root";

#[derive(clap::Args)]
pub struct Args {
    /// The CLIs to drive [default: all]
    #[arg(value_parser = PossibleValuesParser::new(npm::PACKAGES.map(|(name, _)| name)))]
    names: Vec<String>,
    /// Run only the tests whose name starts with this, such as `resumes`
    #[arg(long, value_name = "START", default_value = "", hide_default_value = true)]
    only: String,
    /// Keep what the CLIs print, for the readers' unit tests
    #[arg(long)]
    record: bool,
}

pub fn directory() -> PathBuf {
    host::target_dir().join("tmp/agents")
}

pub fn main(Args { mut names, only, record }: Args) -> Result<()> {
    host::install(&PACKAGES)?;
    if names.is_empty() {
        names = npm::PACKAGES.map(|(name, _)| name.into()).into();
    }
    for name in &names {
        eprintln!("xtask: {}", npm::package(name));
        npm::install(&directory(), name).with_context(|| format!("npm could not install {name}"))?;
    }
    for (name, sdk) in [("claude", npm::CLAUDE_SDK), ("claude", npm::PYTHON_SDK), ("codex", npm::CODEX_SDK)] {
        if names.iter().any(|wanted| wanted == name) {
            eprintln!("xtask: {sdk}");
            npm::install_sdk(&directory(), sdk).with_context(|| format!("cannot install {sdk}"))?;
        }
    }
    let filters: Vec<_> = names.iter().map(|name| format!("real_cli::{name}::{only}")).collect();

    let stage = test::stage()?;
    let recorded = stage.path().join("recorded");
    fs::create_dir(&recorded)?;
    let mut tests = if host::is_root() {
        if filters.iter().any(|filter| ROOT_TEST.starts_with(filter)) {
            run(Command::new(test::end_to_end_tests()?).args(["--ignored", ROOT_TEST]))?;
        }
        chown(&recorded, Some(NOBODY), Some(NOBODY))?;
        let mut tests = test::as_ordinary_user(stage.path())?;
        tests.args(["--skip", ROOT_TEST]);
        tests
    } else {
        Command::new(test::end_to_end_tests()?)
    };
    // A CLI keeps a core busy for seconds as it starts, and takes half a gigabyte.
    let threads = thread::available_parallelism()?.get().clamp(2, 4);
    tests.args(["--ignored", &format!("--test-threads={threads}")]).args(filters);
    let passed = run(tests.envs(record.then_some(("PINFOLD_TEST_RECORD", &recorded))));

    // Also after a failure, since these then show what a new version of a CLI has changed.
    for file in fs::read_dir(&recorded)? {
        let file = file?;
        fs::write(host::root().join(RECORDINGS).join(file.file_name()), fs::read(file.path())?)?;
    }
    passed
}
