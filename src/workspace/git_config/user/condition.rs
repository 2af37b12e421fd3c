//! The conditions of `includeIf`. git evaluates them inside the run, for whichever repository it is in. pinfold
//! evaluates them only for the workspace, to know which warnings and which signing key apply there.

use std::{
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::view::expand;
use crate::{
    model::compile_glob,
    workspace::{
        git_config::parse::{ConfigEntry, parse_until_error, read_bounded, unquote},
        walk::walk,
    },
};

/// The workspace and its git directories, which need not exist.
pub struct Site<'a> {
    pub workspace: &'a Path,
    pub own: &'a Path,
    pub common: &'a Path,
    /// `own` as the user's shell has it, if the user has come to the workspace through a link. git tries that path too.
    pub alias: Option<PathBuf>,
}

impl Site<'_> {
    /// The entries of the repository's own config, which an agent may have written.
    pub fn entries(&self) -> Vec<ConfigEntry> {
        let files = [self.common.join("config"), self.own.join("config.worktree")];
        files.iter().flat_map(|file| parse_until_error(&read_bounded(file).unwrap_or_default()).0).collect()
    }
}

/// `condition`, so that it means the same in another file and with another `HOME`.
pub fn relocate(condition: &[u8], file: &Path, real_home: &Path) -> Vec<u8> {
    for kind in [&b"gitdir:"[..], b"gitdir/i:"] {
        let Some(pattern) = condition.strip_prefix(kind) else { continue };
        let Some(rest) = pattern.strip_prefix(b"./") else {
            return [kind, expand(pattern, &walk(real_home).real).as_os_str().as_bytes()].concat();
        };
        return [kind, &literal(file.parent().unwrap_or(file)), b"/", rest].concat();
    }
    condition.into()
}

/// The run is at the workspace's real path. So a `condition` that holds only for the alias is made to name that.
pub fn without_alias(condition: Vec<u8>, site: &Site) -> Vec<u8> {
    match &site.alias {
        Some(alias)
            if condition.starts_with(b"gitdir")
                && !holds(&condition, site)
                && holds(&condition, &Site { own: alias, alias: None, ..*site }) =>
        {
            [b"gitdir:", &literal(site.own)[..]].concat()
        }
        _ => condition,
    }
}

/// A pattern that matches only `path`.
pub fn literal(path: &Path) -> Vec<u8> {
    let mut pattern = Vec::new();
    for byte in path.as_os_str().as_bytes() {
        if b"*?[\\".contains(byte) {
            pattern.push(b'\\');
        }
        pattern.push(*byte);
    }
    pattern
}

/// `condition` has been [relocated](relocate).
pub fn holds(condition: &[u8], site: &Site) -> bool {
    let condition = String::from_utf8_lossy(condition);
    let matches =
        |pattern: &str, text: &str| compile_glob(pattern, true).is_ok_and(|glob| glob.is_match(text));
    let below = if condition.ends_with('/') { "**" } else { "" };
    match condition.split_once(':') {
        Some((kind @ ("gitdir" | "gitdir/i"), pattern)) => {
            let above = if pattern.starts_with('/') { "" } else { "**/" };
            let fold = |text: String| if kind == "gitdir" { text } else { text.to_lowercase() };
            matches(&fold(format!("{above}{pattern}{below}")), &fold(site.own.display().to_string()))
        }
        Some(("onbranch", pattern)) => {
            let head = read_bounded(&site.own.join("HEAD")).unwrap_or_default();
            let head = String::from_utf8_lossy(&head);
            let branch = head.trim_end().strip_prefix("ref: refs/heads/");
            branch.is_some_and(|branch| matches(&format!("{pattern}{below}"), branch))
        }
        Some(("hasconfig", rest)) => {
            let Some(Ok(glob)) =
                rest.strip_prefix("remote.*.url:").map(|pattern| compile_glob(pattern, true))
            else {
                return false;
            };
            let entries = site.entries();
            let urls = entries.iter().filter(|entry| &*entry.section == "remote" && entry.key == "url");
            urls.filter_map(|entry| entry.value.as_deref())
                .any(|url| glob.is_match(&*String::from_utf8_lossy(&unquote(url))))
        }
        _ => false,
    }
}

/// Whether `condition` can come to hold in the workspace: on another branch, or in a repository below it.
pub fn may_hold(condition: &[u8], site: &Site) -> bool {
    let condition = String::from_utf8_lossy(condition);
    match condition.split_once(':') {
        Some(("gitdir" | "gitdir/i", pattern)) => {
            !pattern.starts_with('/') || Path::new(pattern).starts_with(site.workspace)
        }
        _ => true,
    }
}
