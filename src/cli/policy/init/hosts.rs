//! The hosts that one tool uses, and the ways to take them from a file's text.

use std::{
    env,
    path::{Path, PathBuf},
};

use serde_json::Value;
use url::{Position, Url};

use super::project::{Project, read_text, shown};
use crate::model::Target;

/// For each tool.
pub const MAX_HOSTS: usize = 20;

/// What one tool uses.
pub struct ToolHosts {
    pub tool: &'static str,
    /// Each with where it was found.
    pub hosts: Vec<(Target, String)>,
    /// Whether the tool's main registry is among them.
    pub is_complete: bool,
    /// Variables that pass the user's own choice of registry into a run, which has another home.
    pub env: Vec<(&'static str, String)>,
}

impl ToolHosts {
    pub fn new(tool: &'static str) -> Self {
        Self { tool, hosts: Vec::new(), is_complete: false, env: Vec::new() }
    }

    /// `value` is from the user's own settings, and never from the project. Passwords are left behind.
    pub fn pass_variable(&mut self, variable: &'static str, value: &str) {
        let bare = |part: &str| {
            let word = part.trim_end_matches([',', '|']);
            let Ok(url) = word.parse::<Url>() else { return (!word.contains('@')).then(|| part.into()) };
            let place = &url[Position::BeforeHost..Position::AfterPath];
            Some(format!("{}://{place}{}", url.scheme(), &part[word.len()..]))
        };
        let value = value.trim().trim_matches(['"', '\'']);
        let value: Option<String> = value.split_inclusive([',', '|']).map(bare).collect();
        if let Some(value) = value
            && value.contains("://")
        {
            self.env.push((variable, value));
        }
    }

    /// Takes the host of each URL in `text`, and returns whether there was any.
    pub fn add(&mut self, text: &str, source: &str) -> bool {
        let has_ipv6 = text.contains("://[");
        let words = text
            .split(|c: char| {
                c.is_whitespace() || "\"',|=<>()[]".contains(c) && !(has_ipv6 && "[]".contains(c))
            })
            .filter(|word| word.contains("://"));
        let urls = words.filter_map(url_in);
        let targets: Vec<_> = urls.filter_map(|url| target(&url)).collect();
        for target in &targets {
            // One more than is written, so that the policy can say that there are more.
            if self.hosts.len() <= MAX_HOSTS && self.hosts.iter().all(|(known, _)| known != target) {
                self.hosts.push((target.clone(), source.into()));
            }
        }
        !targets.is_empty()
    }

    pub fn add_from(&mut self, text: &str, file: &Path) -> bool {
        self.add(text, &format!("the project's {}", shown(file)))
    }

    /// Takes the lines with one of `keys` from each file that has one of `names`.
    pub fn add_lines(&mut self, project: &Project, names: &[&str], keys: &[&str]) {
        for file in project.find(names) {
            self.add_from(&lines_with(&project.read(file), keys), file);
        }
    }

    /// Takes the strings below one of `keys` from each TOML or JSON file that has one of `names`.
    pub fn add_values(&mut self, project: &Project, names: &[&str], keys: &[&str]) {
        for file in project.find(names) {
            let text = project.read(file);
            let is_json = file.extension().is_some_and(|it| it == "json") || file.ends_with("Pipfile.lock");
            let parsed = if is_json { text.parse().ok() } else { toml::from_str::<Value>(&text).ok() };
            let mut found = String::new();
            match parsed {
                Some(value) => strings_below(&value, keys, false, &mut found),
                None if text.trim().is_empty() => {}
                None => {
                    let format = if is_json { "JSON" } else { "TOML" };
                    project.note(format!("cannot read {}: it is not valid {format}", shown(file)));
                }
            }
            if file.ends_with("package.json") {
                found =
                    found.lines().map(|line| shorthand_urls(line).unwrap_or(line.into()) + "\n").collect();
            }
            self.add_from(&found, file);
        }
    }
}

/// Where npm goes for a dependency such as `github:a/b`, `a/b#v1` or `git@host:a/b`.
fn shorthand_urls(version: &str) -> Option<String> {
    let place = version.split('#').next()?;
    let is_repository = place.matches('/').count() == 1
        && !place.starts_with(['.', '/', '~', '@'])
        && ![".tgz", ".tar.gz", ".tar", "/"].iter().any(|end| place.ends_with(end));
    Some(match place.split_once(':').map(|(forge, _)| forge).or(is_repository.then_some("github"))? {
        "github" => "https://github.com https://codeload.github.com".into(),
        "gist" => "https://gist.github.com https://codeload.github.com".into(),
        "gitlab" => "https://gitlab.com".into(),
        "bitbucket" => "https://bitbucket.org".into(),
        other => format!("ssh://{}", other.strip_prefix("git@")?),
    })
}

/// The URL in a word such as `name@git+https://host/path` or `-ihttps://host`.
fn url_in(word: &str) -> Option<Url> {
    let (before, rest) = word.split_once("://")?;
    let scheme = ["https", "http", "ssh", "git"]
        .into_iter()
        .find(|scheme| before.to_ascii_lowercase().ends_with(scheme))?;
    // npm also takes ssh's own form here.
    let with_path = || format!("{scheme}://{}", rest.replacen(':', "/", 1)).parse().ok();
    format!("{scheme}://{rest}").parse().ok().or_else(|| if scheme == "ssh" { with_path() } else { None })
}

fn strings_below(value: &Value, keys: &[&str], is_below: bool, found: &mut String) {
    match value {
        Value::String(text) if is_below => *found += &format!("{text}\n"),
        Value::Array(items) => {
            for item in items {
                strings_below(item, keys, is_below, found);
            }
        }
        Value::Object(table) => {
            for (key, item) in table {
                let is_wanted = keys.iter().any(|wanted| match wanted.strip_prefix('*') {
                    Some(end) => key.ends_with(end),
                    None => key == wanted,
                });
                if key != "publish-url" {
                    strings_below(item, keys, is_below || is_wanted, found);
                }
            }
        }
        _ => {}
    }
}

/// The lines that have one of `keys` before their URL, without comments.
pub fn lines_with(text: &str, keys: &[&str]) -> String {
    let has_key = |line: &&str| {
        let Some((start, _)) = line.split_once("://") else { return false };
        let start = start.to_lowercase().split('=').map(str::trim).collect::<Vec<_>>().join(" = ");
        !start.contains(['#', ';']) && keys.iter().any(|key| start.contains(key))
    };
    text.lines().map(without_comment).filter(has_key).collect::<Vec<_>>().join("\n")
}

pub fn without_comment(line: &str) -> &str {
    let starts_word = |at: &usize| line[..*at].chars().next_back().is_none_or(char::is_whitespace);
    line.match_indices('#').map(|(at, _)| at).find(starts_word).map_or(line, |at| &line[..at])
}

/// One of the user's own files, which may well be missing.
pub fn read(path: &Path) -> String {
    read_text(path).unwrap_or_default()
}

pub fn in_home(name: &str) -> PathBuf {
    env::home_dir().unwrap_or("/".into()).join(name)
}

pub fn directory(variable: &str, default: &str) -> PathBuf {
    env::var_os(variable).map_or_else(|| in_home(default), PathBuf::from)
}

/// One host and one port. The rest of the URL, with any password, is left behind.
pub fn target(url: &Url) -> Option<Target> {
    let port = url.port_or_known_default().or(match url.scheme() {
        "ssh" => Some(22),
        "git" => Some(9418),
        _ => None,
    })?;
    format!("{}:{port}", url.host_str()?).parse().ok()
}
