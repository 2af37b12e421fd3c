//! What `pinfold run` says on stderr when its run has ended.

use crate::{
    cli::{
        Failure,
        print::{self, changes, words},
    },
    model::{ChangeCounts, Denial, DenialKind, Outcome, Protection, Run, State},
};

const MAX_BLOCKED_LINES: usize = 10;
/// Of the paths in one line.
const MAX_NAMED: usize = 5;

/// Says what pinfold blocked or holds, and why it ended the run if it did.
pub fn report_end(run: &Run) -> Result<Outcome, Failure> {
    report_blocked_and_held(run);
    let outcome = outcome_of(run)?;
    if let Some(message) = &outcome.message {
        print::say(message);
    }
    report_changes(run);
    Ok(outcome)
}

pub fn report_changes(run: &Run) {
    if let Some(counts) = run.checkpoints.and_then(|it| it.changes)
        && counts != ChangeCounts::default()
    {
        print::say(format!("{}; pinfold diff {}", changes::summary(&counts), run.id));
    }
}

pub fn outcome_of(run: &Run) -> Result<Outcome, Failure> {
    run.outcome()
        .ok_or_else(|| Failure::Usage(format!("the events of run {} stopped before its end", run.id)))
}

pub fn report_blocked_and_held(run: &Run) {
    report_denials(run);
    report_protected_files(run);
}

fn report_denials(run: &Run) {
    // git's own words do not show that the sandbox is the cause. An agent's run can succeed although its git failed.
    let may_matter = run.state != State::Succeeded || run.adapter.is_some() || run.tty;
    let is_shown =
        |denial: &Denial| if denial.inferred { may_matter && denial.is_gits() } else { !denial.incidental };
    let seen: Vec<_> = run.denials.iter().filter(|it| is_shown(&it.denial)).collect();
    for denial in seen.iter().take(MAX_BLOCKED_LINES) {
        print::say(format!("blocked {}", words::denial(denial)));
    }
    if seen.len() > MAX_BLOCKED_LINES {
        print::say(format!("the sandbox blocked more targets; `pinfold events {}` lists them", run.id));
    }
    // An interactive shell or agent exits with 0, whatever its commands did.
    if may_matter {
        report_hidden_paths(run);
    }
    // git may exit with 0 after such an error, so these are shown for any run.
    for denial in run.denials.iter().map(|it| &it.denial).filter(|it| it.is_mounts()).take(MAX_BLOCKED_LINES)
    {
        print::say(format!("{}; {}", denial.rule, denial.remedy));
    }
}

/// One line for the paths that a flag would show, and one for the rest.
fn report_hidden_paths(run: &Run) {
    let denials = run.denials.iter().rev().map(|it| &it.denial);
    let hidden =
        denials.filter(|it| it.inferred && it.kind == DenialKind::File && !it.is_gits() && !it.is_mounts());
    let (with_flags, others): (Vec<_>, Vec<_>) = hidden.partition(|it| it.allowed_by.is_some());
    for (denials, most, lead) in [(with_flags, MAX_NAMED, "to allow it: "), (others, 1, "")] {
        let (mut targets, mut remedies) = (Vec::new(), Vec::new());
        for denial in denials.iter().take(most) {
            targets.push(&*denial.target);
            if !remedies.contains(&&*denial.remedy) {
                remedies.push(&*denial.remedy);
            }
        }
        let more = match denials.len() - targets.len() {
            0 => String::new(),
            more => format!("; `pinfold show {}` lists {more} more", run.id),
        };
        if !targets.is_empty() {
            print::say(format!(
                "blocked {} (inferred); {lead}{}{more}",
                targets.join(", "),
                remedies.join(" ")
            ));
        }
    }
}

fn report_protected_files(run: &Run) {
    // Cloning a submodule makes these files, and the keeper holds whatever in them could run code.
    let is_routine = |path: &str| path.ends_with(".sample") || path.contains("/.git/modules/");
    let mut tampered = run.tampered.clone();
    tampered.retain(|path| !is_routine(path) && !run.held.contains(path));
    // Where `protect` is a gap, every write to a protected file is real, and only the run's record lists them.
    if run.sandbox.enforced.contains(&Protection::Protect) && !tampered.is_empty() {
        print::say(format!(
            "protected files appeared or changed on the host during the run: {}. Unless that was you, review them",
            list(&tampered, run)
        ));
    }
    if !run.held.is_empty() {
        let is_in_work_tree = run.held.iter().any(|path| !path.contains("/.git/"));
        let meanwhile = if is_in_work_tree { ", and until then your own git sees the old files" } else { "" };
        print::say(format!(
            "changes to protected files are held: {}. `pinfold apply {}` reviews and applies them{meanwhile}",
            list(&run.held, run),
            run.id
        ));
    }
}

fn list(paths: &[String], run: &Run) -> String {
    let names: Vec<_> = paths.iter().take(MAX_NAMED).map(|path| words::in_workspace(path, run)).collect();
    names.join(", ") + if paths.len() > MAX_NAMED { " and more" } else { "" }
}
