//! Writes what the tamper monitor finds to the run's log, within bounds that one noisy directory cannot use up for the others.

use std::{
    collections::BTreeSet,
    path::{Path, PathBuf},
};

use crate::{keeper::logger::RunLogger, model::EventKind, workspace::Shortfall};

/// Each pattern has this many events at once. Its other changes wait for the end of the run.
const AT_ONCE: usize = 10;
/// Changes that have waited are recorded until the run has this many events.
const MAX_EVENTS: usize = 200;
/// How many paths a run's `tampered` lists.
const LISTED: usize = 50;
/// For each pattern. One more warning says that there were others.
const MAX_WARNINGS: usize = 3;

/// What has been found under one pattern.
#[derive(Default)]
struct Findings {
    events: usize,
    waiting: Vec<PathBuf>,
    /// Whether a change had no room to wait.
    has_dropped: bool,
    warned_of: BTreeSet<PathBuf>,
}

pub struct TamperLog {
    /// Each pattern as it is shown, with its findings.
    patterns: Vec<(PathBuf, Findings)>,
    /// The paths that have an event, or wait for one.
    known: BTreeSet<PathBuf>,
}

impl TamperLog {
    /// The other methods take a pattern by its place in `patterns`.
    pub fn new(patterns: impl Iterator<Item = PathBuf>) -> Self {
        Self { patterns: patterns.map(|name| (name, Findings::default())).collect(), known: BTreeSet::new() }
    }

    pub fn knows(&self, path: &Path) -> bool {
        self.known.contains(path)
    }

    pub fn changed(&mut self, pattern: usize, path: &Path, logger: &RunLogger) {
        let findings = &mut self.patterns[pattern].1;
        if findings.waiting.len() == MAX_EVENTS {
            findings.has_dropped = true;
            return;
        }
        self.known.insert(path.into());
        if findings.events < AT_ONCE {
            findings.events += 1;
            logger.event(&tampered(path));
        } else {
            findings.waiting.push(path.into());
        }
    }

    pub fn fell_short(&mut self, pattern: usize, shortfall: &Shortfall, logger: &RunLogger) {
        let (name, findings) = &mut self.patterns[pattern];
        if findings.warned_of.len() > MAX_WARNINGS || !findings.warned_of.insert(shortfall.path.clone()) {
            return;
        }
        logger.event(&EventKind::warning(if findings.warned_of.len() > MAX_WARNINGS {
            format!("pinfold could not watch for tampering at more paths of {name:?}; review them all")
        } else {
            format!(
                "pinfold could not watch for tampering at {shortfall}; a change there may not be recorded"
            )
        }));
    }

    /// Records the changes that have waited, from each pattern in turn, and says what is left out.
    pub fn finish(self, logger: &RunLogger) {
        let mut events: usize = self.patterns.iter().map(|(_, findings)| findings.events).sum();
        let mut turns = 0;
        let has_turn = |turn: usize| self.patterns.iter().any(|(_, findings)| findings.waiting.len() > turn);
        while events < MAX_EVENTS && has_turn(turns) {
            for path in self.patterns.iter().filter_map(|(_, findings)| findings.waiting.get(turns)) {
                logger.event(&tampered(path));
                events += 1;
            }
            turns += 1;
        }
        for (name, findings) in &self.patterns {
            if findings.has_dropped || findings.waiting.len() > turns {
                let recorded = findings.events + turns.min(findings.waiting.len());
                logger.event(&EventKind::warning(format!(
                    "more protected files changed at {name:?} than the {recorded} that are recorded as tampered; review them all"
                )));
            }
        }
        if events > LISTED {
            logger.event(&EventKind::warning(format!(
                "the run's `tampered` lists only the first {LISTED} of its {events} `tampered` events; `pinfold events` shows them all"
            )));
        }
    }
}

fn tampered(path: &Path) -> EventKind {
    EventKind::Tampered { path: path.to_string_lossy().into() }
}
