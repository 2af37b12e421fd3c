//! Changes some keys of a git config, and keeps the rest of the file as it is written.

use std::collections::{BTreeMap, BTreeSet};

use gix_config::parse::{EventRef, Events};

use super::parse::{MAX_FILE, parse};

/// The section and the name are in lower case.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    pub section: String,
    pub subsection: Option<Vec<u8>>,
    pub name: String,
}

/// Every value of one key, as it is written. `None` is a key without `=`.
pub type Values = Vec<Option<Vec<u8>>>;

/// A config file that has been parsed.
pub struct EditableConfig {
    /// The first has no header, and holds what comes before the others.
    sections: Vec<Section>,
}

#[derive(Default)]
struct Section {
    header: Vec<u8>,
    lines: Vec<Line>,
    name: String,
    subsection: Option<Vec<u8>>,
}

#[derive(Default)]
struct Line {
    text: Vec<u8>,
    entry: Option<(String, Option<Vec<u8>>)>,
}

impl EditableConfig {
    /// `None` if `text` is too long, or is not a config.
    pub fn parse(text: &[u8]) -> Option<Self> {
        if text.len() as u64 > MAX_FILE {
            return None;
        }
        let mut entries = parse(text).ok()?.into_iter();
        let mut sections = vec![Section::default()];
        let mut line = Line::default();
        let mut is_continued = false;
        for event in Events::from_bytes(text, None).ok()?.iter() {
            let section = sections.last_mut()?;
            if let EventRef::SectionHeader { .. } = event {
                section.lines.push(std::mem::take(&mut line));
                let mut header = Vec::new();
                event.write_to(&mut header).ok()?;
                sections.push(Section { header, ..Section::default() });
                continue;
            }
            event.write_to(&mut line.text).ok()?;
            match event {
                EventRef::ValueNotDone(_) => is_continued = true,
                EventRef::Value(_) | EventRef::ValueDone(_) => {
                    let entry = entries.next()?;
                    section.name = entry.section.to_string();
                    section.subsection = entry.subsection.map(|name| name.to_vec());
                    line.entry = Some((entry.key, entry.value));
                    is_continued = false;
                }
                EventRef::Newline(_) if !is_continued => section.lines.push(std::mem::take(&mut line)),
                _ => {}
            }
        }
        sections.last_mut()?.lines.push(line);
        Some(Self { sections })
    }

    pub fn values(&self) -> BTreeMap<Key, Values> {
        let mut values: BTreeMap<Key, Values> = BTreeMap::new();
        for section in &self.sections {
            for (name, value) in section.lines.iter().filter_map(|line| line.entry.clone()) {
                let key = Key { section: section.name.clone(), subsection: section.subsection.clone(), name };
                values.entry(key).or_default().push(value);
            }
        }
        values
    }

    /// The keys whose values are different in `later`, each with its later values.
    pub fn changes(&self, later: &Self) -> BTreeMap<Key, Values> {
        let (before, after) = (self.values(), later.values());
        let keys: BTreeSet<&Key> = before.keys().chain(after.keys()).collect();
        let changed = keys.into_iter().filter(|key| before.get(key) != after.get(key));
        changed.map(|key| (key.clone(), after.get(key).cloned().unwrap_or_default())).collect()
    }

    /// Whether the two differ at most in their layout, and in the order of different keys.
    pub fn says_the_same(&self, other: &Self) -> bool {
        self.values() == other.values() && self.comments() == other.comments()
    }

    fn comments(&self) -> Vec<&[u8]> {
        let lines = self.sections.iter().flat_map(|section| &section.lines);
        let others = lines.filter(|line| line.entry.is_none()).map(|line| line.text.trim_ascii());
        others.filter(|text| !text.is_empty()).collect()
    }

    /// Replaces every value of `key`. With no `values`, that removes the key, and a section that it leaves empty.
    pub fn set(&mut self, key: &Key, values: &Values) {
        let is_its = |section: &Section| section.name == key.section && section.subsection == key.subsection;
        let has_key = |line: &Line| line.entry.as_ref().is_some_and(|(name, _)| *name == key.name);
        let mut place = None;
        for (at, section) in self.sections.iter_mut().enumerate().filter(|(_, section)| is_its(section)) {
            let end = section.lines.len();
            place = Some((at, section.lines.iter().position(has_key).unwrap_or(end)));
            section.lines.retain(|line| !has_key(line));
        }
        let (at, line) = place.unwrap_or_else(|| {
            self.sections.push(Section::new(key));
            (self.sections.len() - 1, 0)
        });
        self.sections[at].lines.splice(line..line, values.iter().map(|value| Line::new(&key.name, value)));
        let is_blank = |line: &Line| line.text.trim_ascii().is_empty();
        self.sections.retain(|section| !is_its(section) || !section.lines.iter().all(is_blank));
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        let mut text = Vec::new();
        for section in &self.sections {
            text.extend(&section.header);
            for line in &section.lines {
                // The line before may have been the last of its file, or have shared a line with its header.
                if line.entry.is_some() {
                    end_line(&mut text);
                }
                text.extend(&line.text);
            }
            end_line(&mut text);
        }
        text
    }
}

