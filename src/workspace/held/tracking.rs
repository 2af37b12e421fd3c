//! Decides which changes to git's config reach the host without a review: those that say which branch of an existing
//! remote a local branch follows. Pure.

use std::collections::BTreeMap;

use crate::workspace::git_config::{
    edit::{EditableConfig, Key, Values},
    parse::unquote,
};

const KEYS: [&str; 3] = ["remote", "merge", "rebase"];
/// As a branch's remote, this is the repository itself.
const LOCAL: &[u8] = b".";
const MAX_NAME: usize = 1024;

type Settings = BTreeMap<Key, Values>;

/// The changes from `given` to `now` that may be made in `host`, which is the real config from before the run.
/// A branch's tracking is carried whole or not at all.
pub fn carried(host: &EditableConfig, given: &EditableConfig, now: &EditableConfig) -> Settings {
    let (before, after) = (host.values(), now.values());
    let mut carried = Settings::new();
    for key in given.changes(now).keys().filter(|key| is_tracking(key)) {
        let Some(branch) = &key.subsection else { continue };
        if is_allowed(branch, &before, &after) {
            for name in KEYS {
                let key = key_of("branch", branch, name);
                // Written anew, so that git cannot read the value in any other way than it was read here.
                let values = values_of(&after, &key).iter().map(|value| Some(quote(value))).collect();
                if before.get(&key) != after.get(&key) {
                    carried.insert(key, values);
                }
            }
        }
    }
    carried
}

/// Whether `later` differs from `earlier` only in tracking that would be carried over.
pub fn differs_only_in_tracking(earlier: &EditableConfig, later: &EditableConfig) -> bool {
    let changes = earlier.changes(later);
    !changes.is_empty() && changes == carried(earlier, earlier, later)
}

fn is_tracking(key: &Key) -> bool {
    key.section == "branch" && KEYS.contains(&key.name.as_str())
}

fn is_allowed(branch: &[u8], before: &Settings, after: &Settings) -> bool {
    let has_remote = |settings: &Settings, name: &[u8]| settings.contains_key(&key_of("remote", name, "url"));
    let [remote, merge, rebase] = KEYS.map(|name| values_of(after, &key_of("branch", branch, name)));
    let former_remote = values_of(before, &key_of("branch", branch, "remote"));
    let is_remote_allowed = match &remote[..] {
        // When a remote is removed, its branches lose their tracking. Both wait for the user.
        [] => former_remote.iter().all(|name| has_remote(after, name) || !has_remote(before, name)),
        // The user's pushes of a branch that had a remote would go nowhere.
        [name] if name == LOCAL => former_remote.iter().all(|former| former == LOCAL),
        [name] => is_name(name) && has_remote(before, name),
        _ => false,
    };
    let is_merge_allowed = match &merge[..] {
        [] => true,
        [name] => is_name(name) && name.starts_with(b"refs/"),
        _ => false,
    };
    let is_rebase_allowed = match &rebase[..] {
        [] => true,
        [value] => matches!(&value[..], b"true" | b"false" | b"merges"),
        _ => false,
    };
    is_name(branch) && is_remote_allowed && is_merge_allowed && is_rebase_allowed
}

/// Whether `name` is a plain name of a ref or a remote, and so neither an option, a refspec nor a URL.
fn is_name(name: &[u8]) -> bool {
    let is_special = |byte: &u8| byte.is_ascii_control() || b" ~^:?*[\\\"".contains(byte);
    (1..=MAX_NAME).contains(&name.len()) && !name.starts_with(b"-") && !name.iter().any(is_special)
}

fn key_of(section: &str, subsection: &[u8], name: &str) -> Key {
    Key { section: section.into(), subsection: Some(subsection.into()), name: name.into() }
}

/// A key without `=` gives an empty value, which is never allowed.
fn values_of(settings: &Settings, key: &Key) -> Vec<Vec<u8>> {
    settings
        .get(key)
        .into_iter()
        .flatten()
        .map(|value| unquote(value.as_deref().unwrap_or_default()))
        .collect()
}

fn quote(value: &[u8]) -> Vec<u8> {
    if value.contains(&b'#') || value.contains(&b';') { [b"\"", value, b"\""].concat() } else { value.into() }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_tracking_of_a_remote_that_existed_is_carried() {
        let remote = "[remote \"origin\"]\nurl = /srv/a\n";
        let host = format!("{remote}[branch \"main\"]\nremote = origin\nmerge = refs/heads/main\n");
        let with = |more: &str| format!("{host}{more}");
        let cases = [
            (
                with("[branch \"a\"]\nremote = origin\nmerge = refs/heads/a\nrebase = true"),
                "merge rebase remote",
            ),
            (with("[branch \"a#1\"]\nremote = origin\nmerge = \"refs/heads/a#1\""), "merge remote"),
            (with("[branch \"a\"]\nremote = .\nmerge = refs/heads/main"), "merge remote"),
            (with("[branch \"a\"]\nremote = origin\npushRemote = /srv/b"), "remote"),
            (remote.into(), "merge remote"),
            (String::new(), ""),
            (with("[remote \"new\"]\nurl = /srv/b\n[branch \"a\"]\nremote = new\nmerge = refs/heads/a"), ""),
            (with("[branch \"a\"]\nremote = /srv/b\nmerge = refs/heads/a"), ""),
            (with("[branch \"a\"]\nremote = origin\nmerge = refs/heads/a:refs/heads/main"), ""),
            (with("[branch \"a\"]\nremote = origin\nmerge = \"refs/a\\n[core]\""), ""),
            (with("[branch \"a\"]\nremote = origin\nrebase = interactive"), ""),
            (with("[branch \"main\"]\nremote = /srv/b"), ""),
            (host.replace("remote = origin", "remote = ."), ""),
            (with("[core]\nfsmonitor = x\n[branch \"main\"]\nmergeOptions = -s x"), ""),
        ];
        let host = EditableConfig::parse(host.as_bytes()).unwrap();
        for (now, expected) in cases {
            let carried = carried(&host, &host, &EditableConfig::parse(now.as_bytes()).unwrap());
            let names: Vec<_> = carried.keys().map(|key| key.name.as_str()).collect();
            assert_eq!(names.join(" "), expected, "{now}");
        }
    }
}
