//! Takes the secrets out of the user's configs. One whose host is known becomes a credential, with a placeholder.

use std::path::Path;

use indexmap::IndexMap;
use url::Url;

use super::{
    reader::{Reader, in_home},
    tokens::{self, LEFT_OUT},
};
use crate::{
    home::{OwnEntry, document::Node},
    model::is_secret_name,
    model::{Credential, Env, HostPattern, Origin, Scope, Target},
    policy::{credential::MAX_VALUE, network::check_target},
};

const MAX_CREDENTIALS: usize = 32;
/// A shorter value is a secret only among variables or headers.
const MIN_LENGTH: usize = 8;
/// Below these keys are patterns and key bindings, whose names may look like a secret's.
const PATTERNS: [&str; 7] = ["permissions", "permission", "tools", "rule", "filters", "keybinds", "bindings"];
const VARIABLES: [&str; 3] = ["env", "environment", "set"];
const HEADERS: [&str; 3] = ["headers", "http_headers", "query_params"];
const SERVERS: [&str; 3] = ["mcpServers", "mcp_servers", "mcp"];
/// The values of these keys are names of variables.
const VARIABLE_NAMES: [&str; 4] = ["env_http_headers", "env_vars", "env_key", "bearer_token_env_var"];

/// What stands for the placeholder in this variable, until the proxy has made it.
fn mark(variable: &str) -> String {
    format!("<pinfold placeholder {variable}>")
}

/// Puts the run's `placeholders`, by their variables, into one of its files.
pub fn fill_in(file: &mut OwnEntry, placeholders: &Env) {
    let OwnEntry::File(bytes) = file else { return };
    for (variable, placeholder) in &placeholders.0 {
        if let Ok(text) = str::from_utf8(bytes) {
            *bytes = text.replace(&mark(variable), placeholder).into();
        }
    }
}

/// Where a value is in a config.
struct Spot<'a> {
    file: &'a Path,
    is_trusted: bool,
    keys: Vec<String>,
    /// The address of the server or provider that the nearest table around it describes.
    url: Option<Url>,
}

impl Spot<'_> {
    fn is_under(&self, keys: &[&str]) -> bool {
        self.keys.iter().any(|key| keys.contains(&key.as_str()))
    }

    fn name(&self) -> &str {
        self.keys.last().map_or("", String::as_str)
    }

    fn describe(&self) -> String {
        format!("{} in {:?}", self.keys.join("."), self.file)
    }
}

fn is_base_url(key: &str) -> bool {
    key.to_ascii_lowercase().replace('_', "").ends_with("baseurl")
}

fn host_of(url: &Url) -> Option<String> {
    Some(format!("{}:{}", url.host_str()?, url.port_or_known_default()?))
}

/// The proxy never puts a real value in plain HTTP.
fn secure_host(url: &Url) -> Option<HostPattern> {
    host_of(url).filter(|_| url.scheme() == "https")?.parse().ok()
}

