//! The keys and programs with which the user signs, as their own config names them. Pure.

use std::path::Path;

use super::{read::Block, view::expand};
use crate::{
    ipc::git::SignatureFormat,
    workspace::git_config::parse::{ConfigEntry, unquote},
};

/// Stands for whichever key `gpg.ssh.defaultKeyCommand` picks.
pub const DEFAULT_KEY: &str = "pinfold-default-key";

/// One way in which the user signs.
#[derive(Clone, Debug, PartialEq)]
pub struct Signer {
    pub format: SignatureFormat,
    pub program: String,
    pub key: SigningKey,
    /// False if an agent could have written one of the settings.
    pub is_trusted: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum SigningKey {
    /// `user.signingKey`, with its `~` replaced.
    Named(String),
    /// For gpg, the key that has this address.
    Address(String),
    /// For ssh, the first key that this command prints.
    Command(String),
}

/// The workspace's own signer comes first. The others are those of includes that may come to apply in it.
pub fn signers(levels: &[&Block], real_home: &Path) -> Vec<Signer> {
    let all: Vec<_> = levels.iter().flat_map(|level| level.settings()).collect();
    let all: Vec<_> =
        all.into_iter().filter(|(entry, ..)| matches!(&*entry.section, "user" | "gpg")).collect();
    let mut others: Vec<_> =
        all.iter().map(|(.., block)| *block).filter(|it| !it.holds && it.may_hold).collect();
    others.dedup_by(|a, b| std::ptr::eq(*a, *b));
    let mut signers = Vec::new();
    for other in [None].into_iter().chain(others.into_iter().map(Some)) {
        let applies = |block: &Block| block.holds || other.is_some_and(|other| std::ptr::eq(other, block));
        let entries: Vec<_> = all
            .iter()
            .filter(|(.., block)| applies(block))
            .map(|(entry, source, _)| (*entry, source.is_trusted))
            .collect();
        signers.extend(signer(&entries, real_home));
    }
    signers
}

fn signer(entries: &[(&ConfigEntry, bool)], real_home: &Path) -> Option<Signer> {
    let mut is_trusted = true;
    let mut last = |section: &str, subsections: &[&str], key: &str| {
        let (entry, is_users) = entries.iter().rfind(|(entry, _)| {
            let subsection = entry.subsection.as_deref().unwrap_or_default();
            &*entry.section == section
                && entry.key == key
                && subsections.iter().any(|it| it.as_bytes() == subsection)
        })?;
        is_trusted &= is_users;
        String::from_utf8(unquote(entry.value.as_deref()?)).ok().filter(|value| !value.is_empty())
    };
    let expanded = |value: String| expand(value.as_bytes(), real_home).to_string_lossy().into_owned();
    let format = last("gpg", &[""], "format")
        .map_or(Some(SignatureFormat::OpenPgp), |name| SignatureFormat::named(&name))?;
    let subsections: &[&str] =
        if format == SignatureFormat::OpenPgp { &["", "openpgp"] } else { &[format.name()] };
    let program = last("gpg", subsections, "program").map_or(format.usual_program().into(), expanded);
    let key = match last("user", &[""], "signingkey") {
        Some(key) => SigningKey::Named(expanded(key)),
        None if format == SignatureFormat::Ssh => {
            SigningKey::Command(last("gpg", &["ssh"], "defaultkeycommand")?)
        }
        None => SigningKey::Address(last("user", &[""], "email")?),
    };
    Some(Signer { format, program, key, is_trusted })
}