fn end_line(text: &mut Vec<u8>) {
    if text.last().is_some_and(|last| *last != b'\n') {
        text.push(b'\n');
    }
}

impl Section {
    fn new(key: &Key) -> Self {
        let mut header = format!("[{}", key.section).into_bytes();
        if let Some(subsection) = &key.subsection {
            header.extend(b" \"");
            for byte in subsection {
                if matches!(byte, b'"' | b'\\') {
                    header.push(b'\\');
                }
                header.push(*byte);
            }
            header.push(b'"');
        }
        header.push(b']');
        Self { header, lines: Vec::new(), name: key.section.clone(), subsection: key.subsection.clone() }
    }
}

impl Line {
    fn new(name: &str, value: &Option<Vec<u8>>) -> Self {
        let mut text = format!("\t{name}").into_bytes();
        if let Some(value) = value {
            text.extend(b" = ");
            text.extend(value);
        }
        text.push(b'\n');
        Self { text, entry: Some((name.into(), value.clone())) }
    }
}

pub struct Merged {
    pub text: Vec<u8>,
    /// Whether the other side had given one of the changed keys another value.
    pub has_conflict: bool,
}

/// Makes in `onto` the changes that lead from `base` to `changed`. `None` if one of the three is not a config.
pub fn merge(base: &[u8], changed: &[u8], onto: &[u8]) -> Option<Merged> {
    if base == onto {
        return Some(Merged { text: changed.into(), has_conflict: false });
    }
    let base = EditableConfig::parse(base)?;
    let mut merged = EditableConfig::parse(onto)?;
    let theirs = base.changes(&merged);
    let (mut has_conflict, mut has_changed) = (false, false);
    for (key, values) in in_writing_order(base.changes(&EditableConfig::parse(changed)?)) {
        if theirs.get(&key) != Some(&values) {
            has_conflict |= theirs.contains_key(&key);
            has_changed = true;
            merged.set(&key, &values);
        }
    }
    Some(Merged { text: if has_changed { merged.to_bytes() } else { onto.into() }, has_conflict })
}

/// As git writes a new section: a remote's `url` or a branch's `remote` first.
pub fn in_writing_order(changes: BTreeMap<Key, Values>) -> Vec<(Key, Values)> {
    let mut changes = Vec::from_iter(changes);
    changes.sort_by_key(|(key, _)| !matches!(key.name.as_str(), "url" | "remote"));
    changes
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_merge_changes_only_the_changed_keys_and_says_when_both_sides_changed_one() {
        let base = "[a]\n\tx = 1\n";
        let cases = [
            (
                "[a]\n\tx = 2\n",
                "# mine\n[a]\n\tx = 1\n\ty = 1 ; why\n",
                "# mine\n[a]\n\tx = 2\n\ty = 1 ; why\n",
                false,
            ),
            ("", "[a]\n\tx = 1\n[b]\n\ty\n", "[b]\n\ty\n", false),
            ("[a]\nx = 1\ny\nz =\n", "[A] X=1", "[A]\n X=1\n\ty\n\tz = \n", false),
            (
                "[a]\nx = 1\n[b \"q\\\"\"]\ny = \"#\"",
                "[a]\r\nx = 1\r\n",
                "[a]\r\nx = 1\r\n[b \"q\\\"\"]\n\ty = \"#\"\n",
                false,
            ),
            ("[a]\nx = 1\nx = 2\n", "[a]\nx = \\\n1\ny = 3\n", "[a]\n\tx = 1\n\tx = 2\ny = 3\n", false),
            ("[a]\nx = 2\n", "[a]\nx=2", "[a]\nx=2", false),
            ("[a]\nx = 2\n", "[a]\nx = 3\n", "[a]\n\tx = 2\n", true),
        ];
        for (changed, onto, expected, has_conflict) in cases {
            let merged = merge(base.as_bytes(), changed.as_bytes(), onto.as_bytes()).unwrap();
            assert_eq!(
                (str::from_utf8(&merged.text).unwrap(), merged.has_conflict),
                (expected, has_conflict)
            );
        }
        assert!(merge(base.as_bytes(), b"[broken", b"").is_none());
    }
}
