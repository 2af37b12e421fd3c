//! What each of git's keys is, as far as a run is concerned. Pure.

use crate::workspace::git_config::parse::ConfigEntry;

/// The keys that hold no command, no secret and no file. Each line is `SECTION: KEY...`. `SECTION.*` has any
/// subsection, and `*` is any key. Keys are listed one by one, since people also set such keys as `user.password`.
const PLAIN: &str = include_str!("keys.txt");

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Kind {
    Plain,
    Alias,
    /// Names the file of ignore patterns or of attributes. Without it, git adds or removes other files.
    Patterns,
    /// Names another file that git only reads.
    File,
    /// A command that the attribute of this name selects.
    Driver(&'static str),
    Hooks,
    Template,
    /// A program that signs, or that picks the key.
    Signer,
    /// Another command, without which git gives another result and does not fail.
    Consequential,
    /// Anything else: an editor, a pager, a credential, a key of some other program.
    Other,
}

pub fn kind_of(entry: &ConfigEntry) -> Kind {
    match (&*entry.section, entry.subsection.as_deref(), entry.key.as_str()) {
        ("alias", None, _) | ("alias", Some(_), "command") => Kind::Alias,
        ("core", None, "excludesfile" | "attributesfile") => Kind::Patterns,
        ("commit", None, "template")
        | ("mailmap", None, "file")
        | ("blame", None, "ignorerevsfile")
        | ("diff", None, "orderfile")
        | ("format", None, "signaturefile")
        | ("fsck", None, "skiplist")
        | ("fetch" | "receive", Some(b"fsck"), "skiplist")
        | ("http", _, "sslcainfo")
        | ("gpg", Some(b"ssh"), "allowedsignersfile" | "revocationfile") => Kind::File,
        ("filter", Some(_), "clean" | "smudge" | "process") => Kind::Driver("filter"),
        ("diff", Some(_), "textconv" | "command") => Kind::Driver("diff"),
        ("merge", Some(_), "driver") => Kind::Driver("merge"),
        ("core", None, "hookspath") => Kind::Hooks,
        ("init", None, "templatedir") => Kind::Template,
        ("gpg", _, "program" | "defaultkeycommand") => Kind::Signer,
        ("diff", None, "external")
        | ("gc", None, "recentobjectshook")
        | ("hook" | "tar" | "trailer", Some(_), "command" | "cmd")
        | ("lfs", Some(_), "clean" | "smudge" | "path")
        | ("lfs", _, "standalonetransferagent")
        | ("remote", Some(_), "receivepack" | "uploadpack" | "vcs") => Kind::Consequential,
        _ if is_plain(entry) => Kind::Plain,
        _ => Kind::Other,
    }
}

fn is_plain(entry: &ConfigEntry) -> bool {
    PLAIN.lines().filter_map(|line| line.split_once(": ")).any(|(header, keys)| {
        let (section, subsection) = header.split_once('.').unwrap_or((header, ""));
        let has_subsection = match entry.subsection.as_deref() {
            Some(own) => subsection == "*" || !own.is_empty() && own == subsection.as_bytes(),
            None => subsection.is_empty(),
        };
        has_subsection
            && section.eq_ignore_ascii_case(&entry.section)
            && keys.split(' ').any(|key| key == "*" || key.eq_ignore_ascii_case(&entry.key))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::workspace::git_config::parse::parse;

    #[test]
    fn only_listed_keys_are_plain() {
        let cases = [
            ("[Pull]\nRebase", Kind::Plain),
            ("[branch \"a.b\"]\nrebase", Kind::Plain),
            ("[color \"diff\"]\nmeta", Kind::Plain),
            ("[fetch \"fsck\"]\nbadDate", Kind::Plain),
            ("[fetch \"fsck\"]\nskipList", Kind::File),
            ("[fetch \"other\"]\nprune", Kind::Other),
            ("[user]\npassword", Kind::Other),
            ("[core]\nfsmonitor", Kind::Other),
            ("[core]\nworktree", Kind::Other),
            ("[http \"https://a.test\"]\nextraHeader", Kind::Other),
            ("[receive]\ncertNonceSeed", Kind::Other),
            ("[credential]\nhelper", Kind::Other),
        ];
        for (config, kind) in cases {
            assert_eq!(kind_of(&parse(config.as_bytes()).unwrap()[0]), kind, "{config}");
        }
    }
}
