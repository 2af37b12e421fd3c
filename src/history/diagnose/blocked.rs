//! Causes in the policy: a host or a path that the run was denied, and the policy that would allow them.

use std::collections::{BTreeMap, BTreeSet};

use super::case::{Case, RunFinding, excerpt, text_of};
use crate::model::{Concern, Denial, DenialKind, Event, EventKind, HostPattern, PolicyLine, printable};

/// Of the flags for other paths than the last one that was blocked.
const MAX_FLAGS: usize = 5;

/// The first denial of each target that could be to blame.
fn suspects<'a>(case: &Case<'a>) -> Vec<(&'a Event, &'a Denial)> {
    // A host that the CLI tries for itself may also be one that the agent's own command needed.
    let is_named_by_a_failure = |denial: &Denial| {
        let host = denial.target.rsplit_once(':').map_or(&*denial.target, |(host, _)| host);
        case.events.iter().any(|event| match &event.kind {
            EventKind::ToolFinished { ok: false, tool_id, .. } => {
                [event].into_iter().chain(case.call_start(tool_id)).any(|event| text_of(event).contains(host))
            }
            _ => false,
        })
    };
    let mut seen = BTreeSet::new();
    let denials = case.events.iter().filter_map(|event| match &event.kind {
        EventKind::Denied(denial) if is_mended(case, event.seq, denial) => None,
        EventKind::Denied(denial) if seen.insert(&denial.target) => Some((event, denial)),
        _ => None,
    });
    denials.filter(|(_, denial)| !denial.incidental || is_named_by_a_failure(denial)).collect()
}

/// Whether a live grant has allowed it since.
fn is_mended(case: &Case, seq: u64, denial: &Denial) -> bool {
    let host = denial.target.parse::<HostPattern>().ok().filter(|_| denial.kind == DenialKind::Network);
    case.events.iter().filter(|later| later.seq > seq).any(|later| {
        let EventKind::Granted { grants, .. } = &later.kind else { return false };
        let is_named = |line: &PolicyLine| {
            grants.files.write.contains(&line.value)
                || line.key == "files.read" && grants.files.read.contains(&line.value)
        };
        // A lookup that was refused names no port.
        let covers = |host: &HostPattern| {
            grants.network.allow.iter().any(|allowed| allowed.covers(host) || host.covers(allowed))
        };
        host.as_ref().is_some_and(covers) || denial.allowed_by.as_ref().is_some_and(is_named)
    })
}

pub fn host(case: &Case) -> Option<RunFinding> {
    let mut finding = of_kind(case, |kind| kind != DenialKind::File)?;
    // The host may be only a name for another.
    if let Some((event, hidden)) = suspects(case).into_iter().find(|(_, denial)| denial.is_sshs()) {
        finding.summary += &format!("; {} is hidden from ssh too", hidden.target);
        finding.remedy =
            finding.remedy.map(|remedy| format!("first {}; then, if still needed, {remedy}", hidden.remedy));
        finding.evidence.push(event.clone());
    }
    Some(finding)
}

pub fn path(case: &Case) -> Option<RunFinding> {
    let mut finding = of_kind(case, |kind| kind == DenialKind::File)?;
    finding.summary += "; this is inferred from the run's error output";
    Some(finding.inferred())
}

pub fn certificate(case: &Case) -> Option<RunFinding> {
    let warning = case.warning(Concern::Certificate)?;
    let remedy = "pass those variables on to the program; if it has a trust store of its own, add the run's \
                  $SSL_CERT_FILE to that";
    Some(RunFinding::environment(text_of(warning)).with_evidence([warning]).with_remedy(remedy))
}

/// Adds what was blocked to the finding for a run that succeeded, because a command can fail to reach a host or a
/// file and still exit with 0.
pub fn add_to_success(case: &Case, success: &mut RunFinding) {
    let mut remedies = Vec::new();
    for blocked in [host(case), super::seatbelt::limit(case), path(case)].into_iter().flatten() {
        success.summary += if remedies.is_empty() { ", but " } else { "; also, " };
        success.summary += &blocked.summary;
        success.evidence.extend(blocked.evidence);
        success.inferred |= blocked.inferred;
        remedies.extend(blocked.remedy);
    }
    success.evidence.sort_by_key(|event| event.seq);
    success.evidence.dedup_by_key(|event| event.seq);
    if !remedies.is_empty() {
        success.remedy = Some(format!("if the run needs what was blocked: {}", remedies.join("; and ")));
    } else if let Some(incidental) = case.run.denials.iter().find(|it| it.denial.incidental) {
        let Denial { target, remedy, .. } = &incidental.denial;
        success.summary += &format!("; the policy blocked {target}, which {} works without", case.name());
        success.remedy = Some(format!("nothing is needed; to allow the host anyway: {remedy}"));
    }
}

