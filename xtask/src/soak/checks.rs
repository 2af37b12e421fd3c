//! Holds the evidence against the promises. Each check returns its complaints.

use std::collections::HashMap;

use super::{
    callers::Witness,
    evidence::{Evidence, Record},
    job::Style,
};

const MAX_SHOWN: usize = 5;
/// What `run` and `wait` exit with when the run is lost.
const FAILED: i32 = 125;

type Check = fn(&Evidence) -> Vec<String>;

const CHECKS: [(&str, Check); 12] = [
    ("each key made one run", one_run_a_key),
    ("no run started twice", started_once),
    ("every run ended", all_ended),
    ("only runs whose keeper was killed are lost", lost_for_a_reason),
    ("every other run has its exit code, or was stopped as asked", outcomes),
    ("output is exact, or cut short with its run", outputs),
    ("events count from 1 without gaps, and `ended` is last", sequences),
    ("callers were told what the record says", callers_told),
    ("/api/events had each run's stages once, in order", lifecycle),
    ("no process outlived its run", no_process_left),
    ("no pending values or stray run files are left", |evidence| evidence.files_left.clone()),
    ("every daemon had its sandbox, and logged no trouble", quiet_log),
];

/// What the daemon logs of a keeper that was killed before it claimed its run, during the run, and after its end.
const KEEPER_KILLED: [&str; 3] = [
    "the run's keeper ended before it took the run (SIGKILL)",
    "the run's keeper died (SIGKILL)",
    "the run's keeper failed after the run had ended (SIGKILL)",
];

/// Prints each check's verdict, and returns how many passed and how many failed.
pub fn report(evidence: &Evidence) -> (usize, usize) {
    let mut failed = 0;
    for (name, check) in CHECKS {
        let complaints = check(evidence);
        println!("{} {name}", if complaints.is_empty() { "ok  " } else { "FAIL" });
        complaints.iter().take(MAX_SHOWN).for_each(|complaint| println!("       {complaint}"));
        if complaints.len() > MAX_SHOWN {
            println!("       and {} more", complaints.len() - MAX_SHOWN);
        }
        failed += usize::from(!complaints.is_empty());
    }
    (CHECKS.len() - failed, failed)
}

/// Asks `complaint` about each run, with the caller who asked for it.
fn each_run(evidence: &Evidence, complaint: impl Fn(&Record, &Witness) -> Option<String>) -> Vec<String> {
    let witnesses: HashMap<_, _> =
        evidence.witnesses.iter().map(|witness| (witness.job.name(), witness)).collect();
    let complain = |record: &Record| {
        let (run, witness) = (&record.run, witnesses[&record.run.labels.job]);
        let said = complaint(record, witness)?;
        let keeper = if record.keeper_killed { ", keeper killed" } else { "" };
        Some(format!(
            "run {} ({}, {:?}, {}{keeper}): {said}",
            run.id, run.labels.job, witness.job.style, run.state
        ))
    };
    evidence.records.iter().filter_map(complain).collect()
}

fn is_lost(record: &Record) -> bool {
    record.run.state == "lost"
}

fn may_be_cut_short(record: &Record, witness: &Witness) -> bool {
    is_lost(record) || witness.job.is_stopped()
}

fn one_run_a_key(evidence: &Evidence) -> Vec<String> {
    let complain = |name: String| {
        let runs = evidence.records.iter().filter(|record| record.run.labels.job == name).count();
        (runs != 1).then(|| format!("{name} has {runs} runs"))
    };
    evidence.witnesses.iter().map(|witness| witness.job.name()).filter_map(complain).collect()
}

fn started_once(evidence: &Evidence) -> Vec<String> {
    each_run(evidence, |record, witness| {
        let starts = evidence.starts.iter().filter(|name| **name == record.run.labels.job).count();
        let least = usize::from(!may_be_cut_short(record, witness));
        (!(least..=1).contains(&starts)).then(|| format!("started {starts} times"))
    })
}

fn all_ended(evidence: &Evidence) -> Vec<String> {
    each_run(evidence, |record, _| {
        matches!(&*record.run.state, "queued" | "running").then(|| "unfinished".into())
    })
}

fn lost_for_a_reason(evidence: &Evidence) -> Vec<String> {
    each_run(evidence, |record, _| {
        let explained = record.keeper_killed && record.run.reason.as_deref() == Some("keeper_lost");
        (is_lost(record) && !explained).then(|| format!("{:?}", record.run.message))
    })
}

fn outcomes(evidence: &Evidence) -> Vec<String> {
    each_run(evidence, |record @ Record { run, .. }, Witness { job, .. }| {
        let expected = match job.exit_code {
            _ if job.is_stopped() => ("stopped", Some("stopped_by_user"), run.exit_code),
            0 => ("succeeded", Some("exited"), Some(0)),
            code => ("failed", Some("exited"), Some(code)),
        };
        let found = (&*run.state, run.reason.as_deref(), run.exit_code);
        (!is_lost(record) && found != expected)
            .then(|| format!("{found:?}, not {expected:?}: {:?}", run.message))
    })
}

