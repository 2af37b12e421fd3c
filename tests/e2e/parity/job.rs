//! A job, as a table of jobs describes it.

use std::collections::BTreeSet;

use serde::Deserialize;

/// Every script runs under `sh -e`. `$REMOTES` is a directory beside the workspace that each run may write.
#[derive(Clone, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Job {
    pub name: String,
    /// Programs without which the job is skipped.
    #[serde(default)]
    pub needs: Vec<String>,
    /// A package, as `NAME@VERSION`. `before` finds a project that has it installed in `$PACKAGE`.
    pub npm: Option<String>,
    /// What the user did earlier. It runs once, in the workspace and outside pinfold.
    #[serde(default)]
    pub before: String,
    /// Where `run` starts, from the workspace.
    #[serde(default)]
    pub directory: String,
    /// For `pinfold run`.
    #[serde(default)]
    pub flags: Vec<String>,
    pub run: String,
    /// The exit status outside pinfold.
    #[serde(default)]
    pub status: i32,
    /// A part of the output outside pinfold, which proves that the job does what its name says.
    pub shows: String,
    pub bwrap: Verdict,
    pub landlock: Verdict,
}

#[derive(Clone, Debug, Deserialize)]
pub enum Verdict {
    /// The status, the output and the files are the same, and nothing is held.
    #[serde(rename = "equal")]
    Equal,
    /// pinfold names `pinfold apply`. Only protected files differ before that command, and nothing differs after it.
    #[serde(rename = "equal after apply")]
    EqualAfterApply,
    /// The job fails, and pinfold gives the cause in these words, on stderr or in `pinfold why`.
    #[serde(rename = "fails")]
    Fails(String),
    /// The job ends as it does outside but with another result, and pinfold says so on stderr, in these words.
    #[serde(rename = "warns")]
    Warns(String),
}

pub fn parse(table: &str) -> Vec<Job> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Table {
        job: Vec<Job>,
    }
    let jobs = toml::from_str::<Table>(table).unwrap_or_else(|error| panic!("{error}")).job;
    let mut names = BTreeSet::new();
    for job in &jobs {
        assert!(names.insert(&job.name), "two jobs are called {}", job.name);
        assert!(!job.shows.is_empty(), "{} shows nothing", job.name);
    }
    jobs
}
