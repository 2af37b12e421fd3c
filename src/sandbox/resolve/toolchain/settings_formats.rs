//! Splits a package manager's config into settings, each of which can be written back without the others. Pure.

use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq)]
pub enum Format {
    /// `KEY=VALUE`, as npm and Go have it.
    Pairs,
    /// `KEY VALUE`, as Yarn 1 has it.
    Words,
    Ini,
    Toml,
    Yaml,
}

pub struct Setting {
    /// With the names of the tables around it, and slashes between.
    pub name: String,
    /// `None` if it is in a form that cannot be written back.
    pub value: Option<String>,
    /// The lines that open its section or its tables.
    headers: Vec<String>,
    pub line: String,
}

impl Setting {
    fn new(name: &str, value: &str, line: String) -> Self {
        Self { name: name.into(), value: Some(value.into()), headers: Vec::new(), line }
    }

    pub fn text_of(settings: &[Self]) -> String {
        let mut text = String::new();
        let mut open: &[String] = &[];
        for Self { headers, line, .. } in settings {
            let shared = open.iter().zip(headers).take_while(|(one, other)| one == other).count();
            text.extend(headers[shared..].iter().chain([line]).map(|line| format!("{line}\n")));
            open = headers;
        }
        text
    }
}

impl Format {
    /// `None` for bad TOML. In the other formats, a line that is no setting is skipped.
    pub fn parse(self, text: &str) -> Option<Vec<Setting>> {
        let is_blank = |line: &str| line.is_empty() || line.starts_with(['#', ';']);
        let lines = text.split(['\r', '\n']).filter(|line| !is_blank(line.trim()));
        Some(match self {
            Self::Pairs => lines.take_while(|line| !line.starts_with('[')).filter_map(pair).collect(),
            Self::Words => lines.filter_map(words).collect(),
            Self::Ini => ini(lines),
            Self::Toml => toml_settings(&text.parse().ok()?, &[]),
            Self::Yaml => yaml(lines),
        })
    }
}

fn pair(line: &str) -> Option<Setting> {
    let (key, value) = line.split_once('=').unwrap_or((line, "true"));
    let (key, value) = (key.trim(), value.trim());
    // Only a name can stand alone. Anything else may be a token that was pasted in.
    if !line.contains('=') && !key.chars().all(|c| c.is_ascii_lowercase() || c == '-') {
        return None;
    }
    let is_quoted = value.starts_with(['"', '\'']) && value.ends_with(['"', '\'']);
    let value = if is_quoted { value } else { value.split(['#', ';']).next()?.trim_end() };
    Some(Setting::new(key.trim_end_matches("[]"), value, format!("{key}={value}")))
}

fn words(line: &str) -> Option<Setting> {
    let (key, value) = without_comment(line).trim_start().split_once([' ', '\t'])?;
    Some(Setting::new(key.trim_matches('"'), value.trim(), format!("{key} {}", value.trim())))
}

fn without_comment(line: &str) -> &str {
    line.split(" #").next().unwrap_or_default().trim_end()
}

fn indent(line: &str) -> usize {
    line.len() - line.trim_start().len()
}

/// The last value of a key wins. A line that is indented further than its key goes on with the value.
fn ini<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Setting> {
    let (mut lines, mut section, mut values) = (lines.peekable(), "", BTreeMap::new());
    while let Some(line) = lines.next() {
        if line.trim_start().starts_with('[') {
            section = without_comment(line).trim_start();
        } else if let Some((key, value)) = line.split_once(['=', ':']) {
            let mut value = String::from(without_comment(value));
            while let Some(more) = lines.next_if(|next| indent(next) > indent(line)) {
                value = format!("{value} {}", without_comment(more).trim_start());
            }
            values.insert((section, key.trim().to_lowercase().replace('_', "-")), value);
        }
    }
    let setting = |((section, key), value): ((&str, String), String)| Setting {
        headers: vec![section.into()],
        ..Setting::new(&key, value.trim(), format!("{key} = {}", value.trim()))
    };
    values.into_iter().map(setting).collect()
}

/// Each has a dotted key, so that it needs no header.
fn toml_settings(table: &toml::Table, above: &[&str]) -> Vec<Setting> {
    let mut settings = Vec::new();
    for (key, value) in table {
        let path = [above, &[key.as_str()]].concat();
        if let Some(table) = value.as_table() {
            settings.extend(toml_settings(table, &path));
        } else {
            let keys: Vec<_> = path.iter().map(|key| toml_key(key)).collect();
            let line = format!("{} = {value}", keys.join("."));
            settings.push(Setting::new(&path.join("/"), &value.to_string(), line));
        }
    }
    settings
}

fn toml_key(key: &str) -> String {
    let is_bare = !key.is_empty() && key.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
    if is_bare { key.into() } else { toml::Value::from(key).to_string() }
}

/// Mappings and lists in block style. An item of a list has the list's name.
fn yaml<'a>(lines: impl Iterator<Item = &'a str>) -> Vec<Setting> {
    let (mut settings, mut open) = (Vec::new(), Vec::<&str>::new());
    for line in lines.map(without_comment) {
        let item = line.trim_start().strip_prefix("- ");
        // A list need not be indented.
        open.retain(|header| indent(header) < indent(line) + usize::from(item.is_some()));
        let (key, value) = match (item, line.split_once(": ")) {
            (Some(item), _) => (None, item),
            (None, Some((key, value))) => (Some(key), value.trim()),
            (None, None) => {
                if line.ends_with(':') {
                    open.push(line);
                }
                continue;
            }
        };
        let keys = open.iter().copied().chain(key);
        let path: Vec<_> = keys.map(|key| key.trim_matches([' ', ':', '"', '\''])).collect();
        // Half of a value that goes on in the next line would spoil the file.
        let is_whole = !value.starts_with(['|', '>', '&', '*', '{'])
            && (!value.starts_with('[') || value.ends_with(']'));
        let (name, has_parent) = (path.join("/"), !open.is_empty() || indent(line) == 0);
        if is_whole && has_parent && (item.is_none() || !value.contains(": ")) {
            let headers = open.iter().map(|header| header.to_string()).collect();
            settings.push(Setting { headers, ..Setting::new(&name, value, line.into()) });
        } else {
            settings.push(Setting { value: None, ..Setting::new(&name, value, line.into()) });
        }
    }
    settings
}