fn of_kind(case: &Case, wanted: impl Fn(DenialKind) -> bool) -> Option<RunFinding> {
    let mut found = suspects(case);
    found.retain(|(_, denial)| wanted(denial.kind));
    // What git lacks is a cause, and other errors tend to follow from it.
    found.sort_by_key(|(_, denial)| denial.is_gits());
    let (_, last) = found.last()?;
    let mut summary = format!("the policy blocked {} ({})", last.target, last.rule);
    let mut remedy = last.remedy.clone();
    if let Some(PolicyLine { key, value }) = &last.allowed_by
        && key != "network.sockets"
    {
        remedy += &format!(", or in a policy: {key} = [{}]", quoted(value));
    }
    if let (Some(task), true) = (&case.run.task, last.remedy.starts_with("--")) {
        remedy = format!("pinfold task follow-up {task} --keep {} 'Try again'", last.remedy);
    }
    if let Some(command) = last.live_remedy.as_ref().filter(|_| !case.run.state.is_final()) {
        remedy = format!("`{command}` allows it now; for a later run, {remedy}");
    }
    if found.len() > 1 {
        summary += &format!(", and {} more", found.len() - 1);
        let mut flags = Vec::new();
        for (_, other) in found.iter().rev() {
            let is_flag = other.kind == DenialKind::File && other.allowed_by.is_some();
            let is_new = other.remedy != last.remedy && !flags.contains(&&*other.remedy);
            if is_flag && is_new && flags.len() < MAX_FLAGS {
                flags.push(&*other.remedy);
            }
        }
        if !flags.is_empty() {
            remedy += &format!("; also {}", flags.join(" "));
        }
        remedy += &format!("; `pinfold show {}` says how to allow each of the others", case.run.id);
    }
    // The error may have nothing to do with the denial. Quoting the error lets the reader decide.
    let error = case.last_result().filter(|event| matches!(event.kind, EventKind::Result { ok: false, .. }));
    if let Some(error) = error {
        summary += &format!(", and {} then reported {:?}", case.name(), excerpt(&text_of(error)));
    }
    let evidence = error.into_iter().chain(found.iter().rev().map(|(event, _)| *event));
    Some(RunFinding::environment(summary).with_evidence(evidence).with_remedy(remedy))
}

/// `None` if adding to a policy would change nothing.
pub fn policy(case: &Case) -> Option<String> {
    let suspects = suspects(case);
    let lines: BTreeSet<_> = suspects.iter().filter_map(|(_, denial)| denial.allowed_by.as_ref()).collect();
    let is_covered = |line: &PolicyLine| {
        let covers = |other: &&PolicyLine| {
            *other != line
                && [&*line.key, "files.write"].contains(&&*other.key)
                && std::path::Path::new(&line.value).starts_with(&other.value)
        };
        line.key.starts_with("files.") && lines.iter().any(covers)
    };
    let mut tables: BTreeMap<&str, BTreeMap<&str, Vec<String>>> = BTreeMap::new();
    for line in lines.iter().filter(|line| !is_covered(line)) {
        let (table, key) = line.key.rsplit_once('.')?;
        // A path is a glob in a policy, and must match only itself.
        let value = if table == "files" { globset::escape(&line.value) } else { line.value.clone() };
        tables.entry(table).or_default().entry(key).or_default().push(quoted(&value));
    }
    let mut text = Vec::new();
    for (table, keys) in tables {
        let mut lines = vec![format!("[{}]", printable(table))];
        if table == "files" {
            lines.push("# Inferred from what the run printed. Check each path before you grant it.".into());
        }
        for (key, values) in keys {
            lines.push(format!("{} = [{}]", printable(key), values.join(", ")));
        }
        text.push(lines.join("\n") + "\n");
    }
    if text.is_empty() { None } else { Some(text.join("\n")) }
}

/// A JSON string is a TOML one too, and is always on one line.
fn quoted(value: &str) -> String {
    serde_json::Value::from(value).to_string().replace('\x7f', "\\u007f")
}
