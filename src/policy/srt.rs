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
    let mut lists = LISTS.map(|(section, name, _, key)| {
        let found =
            settings.get_mut(section).and_then(Value::as_object_mut).and_then(|section| section.remove(name));
        let entries = found.map_or(Vec::new(), |found| found.as_array().cloned().unwrap_or(vec![found]));
        let fit = |entry: Value| {
            let problem = match entry.as_str() {
                None => Some("is not a string".into()),
                Some(host) if section == "network" && key != "sockets" => {
                    host.parse::<HostPattern>().err().map(|error| format!("is refused: {error}"))
                }
                Some(path) => path_problem(path).map(String::from),
            };
            notes.extend(problem.as_ref().map(|problem| format!("{section}.{name}: an entry {problem}")));
            entry.as_str().filter(|_| problem.is_none()).map(String::from)
        };
        entries.into_iter().filter_map(fit).collect::<Vec<_>>()
    });
    let [read, write, deny, protect, ..] = &mut lists;
    let within = |path: &String, above: &String| {
        plain(path).starts_with(plain(above)) && path.starts_with(['/', '~']) == above.starts_with(['/', '~'])
    };
    if settings
        .get_mut("filesystem")
        .and_then(Value::as_object_mut)
        .and_then(|it| it.remove("allowGitConfig"))
        == Some(true.into())
    {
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
    notes.iter().for_each(|note| policy += &format!("# - {}\n", printable(note)));
    let mut tables = toml::Table::new();
    for ((.., table, key), entries) in LISTS.into_iter().zip(lists).filter(|(_, entries)| !entries.is_empty())
    {
        let table = tables.entry(table).or_insert(toml::Table::new().into());
        table.as_table_mut().map(|table| table.insert(key.into(), entries.into()));
    }
    Imported { policy: format!("{policy}\n{tables}"), notes }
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
    let named = settings.iter().flat_map(|(name, value)| {
        match value.as_object().filter(|_| matches!(&**name, "network" | "filesystem")) {
            Some(section) => section.iter().map(|(key, value)| (format!("{name}.{key}"), value)).collect(),
            None => vec![(name.clone(), value)],
        }
    });
    let note = |(name, value): (String, &Value)| {
        let parts = value
            .as_object()
            .filter(|_| name == "credentials")
            .map(|it| it.keys().map(|key| format!("{name}.{key}")).collect::<Vec<_>>().join(", "));
        let advice = ADVICE.iter().find(|(known, _)| *known == name).map(|(_, advice)| format!("; {advice}"));
        format!("{} is not carried over{}", parts.unwrap_or(name), advice.unwrap_or_default())
    };
    named.filter(|(_, value)| is_set(value)).map(note).collect()
}