fn outputs(evidence: &Evidence) -> Vec<String> {
    each_run(evidence, |record, witness| {
        let (found, expected) = (record.output(), witness.job.output());
        let fits = |(found, expected): (&String, &String)| {
            found == expected || may_be_cut_short(record, witness) && expected.starts_with(found)
        };
        (!found.iter().zip(&expected).all(fits)).then(|| {
            format!("{:?} bytes, which are not the {:?} written", lengths(&found), lengths(&expected))
        })
    })
}

fn lengths(streams: &[String; 2]) -> [usize; 2] {
    streams.each_ref().map(String::len)
}

fn sequences(evidence: &Evidence) -> Vec<String> {
    each_run(evidence, |record @ Record { run, events, .. }, _| {
        let is_output = |kind: &&str| matches!(*kind, "stdout" | "stderr");
        let mut kinds: Vec<&str> = events.iter().map(|event| &*event.kind).collect();
        // These say how the keeper died.
        kinds.retain(|kind| *kind != "warning" || !is_lost(record));
        let shaped = match kinds.as_slice() {
            ["started", between @ .., "ended"] => between.iter().all(is_output),
            kinds => kinds == ["ended"],
        };
        let counted = events.iter().zip(1..).all(|(event, seq)| event.seq == seq);
        let agrees = events.last().is_some_and(|last| last.state.as_ref() == Some(&run.state));
        let listed =
            || events.iter().map(|event| format!("{} {}", event.seq, event.kind)).collect::<Vec<_>>();
        (!(shaped && counted && agrees)).then(|| listed().join(", "))
    })
}

fn callers_told(evidence: &Evidence) -> Vec<String> {
    let mut complaints = each_run(evidence, |record, Witness { job, told, .. }| {
        let told = told.as_ref().ok()?.as_ref()?;
        let found = [&told.stdout, &told.stderr].map(|bytes| String::from_utf8_lossy(bytes).into_owned());
        let [stdout, stderr] = record.output();
        let words =
            record.run.message.as_ref().map(|words| format!("pinfold: {words}\n")).unwrap_or_default();
        let code = if is_lost(record) { FAILED } else { job.exit_code };
        let (code, expected) = match job.style {
            Style::Foreground => (code, [stdout, stderr + &words]),
            Style::Logs => (0, [stdout, stderr]),
            Style::Wait => (code, [String::new(), words]),
            // A run that was lost before the stop came cannot be stopped.
            Style::Stop(_) if is_lost(record) => return None,
            Style::Stop(_) | Style::Api => (0, found.clone()),
        };
        (told.status.code() != Some(code) || found != expected).then(|| {
            let (sizes, last) = ((lengths(&found), lengths(&expected)), found[1].lines().last());
            format!(
                "{} for {code}, and {:?} bytes for {:?}; stderr ends {last:?}",
                told.status, sizes.0, sizes.1
            )
        })
    });
    let failure = |Witness { job, told, .. }: &Witness| {
        told.as_ref().err().map(|error| format!("{} ({:?}): {error:#}", job.name(), job.style))
    };
    complaints.extend(evidence.witnesses.iter().filter_map(failure));
    complaints
}

fn lifecycle(evidence: &Evidence) -> Vec<String> {
    let mut seen = HashMap::<_, Vec<_>>::new();
    for event in &evidence.lifecycle {
        seen.entry(&*event.run_id).or_default().push((&*event.kind, &*event.state));
    }
    let mut complaints = each_run(evidence, |Record { run, events, .. }, _| {
        let started = events.iter().any(|event| event.kind == "started").then_some(("started", "running"));
        let expected = [Some(("queued", "queued")), started, Some(("ended", &*run.state))];
        let found = seen.get(&*run.id).map_or(&[][..], Vec::as_slice);
        (!found.iter().eq(expected.iter().flatten())).then(|| format!("{found:?}"))
    });
    if seen.len() > evidence.records.len() {
        complaints.push(format!("it told of {} runs, and there are {}", seen.len(), evidence.records.len()));
    }
    complaints
}

fn no_process_left(evidence: &Evidence) -> Vec<String> {
    let mut complaints = each_run(evidence, |_, Witness { survivors, .. }| {
        (!survivors.is_empty()).then(|| format!("reported ended before {}", survivors.join(", ")))
    });
    complaints.extend(evidence.processes_left.iter().map(|process| format!("{process} is still there")));
    complaints
}

fn quiet_log(evidence: &Evidence) -> Vec<String> {
    let is_of_a_kill = |line: &str| {
        let mut killed = evidence.records.iter().filter(|record| record.keeper_killed);
        KEEPER_KILLED.iter().any(|words| line.contains(words))
            && killed.any(|record| line.ends_with(&record.run.id))
    };
    let lines = evidence.daemon_log.lines();
    lines.filter(|line| !line.contains("agent sandbox ON") && !is_of_a_kill(line)).map(String::from).collect()
}
