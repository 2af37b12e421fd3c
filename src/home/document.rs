//! A config in JSON or TOML, as a tree that keeps the order of its keys: among opencode's rules, the last one wins. Pure.

use std::path::Path;

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};

/// A list under one of these keys is one command, and cannot be joined with another.
const COMMAND_LISTS: [&str; 3] = ["args", "command", "notify"];

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Node {
    Text(String),
    List(Vec<Node>),
    Table(IndexMap<String, Node>),
    Other(serde_json::Value),
}

impl Default for Node {
    fn default() -> Self {
        Self::Table(IndexMap::new())
    }
}

/// Without a byte order mark, which also tells UTF-16.
pub fn decode(bytes: &[u8]) -> String {
    encoding_rs::UTF_8.decode(bytes).0.into()
}

fn is_toml(path: &Path) -> bool {
    path.extension().is_some_and(|extension| extension == "toml")
}

impl Node {
    /// The error quotes nothing of the file, which may hold a secret.
    pub fn parse(path: &Path, bytes: &[u8]) -> Result<Self, String> {
        let text = decode(bytes);
        if is_toml(path) {
            return toml::from_str(&text).map_err(|error| {
                let before = error.span().and_then(|span| text.get(..span.start)).unwrap_or_default();
                format!("it is not valid TOML at line {}", before.matches('\n').count() + 1)
            });
        }
        match jsonc_parser::parse_to_serde_value::<Option<Self>>(&text, &Default::default()) {
            Ok(Some(Self::Text(_) | Self::Other(_))) => Err("it is not a JSON object".into()),
            Ok(node) => Ok(node.unwrap_or_default()),
            Err(error) => Err(format!("it is not valid JSON at line {}", error.line_display())),
        }
    }

    pub fn render(&self, path: &Path) -> Result<Vec<u8>, String> {
        if is_toml(path) {
            toml::to_string(self).map(String::into_bytes).map_err(|error| error.to_string())
        } else {
            serde_json::to_vec_pretty(self).map_err(|error| error.to_string())
        }
    }

    pub fn text(&self) -> Option<&str> {
        if let Self::Text(text) = self { Some(text) } else { None }
    }

    pub fn get(&self, keys: &[&str]) -> Option<&Self> {
        let [key, rest @ ..] = keys else { return Some(self) };
        if let Self::Table(table) = self { table.get(*key)?.get(rest) } else { None }
    }

    pub fn table_mut(&mut self, keys: &[&str]) -> Option<&mut IndexMap<String, Self>> {
        let Self::Table(table) = self else { return None };
        match keys {
            [] => Some(table),
            [key, rest @ ..] => table.get_mut(*key)?.table_mut(rest),
        }
    }

    pub fn set(&mut self, keys: &[&str], value: Self) {
        let nested = |inner, key: &&str| Self::Table([(key.to_string(), inner)].into());
        self.merge(keys.iter().rev().fold(value, nested));
    }

    pub fn remove(&mut self, keys: &[&str]) {
        if let [above @ .., key] = keys
            && let Some(table) = self.table_mut(above)
        {
            table.shift_remove(*key);
        }
    }

    /// Tables are merged and lists are joined, so that no rule of either is lost. Otherwise `over` wins.
    pub fn merge(&mut self, over: Self) {
        match (self, over) {
            (Self::Table(table), Self::Table(over)) => {
                for (key, value) in over {
                    let merged = match table.shift_remove(&key) {
                        Some(mut under) if !COMMAND_LISTS.contains(&key.as_str()) => {
                            under.merge(value);
                            under
                        }
                        _ => value,
                    };
                    table.insert(key, merged);
                }
            }
            (Self::List(list), Self::List(over)) => {
                list.retain(|item| !over.contains(item));
                list.extend(over);
            }
            (under, over) => *under = over,
        }
    }

    /// The names of the MCP servers, at any depth.
    pub fn server_names(&self) -> Vec<String> {
        let Self::Table(table) = self else { return Vec::new() };
        let mut names = Vec::new();
        for (key, value) in table {
            match (key.as_str(), value) {
                ("mcpServers" | "mcp_servers" | "mcp", Self::Table(servers)) => {
                    names.extend(servers.keys().cloned())
                }
                _ => names.extend(value.server_names()),
            }
        }
        names
    }

    /// Only what is at these paths of keys, in which `*` stands for any name.
    pub fn pick(&self, paths: &[&str]) -> Self {
        let mut picked = IndexMap::new();
        let Self::Table(table) = self else { return Self::default() };
        for (key, value) in table {
            let below = paths.iter().filter_map(|path| path.split_once('/'));
            let below: Vec<_> =
                below.filter(|(first, _)| *first == "*" || first == key).map(|it| it.1).collect();
            if paths.contains(&key.as_str()) {
                picked.insert(key.clone(), value.clone());
            } else if !below.is_empty() {
                picked.insert(key.clone(), value.pick(&below));
            }
        }
        Self::Table(picked)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn json(text: &str) -> Node {
        Node::parse("a.json".as_ref(), text.as_bytes()).unwrap()
    }

    #[test]
    fn a_merge_loses_no_rule_and_keeps_the_users_order() {
        let mut node = json(r#"{"deny": ["a"], "bash": {"rm *": "allow"}, "args": ["x"]}"#);
        node.merge(json("\u{feff}// mine\r\n{\"deny\": [\"b\",], \"bash\": {\"z\": \"allow\", \"rm *\": \"deny\"}, \"args\": [1]}"));
        let expected = r#"{"deny":["a","b"],"bash":{"z":"allow","rm *":"deny"},"args":[1]}"#;
        assert_eq!(serde_json::to_string(&node).unwrap(), expected);
    }

    #[test]
    fn toml_keeps_its_values() {
        let text = "a = 1\nb = 1.0\nc = true\nd = 2026-01-02T03:04:05Z\n[[e.f]]\ng = ['h']\n";
        let path = Path::new("a.toml");
        let rendered = Node::parse(path, text.as_bytes()).unwrap().render(path).unwrap();
        let table = |text: &str| text.parse::<toml::Table>().unwrap();
        assert_eq!(table(&decode(&rendered)), table(text));
    }

    #[test]
    fn a_file_that_nests_without_end_is_an_error() {
        assert!(Node::parse("a.json".as_ref(), "[".repeat(100_000).as_bytes()).is_err());
    }
}
