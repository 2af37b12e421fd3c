//! What must differ in a CLI's config, so that it means the same in a run's home as in the user's.

use std::path::Path;

use super::reader::{Reader, in_home};
use crate::{
    home::document::Node,
    model::{Cli, Purpose},
    workspace::walk::walk,
};

const FOR_PROXY: [&str; 6] =
    ["HTTP_PROXY", "HTTPS_PROXY", "ALL_PROXY", "NO_PROXY", "NODE_EXTRA_CA_CERTS", "SSL_CERT_FILE"];
const GEMINI_AUTH: [&str; 3] = ["security", "auth", "selectedType"];
const GEMINI_KEY_AUTH: &str = "gemini-api-key";

impl Reader<'_> {
    /// For each of the user's configs.
    pub(super) fn adjust(&mut self, config: &mut Node, file: &Path) {
        if let Some(variables) =
            config.table_mut(&["env"]).filter(|_| self.launch.backend.features().confines)
        {
            for (name, _) in
                variables.extract_if(.., |name, _| FOR_PROXY.contains(&&*name.to_ascii_uppercase()))
            {
                self.warn(format!(
                    "the agent does not get {name} from {file:?}, because it must use pinfold's proxy"
                ));
            }
        }
        match self.home.cli {
            Cli::Claude => self.adjust_claude(config),
            Cli::Codex => self.adjust_codex(config),
            Cli::Opencode => self.adjust_opencode(config, false),
            Cli::Gemini | Cli::Copilot => {}
        }
    }

    /// The config at `path`, from the private home's and the user's.
    pub(super) fn combine(&mut self, path: &Path, mut config: Node, users: Node) -> Node {
        let is_gemini = path == Path::new(".gemini/settings.json");
        // pinfold put this in each private home, so nobody chose it.
        if is_gemini && config.get(&GEMINI_AUTH).and_then(Node::text) == Some(GEMINI_KEY_AUTH) {
            config.remove(&GEMINI_AUTH);
        }
        config.merge(users);
        if is_gemini && config.get(&GEMINI_AUTH).is_none() {
            config.set(&GEMINI_AUTH, Node::Text(self.gemini_auth().into()));
        }
        if path == Path::new(".codex/config.toml") {
            // Its databases have versions in their names, and a project's runs must share them from the start.
            config
                .set(&["sqlite_home"], Node::Text(self.home.history.join(".codex").to_string_lossy().into()));
            // It would ask four hosts for plugins at each start.
            let is_wanted = config.get(&["plugins"]).or(config.get(&["features", "plugins"])).is_some();
            if !is_wanted && self.agent.purpose == Purpose::Work {
                config.set(&["features", "plugins"], Node::Other(false.into()));
            }
        }
        config
    }

    /// As gemini chooses by itself, except that with a base URL it would choose a way that needs more.
    fn gemini_auth(&self) -> &'static str {
        let launch = self.launch;
        let value = |name| launch.values.env.get(name).or(self.variables.get(name));
        let has_key = value("GEMINI_API_KEY").is_some()
            || launch
                .spec
                .rules
                .network
                .credentials
                .iter()
                .any(|credential| credential.env == "GEMINI_API_KEY");
        if value("GOOGLE_GENAI_USE_GCA") == Some("true") {
            "oauth-personal"
        } else if value("GOOGLE_GENAI_USE_VERTEXAI") == Some("true") {
            "vertex-ai"
        } else if !has_key && self.home.shared.join(".gemini/oauth_creds.json").exists() {
            "oauth-personal"
        } else {
            GEMINI_KEY_AUTH
        }
    }

    /// In a run `~` is another directory, so a rule such as `Read(~/work/.env)` gets a twin for the real home.
    fn adjust_claude(&self, config: &mut Node) {
        for (_, rules) in config.table_mut(&["permissions"]).into_iter().flatten() {
            let Node::List(rules) = rules else { continue };
            let twin = |rule: &Node| {
                let (tool, rest) = rule.text()?.split_once("(~/").filter(|(tool, _)| *tool != "Bash")?;
                Some(Node::Text(format!("{tool}(/{}/{rest}", self.view.real_home.display())))
            };
            let twins: Vec<_> = rules.iter().filter_map(twin).collect();
            rules.extend(twins);
        }
        // With this variable set, claude would look for .claude.json in another place.
        replace_in_texts(config, &["${CLAUDE_CONFIG_DIR}", "$CLAUDE_CONFIG_DIR"], "${HOME}/.claude");
    }

    /// The same for opencode's patterns, which are the keys below a `permission`.
    fn adjust_opencode(&self, config: &mut Node, is_rule: bool) {
        let Node::Table(table) = config else { return };
        for (key, mut value) in std::mem::take(table) {
            self.adjust_opencode(&mut value, is_rule || key == "permission");
            if let Some(rest) = in_home(&key).filter(|_| is_rule) {
                table.insert(format!("{}/{rest}", self.view.real_home.display()), value.clone());
            }
            table.insert(key, value);
        }
    }

    fn adjust_codex(&mut self, config: &mut Node) {
        // These name places that a run cannot reach.
        for key in ["cli_auth_credentials_store", "mcp_oauth_credentials_store", "log_dir"] {
            config.remove(&[key]);
        }
        let (users, own) = (self.users_path(".codex".as_ref()), self.home.path.join(".codex"));
        if self.launch.values.config_dirs.get("CODEX_HOME").is_some() {
            self.setup.env.set("CODEX_HOME", own.to_string_lossy());
        }
        // It runs only the hooks that the user has trusted, and knows each by the path of its file.
        let Some(state) = config.table_mut(&["hooks", "state"]) else { return };
        let tops = [walk(&users).real, users];
        for (key, value) in std::mem::take(state) {
            let rest = tops.iter().find_map(|top| Path::new(&key).strip_prefix(top).ok());
            state.insert(rest.map_or(key.clone(), |rest| own.join(rest).to_string_lossy().into()), value);
        }
    }
}

fn replace_in_texts(node: &mut Node, olds: &[&str], new: &str) {
    match node {
        Node::Text(text) => *text = olds.iter().fold(text.clone(), |text, old| text.replace(old, new)),
        Node::List(items) => items.iter_mut().for_each(|item| replace_in_texts(item, olds, new)),
        Node::Table(table) => table.values_mut().for_each(|item| replace_in_texts(item, olds, new)),
        Node::Other(_) => {}
    }
}
