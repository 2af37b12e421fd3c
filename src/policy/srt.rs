//! Turns the settings of srt, Anthropic's sandbox runtime, into a policy, and lists what does not carry over.

use std::{net::Ipv4Addr, path::Path};

use serde_json::{Map, Value};

use super::{address::local_kind, layer::path_problem};
use crate::model::{Glob, Host, HostPattern, Target, printable};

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
/// The differences that no setting of srt's causes.
const ALWAYS: [&str; 3] = [
    "srt lets a command read whatever is not denied, and pinfold only what is granted; add the rest to files.read",
    "srt gives a command your home and all your variables; a run has a private home, and only the variables in env.pass",
    "srt always keeps .gitmodules, .gitconfig, .ripgreprc and shells' start-up files read-only; add to files.protect those that you have",
];
const ADVICE: [(&str, &str); 5] = [
    ("network.allowAllUnixSockets", "name each socket in network.sockets"),
    (
        "network.allowLocalBinding",
        "on Linux a run can always listen on its own loopback, and network.publish shows a port outside; on macOS, set network.listen = true",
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
    let mut notes: Vec<_> = ALWAYS.map(String::from).into();
    let mut lists =
        LISTS.map(|(section, name, _, key)| take_list(&mut settings, section, name, key, &mut notes));
    let [read, write, deny, protect, allow, deny_hosts, sockets] = &mut lists;
    let opens_git_config = take(&mut settings, "filesystem", "allowGitConfig") == Some(true.into());
    fit_paths([read, write, deny, protect], opens_git_config, &mut notes);
    fit_hosts(allow, &mut notes);
    deny_hosts.extend(take_list(&mut settings, "network", "deniedResolvedAddresses", "deny", &mut notes));
    if !sockets.is_empty() {
        notes.push("network.allowUnixSockets: srt ignores it on Linux, but pinfold opens these sockets; an entry must be a socket, and not a directory".into());
    }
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

/// Leaves out the entries that open more in pinfold than in srt.
fn fit_hosts(allow: &mut Vec<String>, notes: &mut Vec<String>) {
    let mut has_name = false;
    allow.retain(|entry| {
        let mut note = |text: &str| notes.push(format!("network.allowedDomains: {entry:?} {text}"));
        let below = entry.trim().strip_prefix("*.");
        let Ok(Target { host, .. }) = below.unwrap_or(entry).parse() else {
            note("is left out, since srt refuses so wide a pattern");
            return false;
        };
        let is_loopback = match &host {
            Host::Name(name) => host.is_localhost() || name.ends_with(".localhost"),
            Host::Address(address) => local_kind(*address, &[]) == local_kind(Ipv4Addr::LOCALHOST.into(), &[]),
        };
        match host {
            _ if is_loopback => note(
                "is left out, since srt on Linux keeps a command's loopback traffic inside the sandbox. A run reaches its own servers without a rule; for a port of the host, use network.forward",
            ),
            Host::Address(address) if local_kind(address, &[]).is_some() => {
                note("opens a local address, which srt tells most programs to try without its proxy, and so in vain");
            }
            Host::Address(_) => {}
            Host::Name(_) => has_name = true,
        }
        !is_loopback
    });
    if has_name {
        notes.push("srt lets an allowed name resolve to a private address; pinfold also needs that address or its range in network.allow".into());
    }
}

/// In srt, a `denyWrite` beats any `allowWrite`, and an `allowRead` only lifts a `denyRead`. Here the most specific
/// rule wins, and `deny` wins a tie.
fn fit_paths(
    [read, write, deny, protect]: [&mut Vec<String>; 4],
    opens_git_config: bool,
    notes: &mut Vec<String>,
) {
    let is_in = |path: &str, list: &[String]| list.iter().any(|above| is_within(path, above));
    for (name, list) in [("allowRead", &mut *read), ("allowWrite", &mut *write)] {
        for path in list.extract_if(.., |path| {
            is_in(path, &["/dev".into(), "/proc".into()]) && !path.starts_with("/dev/shm/")
        }) {
            notes.push(format!(
                "filesystem.{name}: {path:?} is left out, since a run has its own /dev and /proc; files.devices grants a device"
            ));
        }
    }
    if opens_git_config && is_in(".git/config", write) {
        write.push(".git/config".into());
    } else if opens_git_config {
        notes.push(
            "filesystem.allowGitConfig is left out, since no relative allowWrite covers .git/config".into(),
        );
    }
    for path in write.extract_if(.., |path| is_in(path, protect)) {
        notes.push(format!("filesystem.allowWrite: {path:?} is left out, since denyWrite covers it"));
    }
    if write
        .iter()
        .any(|path| !is_workspace(path) && protect.iter().any(|other| anchor(path) != anchor(other)))
    {
        notes.push("allowWrite and denyWrite mix relative, absolute or ~ paths; remove any files.write that lies inside a files.protect, since here it would win".into());
    }
    deny.retain(|path| !read.iter().any(|same| plain(same) == plain(path)));
    // Here it would make a part of a writable tree read-only.
    read.retain(|path| is_in(path, deny) || !is_in(path, write));
    for (name, list) in [("allowRead", &*read), ("allowWrite", &*write)] {
        for path in list.iter().filter(|path| deny.iter().any(|denied| matches(denied, plain(path)))) {
            notes.push(format!(
                "filesystem.{name}: {path:?} stays denied, since a denyRead matches that very path"
            ));
        }
    }
    note_differences([read, write, deny, protect], notes);
    if !write.iter().any(|path| is_workspace(path)) {
        notes.push("srt would not let the command write its workspace; run it with --mode review".into());
    }
    write.retain(|path| !is_workspace(path));
    for list in [read, write, deny, protect] {
        *list = list.iter().flat_map(|path| as_globs(path)).collect();
    }
}

/// Notes the rules that carry over with another meaning.
fn note_differences(lists @ [_, write, _, protect]: [&[String]; 4], notes: &mut Vec<String>) {
    let all = lists.concat();
    let mut note = |text: &str| notes.push(text.into());
    if write.iter().chain(protect).any(|path| has_wildcard(path.trim_end_matches("/**"))) {
        note(
            "srt on Linux skips a glob in allowWrite and denyWrite; pinfold applies it, as srt does on macOS",
        );
    }
    if all.iter().any(|path| has_wildcard(&plain(path).to_string_lossy())) {
        note("pinfold expands a glob at launch, so the glob does not match a file that appears later");
    }
    if all.iter().any(|path| path.contains("[!") || path.contains("[^")) {
        note("in a glob, srt reads [! and [^ as plain characters of a set, and pinfold as its negation");
    }
    if !protect.is_empty() {
        note(
            "filesystem.denyWrite becomes files.protect: under bwrap a write may go to a private copy that waits for `pinfold apply`, and Landlock only reports it",
        );
    }
}

/// srt's pattern in pinfold's syntax. In srt braces are plain text, and `**` spans directories inside a name too.
pub(crate) fn as_globs(path: &str) -> Vec<String> {
    let mut names = Vec::new();
    for name in path.split('/') {
        let mut name = name.to_owned();
        if name.contains('{') || has_wildcard(&name) {
            name = name.replace('\\', "\\\\").replace('{', "\\{").replace('}', "\\}");
        }
        names.push(name);
    }
    let escaped = names.join("/");
    let spanning = names.iter().position(|name| name.contains("**") && name != "**");
    let globs = match spanning {
        None => vec![escaped],
        Some(at) => {
            let with = |stars: &str| {
                let mut names = names.clone();
                names[at] = names[at].replacen("**", stars, 1);
                names.join("/")
            };
            vec![with("*"), with("*/**/*")]
        }
    };
    if globs.iter().any(|glob| path_problem(glob).is_some()) { vec![path.into()] } else { globs }
}

fn has_wildcard(path: &str) -> bool {
    path.contains(['*', '?', '['])
}

/// Where a path starts: at the root, the home, or else the workspace.
fn anchor(path: &str) -> Option<char> {
    path.chars().next().filter(|first| ['/', '~'].contains(first))
}

fn is_workspace(path: &str) -> bool {
    plain(path).as_os_str().is_empty()
}

fn is_within(path: &str, above: &str) -> bool {
    let leaves = is_workspace(above) && plain(path).starts_with("..");
    anchor(path) == anchor(above) && !leaves && plain(path).ancestors().any(|part| matches(above, part))
}

fn matches(pattern: &str, path: &Path) -> bool {
    let pattern = plain(pattern);
    let text = pattern.to_string_lossy();
    let is_match =
        |glob: &String| Glob::new(glob, true).is_ok_and(|glob| glob.matches(&path.to_string_lossy()));
    pattern == path
        || (has_wildcard(&text) && !path.as_os_str().is_empty() && as_globs(&text).iter().any(is_match))
}

/// Without a leading `./`, so that the workspace itself is empty, and without an end that matches all below.
fn plain(path: &str) -> &Path {
    let path = Path::new(path).strip_prefix(".").unwrap_or(Path::new(path));
    let mut bare = if path.ends_with("**/*") { path.parent().unwrap_or(path) } else { path };
    while bare.ends_with("**") {
        bare = bare.parent().unwrap_or("".as_ref());
    }
    bare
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