impl Reader<'_> {
    /// With the sandbox off there is no proxy, and the agent can read the user's files anyway.
    pub(super) fn remove_secrets(&mut self, config: &mut Node, file: &Path, is_trusted: bool) {
        if !self.launch.backend.features().confines {
            return;
        }
        let before = config.clone();
        self.clean(config, &Spot { file, is_trusted, keys: Vec::new(), url: None });
        if *config != before {
            self.setup.hidden.push(file.into());
        }
    }

    /// For a file that is no config.
    pub(super) fn without_tokens(&mut self, bytes: Vec<u8>, file: &Path) -> Vec<u8> {
        let text = String::from_utf8_lossy(&bytes);
        let found = tokens::in_text(&text);
        if found.is_empty() || !self.launch.backend.features().confines {
            return bytes;
        }
        self.warn(format!("the agent gets {file:?} without the secret in it"));
        self.setup.hidden.push(file.into());
        found.iter().fold(text.to_string(), |text, token| text.replace(token, LEFT_OUT)).into()
    }

    /// Returns whether `node` stays in its table.
    fn clean(&mut self, node: &mut Node, spot: &Spot) -> bool {
        match node {
            Node::Table(table) => self.clean_table(table, spot),
            Node::List(items) => {
                let mut option = String::new();
                for item in items {
                    match item {
                        Node::Text(name) if spot.is_under(&VARIABLE_NAMES) => self.check_variable(name, spot),
                        Node::Text(word) => {
                            self.clean_words(word, &option, spot);
                            option = if word.starts_with('-') { word.clone() } else { String::new() };
                        }
                        other => drop(self.clean(other, spot)),
                    }
                }
            }
            Node::Text(name) if spot.is_under(&VARIABLE_NAMES) => self.check_variable(name, spot),
            Node::Text(value) => return self.clean_value(value, spot),
            Node::Other(_) => {}
        }
        true
    }

    fn clean_table(&mut self, table: &mut IndexMap<String, Node>, spot: &Spot) {
        let is_server = spot.keys.iter().rev().nth(1).is_some_and(|key| SERVERS.contains(&key.as_str()));
        let is_address = |key: &str| {
            if spot.is_under(&SERVERS) {
                is_server && matches!(key, "url" | "httpUrl")
            } else {
                is_base_url(key)
            }
        };
        let mut addresses = table.iter().filter(|(key, _)| is_address(key));
        let own: Option<Url> = addresses.find_map(|(_, value)| value.text()?.parse().ok());
        if let Some(url) = &own {
            if is_server {
                self.check_server(url, table, spot);
            } else if spot.is_trusted {
                self.follow_provider(url, spot);
            }
        }
        // What a file has at its top is not the address of all that is in it.
        let url = own.or(spot.url.clone().filter(|_| spot.keys.len() > 1));
        table.retain(|key, value| {
            let keys = [&spot.keys[..], std::slice::from_ref(key)].concat();
            self.clean(value, &Spot { keys, url: url.clone(), ..*spot })
        });
    }

    fn follow_provider(&mut self, url: &Url, spot: &Spot) {
        let mut credentials = self.launch.spec.rules.network.credentials.iter();
        match (secure_host(url), credentials.find(|it| matches!(it.origin, Origin::Adapter(_)))) {
            (Some(host), _) => self.setup.provider_hosts.push(host),
            (None, Some(key)) => self.warn(format!(
                "a provider in {:?} is not HTTPS, so it would get only a placeholder for {}; if it needs the key, set \
                 credentials = {{}} under [adapters.{}]",
                spot.file, key.env, self.agent.adapter
            )),
            (None, None) => {}
        }
    }

    /// The user's settings grant no host.
    fn check_server(&mut self, url: &Url, server: &IndexMap<String, Node>, spot: &Spot) {
        let is_off = server.get("enabled") == Some(&Node::Other(false.into()));
        if let Some(Ok(target)) = host_of(url).map(|host| host.parse::<Target>())
            && let Err(refusal) = check_target(&self.launch.spec.rules.network, &target)
            && !is_off
        {
            self.warn(format!("the agent cannot reach {}; to allow it: {}", spot.describe(), refusal.remedy));
        }
    }

    fn check_variable(&mut self, name: &str, spot: &Spot) {
        let launch = self.launch;
        let is_set = launch.values.env.get(name).or(self.variables.get(name)).is_some()
            || launch.spec.rules.network.credentials.iter().any(|credential| credential.env == name)
            || name.starts_with("CLAUDE_")
            || ["HOME", "USER", "TMPDIR", "PWD"].contains(&name);
        if !is_set {
            self.warn(format!(
                "{} needs the variable {name}, which the run does not have; make it a credential, or pass it with -e {name}",
                spot.describe()
            ));
        }
    }

    fn clean_value(&mut self, value: &mut String, spot: &Spot) -> bool {
        let is_passed = spot.is_under(&VARIABLES) || spot.is_under(&HEADERS);
        let is_named = is_secret_name(spot.name()) && !spot.is_under(&PATTERNS);
        if let Some(name) = tokens::variable_in(value).filter(|_| is_passed || is_named) {
            if !value.contains(":-") {
                self.check_variable(name, spot);
            }
            self.clean_words(value, "", spot);
            return true;
        }
        // opencode takes the text of a file in place of this.
        if let Some((before, path)) = value.strip_suffix('}').and_then(|rest| rest.split_once("{file:"))
            && is_named
        {
            let path = in_home(path)
                .map_or(spot.file.with_file_name("").join(path), |rest| self.view.real_home.join(rest));
            match self.find(&path, spot.is_trusted).ok().flatten().map(|file| file.read(MAX_VALUE as u64)) {
                Some(Ok(bytes)) => *value = format!("{before}{}", String::from_utf8_lossy(&bytes).trim()),
                _ => return true,
            }
        }
        let is_path =
            value.starts_with('/') && tokens::random_words(value).is_empty() || in_home(value).is_some();
        let is_plain = is_path || value.is_empty() || ["0", "1", "true", "false"].contains(&value.as_str());
        let is_secret = is_named && !is_plain && (is_passed || value.len() >= MIN_LENGTH)
            || is_passed && tokens::random_words(value) == [value.as_str()]
            || tokens::in_text(value) == [value.as_str()];
        if !is_secret {
            self.clean_words(value, "", spot);
            return true;
        }
        let (scheme, secret) = match value.split_once(' ') {
            Some((scheme, secret)) if spot.is_under(&HEADERS) => (format!("{scheme} "), secret),
            _ => (String::new(), value.as_str()),
        };
        let Some(stand_in) = self.stand_in(secret, spot) else {
            let remedy = match spot.name() {
                name if spot.is_under(&VARIABLES) => {
                    format!("make {name} a credential, or pass it with -e {name}")
                }
                _ => "have the file take it from a variable, and make that a credential".into(),
            };
            self.warn(format!(
                "the agent does not get {}, because it is a secret; {remedy}",
                spot.describe()
            ));
            return false;
        };
        *value = scheme + &stand_in;
        true
    }

    /// `option` is the word before, in a list of arguments.
    fn clean_words(&mut self, text: &mut String, option: &str, spot: &Spot) {
        let line = format!("{option} {text}");
        let is_prose = spot.is_under(&PATTERNS) && !spot.is_under(&["discoveryCommand", "callCommand"])
            || ["prompt", "instructions", "description", "template"]
                .iter()
                .any(|end| spot.name().ends_with(end));
        let mut found = if is_prose { tokens::in_text(&line) } else { tokens::in_command(&line) };
        // Some servers have the key in their address.
        if spot.is_under(&SERVERS) && text.starts_with("http") {
            found.extend(tokens::random_words(&line));
        }
        for secret in found {
            if text.contains(secret) {
                let held = self.held(|_, value| value == secret);
                if held.is_none() {
                    self.warn(format!(
                        "the agent gets {} without the secret in it; have the file take that from a variable",
                        spot.describe()
                    ));
                }
                *text = text.replace(secret, held.as_deref().unwrap_or(LEFT_OUT));
            }
        }
    }

    /// The mark of the first of the run's own credentials that fits, by its variable and its value.
    fn held(&self, fits: impl Fn(&str, &str) -> bool) -> Option<String> {
        let Self { launch, .. } = self;
        let mut credentials = launch.spec.rules.network.credentials.iter();
        let is_it = |it: &&Credential| {
            launch.values.credentials.get(&it.name).is_some_and(|value| fits(&it.env, value))
        };
        credentials.find(is_it).map(|credential| mark(&credential.env))
    }

    /// What the run gets in place of `secret`. A credential of its policy comes first, since that may allow less.
    fn stand_in(&mut self, secret: &str, spot: &Spot) -> Option<String> {
        let is_variable = spot.is_under(&VARIABLES);
        self.held(|_, value| value == secret)
            .or_else(|| self.hold(secret, spot))
            .or_else(|| self.held(|variable, _| is_variable && variable == spot.name()))
            .or_else(|| self.launch.values.env.get(spot.name()).filter(|_| is_variable).map(String::from))
    }

    /// Makes a credential of `secret`, if the config says which host it is for.
    fn hold(&mut self, secret: &str, spot: &Spot) -> Option<String> {
        let is_clis_key = spot.keys.len() <= 2 && self.agent.keys.iter().any(|key| key == spot.name());
        let origin = Origin::Adapter(self.agent.adapter.clone());
        let named = self.launch.values.env.0.iter().filter(|(name, _)| is_clis_key && is_base_url(name));
        let hosts = match spot.url.clone().or(named.filter_map(|(_, url)| url.parse().ok()).next()) {
            _ if spot.is_under(&VARIABLES) && !is_clis_key => return None,
            Some(url) => vec![secure_host(&url)?],
            None if is_clis_key => {
                let allowed = self.launch.spec.rules.network.allow.iter();
                allowed.filter(|rule| rule.origin == origin).map(|rule| rule.value.clone()).collect()
            }
            None => return None,
        };
        let number = self.setup.credentials.len();
        let fits_header =
            secret.len() <= MAX_VALUE && secret.bytes().all(|byte| (b' '..=b'~').contains(&byte));
        // An agent that can write the file could name a host of its own.
        if !fits_header || number == MAX_CREDENTIALS || !spot.is_trusted {
            return None;
        }
        let scope = Scope { hosts, allow: "* /**".parse().into_iter().collect(), ..Scope::default() };
        let (name, env) = (format!("your-settings-{number}"), format!("PINFOLD_SETTINGS_{number}"));
        let stand_in = mark(&env);
        self.setup.credentials.push((Credential { name, env, origin, scope, bound: None }, secret.into()));
        self.setup.has_credential |= !spot.is_under(&SERVERS);
        Some(stand_in)
    }
}
