//! Decides which of the user's filters, merge drivers and diff drivers a run gets. They run inside the sandbox, so the
//! only danger is what their command lines reveal.

use std::{
    collections::{HashSet, VecDeque},
    fs,
    os::unix::ffi::OsStrExt,
    path::Path,
};

use super::{
    condition::Site,
    output::shell_word,
    secret,
    view::{View, expand},
};
use crate::workspace::git_config::parse::read_bounded;

/// Of the workspace's entries, in the search for `.gitattributes`.
const MAX_SEARCHED: usize = 20_000;
const NOT_SEARCHED: [&str; 4] = [".git", "node_modules", "target", ".venv"];
/// The subcommands of the usual drivers.
const VERBS: [&str; 9] =
    ["clean", "smudge", "filter-process", "filter", "process", "diff", "merge", "textconv", "merge-driver"];

/// Each `NAME=VALUE` in the user's `global` attributes and in the repository's, nearest the top first.
pub fn attributes(global: &[u8], site: &Site) -> HashSet<Vec<u8>> {
    let mut found = HashSet::new();
    let mut add = |text: &[u8]| {
        found.extend(text.split(u8::is_ascii_whitespace).filter(|word| word.contains(&b'=')).map(Vec::from));
    };
    add(global);
    add(&read_bounded(&site.common.join("info/attributes")).unwrap_or_default());
    let (mut ahead, mut room) = (VecDeque::from([site.workspace.to_owned()]), MAX_SEARCHED);
    while let Some(directory) = ahead.pop_front().filter(|_| room > 0) {
        add(&read_bounded(&directory.join(".gitattributes")).unwrap_or_default());
        for entry in fs::read_dir(directory).into_iter().flatten().flatten().take(room) {
            room -= 1;
            if entry.file_type().is_ok_and(|kind| kind.is_dir())
                && !NOT_SEARCHED.iter().any(|name| entry.file_name() == *name)
            {
                ahead.push_back(entry.path());
            }
        }
    }
    found
}

/// Whether `command` is only a program with switches, as git-lfs's are, and so reveals nothing.
pub fn is_bare(command: &[u8]) -> bool {
    let is_switch = |word: &str| {
        word.starts_with("--") && word.bytes().all(|byte| byte.is_ascii_lowercase() || byte == b'-')
            || word.len() <= 2 && word.starts_with(['-', '%'])
    };
    let command = String::from_utf8_lossy(command);
    let mut words = command.split_whitespace();
    !words.next().unwrap_or_default().contains('=')
        && words.all(|word| is_switch(word) || VERBS.contains(&word))
}

/// `command` as the run is to have it, or why it cannot have it.
pub fn adapt(command: &[u8], view: &View) -> Result<Vec<u8>, String> {
    if secret::is_in_command(command) {
        return Err(
            "its command may hold a secret; move the command into a script, and grant that with --read"
                .into(),
        );
    }
    let mut words = Vec::new();
    for word in command.split(|byte| *byte == b' ') {
        let unquoted: Vec<u8> = word.iter().copied().filter(|byte| !b"\"'".contains(byte)).collect();
        let is_whole = (word.len() - unquoted.len()).is_multiple_of(2);
        let in_home =
            ["~/", "$HOME/", "${HOME}/"].iter().find_map(|home| unquoted.strip_prefix(home.as_bytes()));
        let path = expand(&in_home.map_or(unquoted.clone(), |rest| [b"~/", rest].concat()), view.real_home);
        let is_hosts = path.is_absolute() && !path.starts_with("/dev") && path.is_file();
        match if is_hosts { view.find(&path, true) } else { None } {
            Some(file) if !file.is_visible => {
                return Err(format!("its command needs {:?}; grant that with --read", file.path()));
            }
            // The run has another HOME.
            Some(file) if in_home.is_some() && is_whole => words.push(shell_word(bytes_of(file.path()))),
            _ => words.push(word.into()),
        }
    }
    Ok(words.join(&b' '))
}

pub fn bytes_of(path: &Path) -> &[u8] {
    path.as_os_str().as_bytes()
}
