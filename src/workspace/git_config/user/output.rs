//! The files that a run's git reads in place of the user's, before they have a directory. Pure.

use std::{collections::BTreeMap, os::unix::ffi::OsStrExt, path::Path};

use crate::{model::printable, workspace::git_config::parse::ConfigEntry};

/// Stands for the directory of these files, in a config. No value of git's can hold it.
const HERE: u8 = 0;

#[derive(Clone, Copy, PartialEq)]
pub enum FileKind {
    Config,
    Data,
    Script,
}

/// By their paths below the directory.
#[derive(Default)]
pub struct Files(pub BTreeMap<String, (FileKind, Vec<u8>)>);

impl Files {
    /// Returns the value by which a config names the file.
    pub fn add(&mut self, name: &str, kind: FileKind, bytes: Vec<u8>) -> Vec<u8> {
        self.0.insert(name.into(), (kind, bytes));
        path_of(name)
    }

    /// A name that nothing has yet.
    pub fn new_name(&self, stem: &str) -> String {
        format!("{stem}-{}", self.0.len())
    }
}

pub fn path_of(name: &str) -> Vec<u8> {
    [&[HERE, b'/'], name.as_bytes()].concat()
}

/// The text of a config, once its files are in `directory`.
pub fn place(config: &[u8], directory: &Path) -> Vec<u8> {
    config.split(|byte| *byte == HERE).collect::<Vec<_>>().join(&escape(directory.as_os_str().as_bytes())[..])
}

fn escape(value: &[u8]) -> Vec<u8> {
    let mut escaped = Vec::new();
    for byte in value {
        match byte {
            b'\n' => escaped.extend(b"\\n"),
            b'"' | b'\\' => escaped.extend([b'\\', *byte]),
            _ => escaped.push(*byte),
        }
    }
    escaped
}

/// `value` as it is written in a config.
pub fn quote(value: &[u8]) -> Vec<u8> {
    [b"\"", &escape(value)[..], b"\""].concat()
}

/// The text of a config.
#[derive(Clone, Default)]
pub struct Config {
    pub text: Vec<u8>,
    header: Vec<u8>,
}

impl Config {
    /// `name` is `SECTION.KEY` or `SECTION.SUBSECTION.KEY`.
    pub fn set(&mut self, name: &str, value: &[u8]) {
        let (section, rest) = name.split_once('.').unwrap_or_default();
        match rest.rsplit_once('.') {
            Some((subsection, key)) => self.push(section, Some(subsection.as_bytes()), key, Some(value)),
            None => self.push(section, None, rest, Some(value)),
        }
    }

    /// The key of `entry`, with another value.
    pub fn replace(&mut self, entry: &ConfigEntry, value: &[u8]) {
        self.push(&entry.section, entry.subsection.as_deref(), &entry.key, Some(value));
    }

    pub fn push(&mut self, section: &str, subsection: Option<&[u8]>, key: &str, value: Option<&[u8]>) {
        let header = match subsection {
            Some(subsection) => [b"[", section.as_bytes(), b" \"", &escape(subsection), b"\"]\n"].concat(),
            None => format!("[{section}]\n").into(),
        };
        if header != self.header {
            self.text.extend(&header);
            self.header = header;
        }
        self.text.extend(format!("\t{key}").bytes());
        if let Some(value) = value {
            self.text.extend([b" = ", &quote(value)[..]].concat());
        }
        self.text.push(b'\n');
    }

    /// Makes each git command that reads the switch `name` fail, and quote `message` as a bad value.
    pub fn fail_at(&mut self, name: &str, message: &str) {
        self.set(name, format!("pinfold: {}", printable(message)).as_bytes());
    }
}

/// `text` as one word for a shell.
pub fn shell_word(text: &[u8]) -> Vec<u8> {
    [b"'", &text.split(|byte| *byte == b'\'').collect::<Vec<_>>().join(&b"'\\''"[..])[..], b"'"].concat()
}

/// A shell command that prints `message` as pinfold's.
pub fn say(message: &str) -> Vec<u8> {
    // git replaces what follows a % in a driver's command, and some shells what follows a backslash.
    let line = format!("pinfold: {}", printable(message).replace(['%', '\\'], "?"));
    [b"echo ", &shell_word(line.as_bytes())[..], b" >&2"].concat()
}

/// A shell command that fails with `message`, whatever arguments git appends. Below 129, git would take the status of
/// a merge driver for a conflict.
pub fn refuse(message: &str) -> Vec<u8> {
    [&say(message)[..], b"; exit 255 #"].concat()
}
