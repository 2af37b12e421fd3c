//! Puts the user's settings in the `.gitconfig` of a private home, where `git config --global` looks. Runs may write
//! that file too, and what they have set in it stays.

use std::{
    collections::HashSet,
    fs::{self, File},
    io::{self, Read, Write},
    os::unix::fs::OpenOptionsExt,
    path::Path,
};

use super::output::Config;
use crate::{
    model::hex_digest,
    sys::disk,
    workspace::git_config::parse::{ConfigEntry, parse, unquote},
};

/// The file's first line goes on with the mark of each entry that pinfold put there.
const HEADER: &str = "# pinfold keeps these settings in step with your own:";
const MAX_SIZE: usize = 1 << 20;
/// A further value of these keys adds to the earlier ones, and does not replace them.
const LISTS: &str = "active cc directory excludedecoration fetch headers hiderefs ignorerevsfile insteadof path push \
                     pushinsteadof pushoption pushurl suffix to url";

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum HomeConfig {
    /// The file has all of the settings.
    Current,
    /// The file lacks some, and has none that the run must not get.
    Lacking,
    /// The file may have other settings, as those of a live run from another `HOME`.
    Unfit,
}

/// While the returned file is open, no other launch changes `.gitconfig`. `settings` is the text of a config.
pub fn update(home: &Path, homes: &Path, settings: &[u8]) -> (HomeConfig, Option<File>) {
    try_update(home, homes, settings).map_or((HomeConfig::Unfit, None), |(state, lock)| (state, Some(lock)))
}

fn try_update(home: &Path, homes: &Path, settings: &[u8]) -> io::Result<(HomeConfig, File)> {
    // A run can lock its home, so only this lock is waited for.
    let turn = File::open(homes)?;
    turn.lock()?;
    let lock = File::open(home)?;
    let wanted = parse(settings).map_err(io::Error::other)?;
    let state = match read(&home.join(".gitconfig")) {
        Ok(text) => {
            let marks = marks_in(&text);
            let is_done = match parse(&text).map(|entries| merge(&wanted, &marks, entries)) {
                Ok(Some(text)) => {
                    text.len() <= MAX_SIZE && lock.try_lock().is_ok() && write(home, &text).is_ok()
                }
                Ok(None) => true,
                Err(_) => false,
            };
            let wanted: HashSet<_> = wanted.iter().map(mark).collect();
            if is_done {
                HomeConfig::Current
            } else if marks.iter().all(|mark| wanted.contains(mark)) {
                HomeConfig::Lacking
            } else {
                HomeConfig::Unfit
            }
        }
        // A run has put a link or something else of its own there.
        Err(_) => HomeConfig::Lacking,
    };
    lock.try_lock_shared()?;
    Ok((state, lock))
}

fn read(path: &Path) -> io::Result<Vec<u8>> {
    let file = match File::options().read(true).custom_flags(libc::O_NOFOLLOW | libc::O_NONBLOCK).open(path) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        opened => opened?,
    };
    let mut text = Vec::new();
    if !file.metadata()?.is_file() || file.take(MAX_SIZE as u64 + 1).read_to_end(&mut text)? > MAX_SIZE {
        return Err(io::ErrorKind::InvalidData.into());
    }
    Ok(text)
}

/// Neither step follows a link.
fn write(home: &Path, text: &[u8]) -> io::Result<()> {
    let draft = home.join(".gitconfig.pinfold");
    disk::remove_file(&draft)?;
    File::options().write(true).create_new(true).mode(0o600).open(&draft)?.write_all(text)?;
    fs::rename(draft, home.join(".gitconfig"))
}

fn add(config: &mut Config, entry: &ConfigEntry) {
    let value = entry.value.as_deref().map(unquote);
    config.push(&entry.section, entry.subsection.as_deref(), &entry.key, value.as_deref());
}

fn mark(entry: &ConfigEntry) -> String {
    let mut config = Config::default();
    add(&mut config, entry);
    hex_digest(&[&config.text])[..12].into()
}

fn marks_in(text: &[u8]) -> Vec<String> {
    let first = String::from_utf8_lossy(text.split(|byte| *byte == b'\n').next().unwrap_or_default());
    first.strip_prefix(HEADER).unwrap_or_default().split_whitespace().map(String::from).collect()
}

/// The file's new text, or `None` if it needs no change. `marks` and `entries` are what it has now. Pure.
fn merge(wanted: &[ConfigEntry], marks: &[String], entries: Vec<ConfigEntry>) -> Option<Vec<u8>> {
    let known: HashSet<_> = marks.iter().collect();
    let (ours, theirs): (Vec<_>, Vec<_>) =
        entries.into_iter().partition(|entry| known.contains(&mark(entry)));
    let name = |entry: &ConfigEntry| (entry.section.clone(), entry.subsection.clone(), entry.key.clone());
    // With two values of a key, `git config --global KEY VALUE` would fail.
    let is_single = |entry: &&ConfigEntry| !LISTS.split(' ').any(|key| key == entry.key);
    let replaced: HashSet<_> = theirs.iter().filter(is_single).map(name).collect();
    let kept: Vec<_> = wanted.iter().filter(|entry| !replaced.contains(&name(entry))).collect();
    let new_marks: Vec<_> = kept.iter().map(|entry| mark(entry)).collect();
    if new_marks == marks && ours.iter().map(mark).eq(marks.iter().cloned()) {
        return None;
    }
    let mut config = Config::default();
    for entry in kept.into_iter().chain(theirs.iter().filter(|entry| !entry.section.is_empty())) {
        add(&mut config, entry);
    }
    Some([format!("{HEADER} {}\n", new_marks.join(" ")).as_bytes(), &config.text].concat())
}
