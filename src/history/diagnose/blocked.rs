//! Causes in the policy: a host or a path that the run was denied, and the policy that would allow them.

use std::collections::{BTreeMap, BTreeSet};

use super::case::{Case, Finding, excerpt, text_of};
use crate::model::{Denial, DenialKind, Event, EventKind, PolicyLine, printable};

/// The first denial of each target that could be to blame.
fn suspects<'a>(case: &Case<'a>) -> Vec<(&'a Event, &'a Denial)> {
    // A host that the CLI tries for itself may also be one that the agent's own command needed.
    let is_named_by_a_failure = |denial: &Denial| {
        let host = denial.target.rsplit_once(':').map_or(&*denial.target, |(host, _)| host);
        case.events.iter().any(|event| match &event.kind {
            EventKind::ToolFinished { ok: false, tool_id, .. } => {
                [event].into_iter().chain(case.start_of(tool_id)).any(|event| text_of(event).contains(host))
            }
            _ => false,
        })
    };
    let mut seen = BTreeSet::new();
    let denials = case.events.iter().filter_map(|event| match &event.kind {
        EventKind::Denied(denial) if seen.insert(&denial.target) => Some((event, denial)),
        _ => None,
    });
    denials.filter(|(_, denial)| !denial.incidental || is_named_by_a_failure(denial)).collect()
}

pub fn host(case: &Case) -> Option<Finding> {
    of_kind(case, |kind| kind != DenialKind::File)
}

pub fn path(case: &Case) -> Option<Finding> {
    let found = of_kind(case, |kind| kind == DenialKind::File)?;
    Some(Finding {
        summary: format!("{}; this is inferred from the run's error output", found.summary),
        ..found.inferred()
    })
}

fn of_kind(case: &Case, wanted: impl Fn(DenialKind) -> bool) -> Option<Finding> {
    let mut found = suspects(case);
    found.retain(|(_, denial)| wanted(denial.kind));
    let (_, last) = found.last()?;
    let more = if found.len() > 1 { format!(", and {} more", found.len() - 1) } else { String::new() };
    let remedy = match &last.allowed_by {
        Some(PolicyLine { key, value }) => {
            format!("{}, or in a policy: {key} = [{}]", last.remedy, quoted(value))
        }
        None => last.remedy.clone(),
    };
    let mut summary = format!("the policy blocked {} ({}){more}", last.target, last.rule);
    // The block may have nothing to do with it, and its reader can tell.
    let error = case.last(|kind| matches!(kind, EventKind::Result { .. }));
    let error = error.filter(|event| matches!(event.kind, EventKind::Result { ok: false, .. }));
    summary.extend(
        error.map(|event| format!(", and {} then reported {:?}", case.name(), excerpt(&text_of(event)))),
    );
    let evidence = error.into_iter().chain(found.iter().rev().map(|(event, _)| *event));
    Some(Finding::environment(summary).shown_by(evidence).mended_by(remedy))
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
        lines
            .extend((table == "files").then(|| {
                "# Inferred from what the run printed. Check each path before you grant it.".into()
            }));
        lines.extend(
            keys.into_iter().map(|(key, values)| format!("{} = [{}]", printable(key), values.join(", "))),
        );
        text.push(lines.join("\n") + "\n");
    }
    Some(text.join("\n")).filter(|text| !text.is_empty())
}

/// A JSON string is a TOML one too, and is always on one line.
fn quoted(value: &str) -> String {
    serde_json::Value::from(value).to_string().replace('\x7f', "\\u007f")
}
