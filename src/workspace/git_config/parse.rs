//! Turns one of git's config files into entries, within bounds. `gix-config` only parses bytes here.

use std::{
    fs::{self, File},
    io::{self, Read},
    os::unix::fs::OpenOptionsExt,
    path::Path,
    rc::Rc,
};

use gix_config::parse::{EventRef, Events};

pub const MAX_FILE: u64 = 256 << 10;
/// An include's condition is compiled as a glob, which is slow for a long one.
pub const MAX_CONDITION: usize = 4096;

/// One `key = value`. The section and the key are in lower case.
#[derive(Clone, Debug, PartialEq)]
pub struct ConfigEntry {
    /// Shared, so that a long header is not copied for each key under it.
    pub section: Rc<str>,
    /// Without its quotes and escapes. It need not be UTF-8.
    pub subsection: Option<Rc<[u8]>>,
    pub key: String,
    /// As it is written, with its quotes and escapes, but on one line. `None` for a key without `=`, which git
    /// takes as true, while it takes an empty value as false.
    pub value: Option<Vec<u8>>,
}

/// The entries of `config`. If a line cannot be parsed, returns the entries before that line, and the line's number.
pub fn parse_until_error(config: &[u8]) -> (Vec<ConfigEntry>, Option<usize>) {
    match parse(config) {
        Ok(entries) => (entries, None),
        Err(error) => {
            let lines_before = config.split_inclusive(|byte| *byte == b'\n').take(error.line_number() - 1);
            let length: usize = lines_before.map(<[u8]>::len).sum();
            (parse(&config[..length]).unwrap_or_default(), Some(error.line_number()))
        }
    }
}

pub fn parse(config: &[u8]) -> Result<Vec<ConfigEntry>, gix_config::parse::Error> {
    let events = Events::from_bytes(config, None)?;
    let mut entries = Vec::new();
    let mut section: Rc<str> = Rc::from("");
    let mut subsection: Option<Rc<[u8]>> = None;
    let mut key = String::new();
    let mut value: Option<Vec<u8>> = None;
    for event in events.iter() {
        match event {
            EventRef::SectionHeader { name, separator, subsection_name, .. } => {
                section = name.to_string().to_ascii_lowercase().into();
                // In the old form, `[section.subsection]`, git takes the subsection in lower case too.
                let is_dotted = separator.is_some_and(|separator| separator.starts_with(b"."));
                subsection = subsection_name
                    .map(|name| if is_dotted { name.to_ascii_lowercase() } else { name.to_vec() }.into());
            }
            EventRef::SectionValueName(name) => key = name.to_string().to_ascii_lowercase(),
            EventRef::KeyValueSeparator => value = Some(Vec::new()),
            EventRef::ValueNotDone(part) => value.get_or_insert_default().extend_from_slice(part),
            EventRef::Value(part) | EventRef::ValueDone(part) => {
                if let Some(value) = &mut value {
                    value.extend_from_slice(part);
                }
                entries.push(ConfigEntry {
                    section: section.clone(),
                    subsection: subsection.clone(),
                    key: key.clone(),
                    value: value.take(),
                });
            }
            EventRef::Comment { .. } | EventRef::Newline(_) | EventRef::Whitespace(_) => {}
        }
    }
    Ok(entries)
}

/// The value as git uses it: without quotes and escapes, and only up to a NUL.
pub fn unquote(written: &[u8]) -> Vec<u8> {
    gix_config::value::normalize(written).iter().copied().take_while(|byte| *byte != 0).collect()
}

/// Up to one byte more than [`MAX_FILE`]. It never waits: what is not a plain file, such as a pipe that an agent
/// has left there, counts as absent.
pub fn read_bounded(path: &Path) -> io::Result<Vec<u8>> {
    if !fs::metadata(path)?.is_file() {
        return Err(io::Error::from_raw_os_error(libc::ENOENT));
    }
    let file = File::options().read(true).custom_flags(libc::O_NONBLOCK).open(path)?;
    let mut bytes = Vec::new();
    file.take(MAX_FILE + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}
