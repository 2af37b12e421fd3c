//! Turns the settings of srt, Anthropic's sandbox runtime, into a policy, and lists what does not carry over.

use std::path::Path;

use serde_json::{Map, Value};

use super::layer::path_problem;
use crate::model::{HostPattern, printable};

/// Each list of srt's, and the key that it becomes.
const LISTS: [(&str, &str, &str, &str); 7] = [
    ("filesystem", "allowRead", "files", "read"),
    ("filesystem", "allowWrite", "files", "write"),
    ("filesystem", "denyRead", "files", "deny"),
    ("filesystem", "denyWrite", "files", "protect"),
    ("network", "allowedDomains", "network", "allow"),
    ("network", "deniedDomains", "network", "deny"),
    ("network", "allowUnixSockets", "network", "sockets"),
];
const ADVICE: [(&str, &str); 5] = [
    ("network.allowAllUnixSockets", "name each socket in network.sockets"),
    (
        "network.allowLocalBinding",
        "a run can always listen on its own loopback, and network.publish shows a port outside",
    ),
    ("network.parentProxy", "set upstream_proxy in config.toml"),
    ("network.tlsTerminate", "the proxy ends TLS for the hosts of a [credentials] table"),
    ("credentials", "use a [credentials] table"),
];

pub struct Imported {
    pub policy: String,
    /// A sentence for each setting that is left out, or that means something else here.
    pub notes: Vec<String>,
}

pub fn import(mut settings: Map<String, Value>) -> Imported {
    let mut notes = vec!["srt lets a command read whatever is not denied, and pinfold only what is granted; add the rest to files.read".to_owned()];
    let mut lists =
        LISTS.map(|(section, name, _, key)| take_list(&mut settings, section, name, key, &mut notes));
    let [read, write, deny, protect, ..] = &mut lists;
    let within = |path: &String, above: &String| {
        plain(path).starts_with(plain(above)) && path.starts_with(['/', '~']) == above.starts_with(['/', '~'])
    };
    if take(&mut settings, "filesystem", "allowGitConfig") == Some(true.into()) {
        write.push(".git/config".into());
    }
    // Here the most specific rule wins, so what srt's wider or equal rule overrides must go.
    for path in write.extract_if(.., |path| protect.iter().any(|above| within(path, above))) {
        notes.push(format!("filesystem.allowWrite: {path:?} is left out, since denyWrite covers it"));
    }
    deny.retain(|path| !read.iter().any(|same| plain(same) == plain(path)));
    if !write.iter().any(|path| plain(path).as_os_str().is_empty()) {
        notes.push("srt would not let the command write its workspace; run it with --mode review".into());
    }
    write.retain(|path| !plain(path).as_os_str().is_empty());
    notes.extend(left_over(&settings));

    let mut policy = String::from("# From srt's settings.\n");
    for note in &notes {
        policy += &format!("# - {}\n", printable(note));
    }
    let mut tables = toml::Table::new();
    for ((.., table, key), entries) in LISTS.into_iter().zip(lists).filter(|(_, entries)| !entries.is_empty())
    {
        let table = tables.entry(table).or_insert(toml::Table::new().into());
        if let Some(table) = table.as_table_mut() {
            table.insert(key.into(), entries.into());
        }
    }
    Imported { policy: format!("{policy}\n{tables}"), notes }
}

fn take(settings: &mut Map<String, Value>, section: &str, name: &str) -> Option<Value> {
    settings.get_mut(section)?.as_object_mut()?.remove(name)
}

/// Removes one of [`LISTS`] from `settings`, and returns its valid entries. Each other entry gets a note.
fn take_list(
    settings: &mut Map<String, Value>,
    section: &str,
    name: &str,
    key: &str,
    notes: &mut Vec<String>,
) -> Vec<String> {
    let entries = match take(settings, section, name) {
        Some(Value::Array(entries)) => entries,
        Some(entry) => vec![entry],
        None => Vec::new(),
    };
    let mut valid = Vec::new();
    for entry in entries {
        let Value::String(entry) = entry else {
            notes.push(format!("{section}.{name}: an entry is not a string"));
            continue;
        };
        let problem = if section == "network" && key != "sockets" {
            entry.parse::<HostPattern>().err().map(|error| format!("is refused: {error}"))
        } else {
            path_problem(&entry).map(String::from)
        };
        match problem {
            Some(problem) => notes.push(format!("{section}.{name}: an entry {problem}")),
            None => valid.push(entry),
        }
    }
    valid
}

/// Without a leading `./`, so that the workspace itself is empty.
fn plain(path: &str) -> &Path {
    Path::new(path).strip_prefix(".").unwrap_or(Path::new(path))
}

/// By name alone: a value may be a password.
fn left_over(settings: &Map<String, Value>) -> Vec<String> {
    let is_set = |value: &Value| {
        ![Value::Null, false.into(), Value::Array(Vec::new()), Map::new().into()].contains(value)
    };
    let mut named = Vec::new();
    for (name, value) in settings {
        match value {
            Value::Object(section) if name == "network" || name == "filesystem" => {
                named.extend(section.iter().map(|(key, value)| (format!("{name}.{key}"), value)));
            }
            _ => named.push((name.clone(), value)),
        }
    }
    let note = |(name, value): (String, &Value)| {
        let advice = ADVICE.iter().find(|(known, _)| *known == name).map(|(_, advice)| format!("; {advice}"));
        let subject = match value {
            Value::Object(parts) if name == "credentials" => {
                parts.keys().map(|key| format!("{name}.{key}")).collect::<Vec<_>>().join(", ")
            }
            _ => name,
        };
        format!("{subject} is not carried over{}", advice.unwrap_or_default())
    };
    named.into_iter().filter(|(_, value)| is_set(value)).map(note).collect()
}
