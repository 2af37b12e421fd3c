//! A job, as a table of jobs describes it.

use std::collections::BTreeSet;

use serde::Deserialize;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Table {
    /// In `parity/tools`: a script that fills the workspace, and `$SERVED`, which has the registry's files.
    #[serde(default)]
    pub start: String,
    /// In `parity/tools`: a script that starts a server on `$SERVER_PORT`, prints `ready`, and stops the server when
    /// its stdin closes.
    #[serde(default)]
    pub server: String,
    pub job: Vec<Job>,
}

/// Every script runs under `sh -e`. `$REMOTES` is a directory beside the workspace that each run may write. A job in
/// `parity/tools` also gets `$REGISTRY` and [some ports](super::servers::Servers::variables).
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
    /// Makes one job for each way to the registry, with the way at the end of its name.
    #[serde(default)]
    pub ways: Vec<String>,
    #[serde(skip)]
    pub way: Way,
    /// The rules of the credential, in a policy's syntax. Without them it allows reads.
    #[serde(default)]
    pub credential: String,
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

/// `http`, `https` or `credential`, with or without `direct-` before it.
#[derive(Clone, Copy, Default)]
pub struct Way {
    pub scheme: Scheme,
    /// The job drops every proxy variable first, as a program does that starts another with a stripped environment.
    pub is_direct: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
pub enum Scheme {
    #[default]
    Http,
    Https,
    /// HTTPS to a credential's host, so that a run meets its own authority.
    Credential,
}

impl Way {
    fn named(name: &str) -> Self {
        let scheme = match name.trim_start_matches("direct-") {
            "http" => Scheme::Http,
            "https" => Scheme::Https,
            "credential" => Scheme::Credential,
            _ => panic!("no way is called {name}"),
        };
        Self { scheme, is_direct: name.starts_with("direct-") }
    }
}

pub fn parse(table: &str) -> Table {
    let mut table = toml::from_str::<Table>(table).unwrap_or_else(|error| panic!("{error}"));
    for job in std::mem::take(&mut table.job) {
        for way in &job.ways {
            table.job.push(Job { name: format!("{}-{way}", job.name), way: Way::named(way), ..job.clone() });
        }
        if job.ways.is_empty() {
            table.job.push(job);
        }
    }
    let mut names = BTreeSet::new();
    for job in &table.job {
        assert!(names.insert(&job.name), "two jobs are called {}", job.name);
        assert!(!job.shows.is_empty(), "{} shows nothing", job.name);
    }
    table
}
