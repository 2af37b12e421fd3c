//! Collects all that the checks look at, once the callers and the killers are done.

use std::{
    cell::RefCell,
    collections::{BTreeMap, HashSet},
    fs,
    path::Path,
    time::{Duration, Instant},
};

use anyhow::Result;
use tokio::time::sleep;

use super::{
    Soak,
    api::{Event, Lifecycle, Run},
    callers::Witness,
    daemon::{self, Kills},
    job, processes,
};

/// For the stream to catch up, and for the canary of a killed daemon to finish.
const SETTLING: Duration = Duration::from_secs(5);

pub struct Evidence {
    pub witnesses: Vec<Witness>,
    pub records: Vec<Record>,
    pub kills: Kills,
    /// A job's name for each time that its agent started.
    pub starts: Vec<String>,
    pub lifecycle: Vec<Lifecycle>,
    pub processes_left: Vec<String>,
    pub files_left: Vec<String>,
    pub daemon_log: String,
}

/// What the daemon says of a run.
pub struct Record {
    pub run: Run,
    pub events: Vec<Event>,
    pub keeper_killed: bool,
}

impl Record {
    /// Stdout and stderr.
    pub fn output(&self) -> [String; 2] {
        ["stdout", "stderr"].map(|stream| {
            self.events
                .iter()
                .filter(|event| event.kind == stream)
                .flat_map(|event| event.text.as_deref())
                .collect()
        })
    }
}

impl Evidence {
    pub(super) async fn gather(
        soak: &Soak<'_>,
        witnesses: Vec<Witness>,
        kills: Kills,
        lifecycle: &RefCell<Vec<Lifecycle>>,
    ) -> Result<Self> {
        let mut records = Vec::new();
        for run in soak.api.all::<Run>("/api/runs").await? {
            let events = soak.api.all(&format!("/api/runs/{}/events", run.id)).await?;
            records.push(Record { keeper_killed: soak.bereaved.borrow().contains(&run.id), run, events });
        }
        let processes_left = || {
            let is_indexer = |words: &[String]| words.get(1).is_some_and(|role| role == "__indexer");
            let mut left = processes::describe(|words| {
                words.get(1).is_none_or(|role| role != "serve")
                    && !processes::is_spare(words)
                    && !is_indexer(words)
            });
            // The live daemon may have one.
            left.extend(processes::describe(is_indexer).into_iter().skip(1));
            left
        };
        let ends = || lifecycle.borrow().iter().filter(|event| event.kind == "ended").count();
        let began = Instant::now();
        while began.elapsed() < SETTLING && (ends() < records.len() || !processes_left().is_empty()) {
            sleep(Duration::from_millis(50)).await;
        }

        let (scratch, known): (_, HashSet<_>) = (soak.scratch, records.iter().map(|r| &*r.run.id).collect());
        let is_history =
            |name: &String| matches!(name.split_once('.'), Some((id, "json" | "log")) if known.contains(id));
        let pending = scratch.socket().with_extension("pending");
        let mut files_left = names_in(&pending.join("tasks"))?;
        files_left.extend(names_in(&pending)?.into_iter().filter(|name| name != "tasks"));
        files_left.extend(
            names_in(&scratch.home().join("state/runs"))?.into_iter().filter(|name| !is_history(name)),
        );
        let starts = fs::read_to_string(scratch.workspace().join(job::STARTS)).unwrap_or_default();
        Ok(Self {
            witnesses,
            records,
            kills,
            starts: starts.lines().map(String::from).collect(),
            lifecycle: lifecycle.take(),
            processes_left: processes_left(),
            files_left,
            daemon_log: fs::read_to_string(daemon::log_file(scratch))?,
        })
    }

    pub fn summary(&self) -> String {
        let mut states = BTreeMap::<_, usize>::new();
        self.records.iter().for_each(|record| *states.entry(&record.run.state).or_default() += 1);
        let states: Vec<_> = states.iter().map(|(state, count)| format!("{count} {state}")).collect();
        let bereaved = || self.records.iter().filter(|record| record.keeper_killed);
        let lost = || bereaved().filter(|record| record.run.state == "lost");
        let Kills { all, starting, with_queue } = self.kills;
        format!(
            "{} runs: {}\n\
             {all} daemons killed: {starting} while starting, {with_queue} with runs seen queued\n\
             {} keepers killed: {} of their runs lost, {} of those before they had started",
            self.records.len(),
            states.join(", "),
            bereaved().count(),
            lost().count(),
            lost().filter(|record| record.events.len() == 1).count(),
        )
    }
}

fn names_in(directory: &Path) -> Result<Vec<String>> {
    fs::read_dir(directory)?.map(|entry| Ok(entry?.file_name().to_string_lossy().into())).collect()
}
