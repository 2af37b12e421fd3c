//! The adapters and named agents that a daemon knows: the built-in ones, with its config over them.

use std::{collections::BTreeMap, path::Path, sync::LazyLock};

use serde::Deserialize;

use super::error::InvocationError;
use super::passthrough::Passthrough;
use crate::{
    model::{
        Capability, Cli, CliFlags, Dollars, Env, HostPattern, Limit, Mode, PromptLog, Provider, RunRequest,
        Span, Stream, Subscription, nearest,
    },
    policy::{is_policy_name, parse},
};

static BUILT_IN: LazyLock<BTreeMap<String, AdapterConfig>> = LazyLock::new(|| {
    parse::toml("catalogue", include_bytes!("catalogue.toml")).expect("the built-in catalogue is valid")
});

/// Makes `Adapter`, and `AdapterConfig` with the same keys, of which each replaces the adapter's if it is there.
macro_rules! adapter {
    ($($(#[$doc:meta])* $key:ident: $type:ty,)*) => {
        /// docs/adapters.md explains each key.
        #[derive(Clone, Debug, Default, PartialEq)]
        pub struct Adapter {
            pub name: String,
            pub env: Env,
            /// The variables that config.toml sets.
            pub configured: Vec<String>,
            $($(#[$doc])* pub $key: $type,)*
        }

        /// `[adapters.NAME]`.
        #[derive(Clone, Debug, Default, PartialEq, Deserialize)]
        #[serde(default, deny_unknown_fields)]
        pub struct AdapterConfig {
            extends: Option<String>,
            env: Env,
            $($key: Option<$type>,)*
        }

        impl Adapter {
            fn amended(self, with: &AdapterConfig) -> Self {
                let env = Env(self.env.0.into_iter().chain(with.env.0.clone()).collect());
                Self { name: self.name, configured: self.configured, env, $($key: with.$key.clone().unwrap_or(self.$key),)* }
            }
        }
    };
}

adapter! {
    stream: Stream,
    program: String,
    install: Option<String>,
    /// These come first, whatever the CLI is started for.
    args: Vec<String>,
    headless: Vec<String>,
    // Without one of these, the CLI cannot do that. `{}` stands for the value.
    turns: Option<Vec<String>>,
    acp: Option<Vec<String>>,
    acp_bridge: Option<AcpBridge>,
    interactive: Option<Vec<String>>,
    prompt: Option<Vec<String>>,
    login: Option<Vec<String>>,
    model: Option<Vec<String>>,
    resume: Option<Vec<String>>,
    /// Gives a new session its id, a UUID.
    session: Option<Vec<String>>,
    prompt_logs: Vec<PromptLog>,
    version: Option<Vec<String>>,
    /// For interactive work inside the sandbox. The value is the directory that the run starts in, in JSON's quotes.
    trust: Option<Vec<String>>,
    unguarded: Vec<String>,
    unguarded_env: Env,
    passthrough: Passthrough,
    flags: CliFlags,
    refuses_root: bool,
    /// Whether it finds a session again after its workspace and its home have moved.
    resumes_after_move: bool,
    hosts: Vec<HostPattern>,
    login_hosts: Vec<HostPattern>,
    /// Those of `hosts` that serve no model.
    unmetered: Vec<HostPattern>,
    /// Whether its sign-in needs a port on which to wait for the browser.
    login_listens: bool,
    side_hosts: Vec<String>,
    keys: Vec<String>,
    logins: Vec<String>,
    pass: Vec<String>,
    credentials: BTreeMap<String, Endpoint>,
    providers: BTreeMap<String, Provider>,
    subscription: Option<Subscription>,
    provider_settings: Vec<String>,
    settings_in: Vec<String>,
    provider_variables: Vec<String>,
    default_provider: Vec<String>,
    read: Vec<String>,
    settings: BTreeMap<String, String>,
    layout: Option<Cli>,
}

/// Where one of a CLI's keys is sent.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Endpoint {
    pub hosts: Vec<HostPattern>,
    /// The variables, or parts of an argument, whose URLs the CLI would use in their place.
    pub url_in: Vec<String>,
}

/// A program that speaks ACP for a CLI that does not.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AcpBridge {
    program: String,
    install: Option<String>,
}

impl Adapter {
    /// The adapter as an editor starts it, with the same hosts, keys and private home.
    pub fn for_an_editor(&self) -> Result<Self, InvocationError> {
        let mut adapter = Self { stream: Stream::Acp, ..self.clone() };
        match (self.stream, &self.acp, &self.acp_bridge) {
            (Stream::Acp, ..) => adapter.args.extend_from_slice(&self.headless),
            (_, Some(args), _) => adapter.args.extend_from_slice(args),
            (_, None, Some(AcpBridge { program, install })) => {
                (adapter.program, adapter.install) = (program.clone(), install.clone());
                adapter.args.clear();
            }
            (_, None, None) => {
                let what = "speak ACP; if it can, give it `acp` or `acp_bridge` in config.toml";
                return Err(InvocationError::Unable(self.name.clone(), what));
            }
        }
        Ok(adapter)
    }

    pub fn capabilities(&self) -> Vec<Capability> {
        let (speaks, is_acp) = (self.stream != Stream::Text, self.stream == Stream::Acp);
        let each = [
            (Capability::Events, speaks),
            (Capability::Model, is_acp || self.model.is_some()),
            (Capability::Resume, is_acp || speaks && self.resume.is_some()),
            (Capability::McpServers, speaks && (self.stream != Stream::Gemini || self.acp.is_some())),
            (Capability::Turns, is_acp || self.turns.is_some()),
            (Capability::Interactive, self.interactive.is_some()),
            (Capability::Login, self.login.is_some()),
        ];
        each.into_iter().filter_map(|(capability, has)| has.then_some(capability)).collect()
    }

    /// A warning for each of the caller's variables that the config replaces, as with a key that is not theirs.
    pub fn shadowed(&self, request: &RunRequest) -> Vec<String> {
        let passed_anyway =
            |name: &String| request.policy.as_ref().is_some_and(|own| own.env.pass.contains(name));
        let is_shadowed = |name: &&String| {
            let differs = request.caller_env.get(name).is_some_and(|own| Some(own) != self.env.get(name));
            differs
                && (self.keys.contains(name) || self.pass.contains(name))
                && !passed_anyway(name)
                && request.env.get(name).is_none()
        };
        let warning = |name| {
            format!(
                "[adapters.{}] in config.toml sets {name}, which shadows yours; -e {name} uses yours",
                self.name
            )
        };
        self.configured.iter().filter(is_shadowed).map(warning).collect()
    }
}

/// `[agents.NAME]`.
#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct AgentConfig {
    pub adapter: String,
    pub model: Option<String>,
    pub mode: Option<Mode>,
    #[serde(default)]
    pub policies: Vec<String>,
    #[serde(alias = "quiet")]
    pub quiet_timeout: Option<Limit<Span>>,
    #[serde(alias = "wall")]
    pub timeout: Option<Limit<Span>>,
    /// For each of its runs.
    #[serde(alias = "tokens")]
    pub max_tokens: Option<Limit<u64>>,
    #[serde(alias = "cost")]
    pub max_cost: Option<Limit<Dollars>>,
    /// For all of its runs, of all callers.
    pub daily_tokens: Option<Limit<u64>>,
    pub daily_cost: Option<Limit<Dollars>>,
}

#[derive(Debug, thiserror::Error)]
pub enum CatalogueError {
    #[error("there is no {kind} named {name:?}; {advice}")]
    Unknown { kind: &'static str, name: String, advice: String },
    #[error("@{name} could be {}; give more of the name", candidates.join(" or "))]
    Ambiguous { name: String, candidates: Vec<String> },
    #[error("[{table}.{name}] {problem}")]
    Invalid { table: &'static str, name: String, problem: String },
}

pub fn built_in_names() -> impl Iterator<Item = &'static str> {
    BUILT_IN.keys().map(String::as_str)
}

#[derive(Clone, Debug, Default)]
pub struct Catalogue {
    pub adapters: BTreeMap<String, Adapter>,
    pub agents: BTreeMap<String, AgentConfig>,
}

impl Catalogue {
    pub fn new(
        written: &BTreeMap<String, AdapterConfig>,
        agents: BTreeMap<String, AgentConfig>,
    ) -> Result<Self, CatalogueError> {
        let built_in = |name: &String| Some(Adapter::default().amended(BUILT_IN.get(name)?));
        let mut adapters = BTreeMap::new();
        for name in BUILT_IN.keys().chain(written.keys()) {
            let invalid =
                |problem: String| CatalogueError::Invalid { table: "adapters", name: name.clone(), problem };
            let own = written.get(name).cloned().unwrap_or_default();
            let base = match &own.extends {
                Some(other) => built_in(other)
                    .ok_or_else(|| invalid(unknown("built-in adapter", other, &BUILT_IN).to_string()))?,
                None => built_in(name).unwrap_or_default(),
            };
            let adapter = Adapter {
                name: name.clone(),
                configured: own.env.0.keys().cloned().collect(),
                ..base.amended(&own)
            };
            if written.contains_key(name)
                && let Some(problem) = problem_of(&adapter)
            {
                return Err(invalid(problem.into()));
            }
            adapters.insert(name.clone(), adapter);
        }
        for (name, agent) in &agents {
            let invalid =
                |problem: String| CatalogueError::Invalid { table: "agents", name: name.clone(), problem };
            if !is_policy_name(name) {
                return Err(invalid(BAD_NAME.into()));
            }
            if !adapters.contains_key(&agent.adapter) {
                return Err(invalid(unknown("adapter", &agent.adapter, &adapters).to_string()));
            }
        }
        Ok(Self { adapters, agents })
    }

    pub fn adapter(&self, name: &str) -> Result<&Adapter, CatalogueError> {
        if let Some(adapter) = self.adapters.get(name) {
            return Ok(adapter);
        }
        if self.agents.contains_key(name) {
            let advice = format!("did you mean @{name}?");
            return Err(CatalogueError::Unknown { kind: "adapter", name: name.into(), advice });
        }
        Err(unknown("adapter", name, &self.adapters))
    }

    /// By its exact name or a unique prefix, with or without the `@`.
    pub fn agent(&self, name: &str) -> Result<(&String, &AgentConfig), CatalogueError> {
        let name = name.strip_prefix('@').unwrap_or(name);
        let starting: Vec<_> =
            self.agents.iter().filter(|(known, _)| !name.is_empty() && known.starts_with(name)).collect();
        match starting[..] {
            [] => Err(unknown("agent", name, &self.agents)),
            // An exact name sorts before those that it starts.
            [first, ..] if starting.len() == 1 || first.0 == name => Ok(first),
            _ => Err(CatalogueError::Ambiguous {
                name: name.into(),
                candidates: starting.iter().map(|(known, _)| format!("@{known}")).collect(),
            }),
        }
    }
}

const BAD_NAME: &str = "needs a name of up to 64 letters, digits, hyphens and underscores";

fn problem_of(adapter: &Adapter) -> Option<&'static str> {
    let leaves_home = |path: &String| {
        path.is_empty()
            || !Path::new(path).components().all(|part| matches!(part, std::path::Component::Normal(_)))
    };
    let program = &adapter.program;
    let problems = [
        (!is_policy_name(&adapter.name), BAD_NAME),
        (program.is_empty(), "needs a `program`: a name on PATH, or a full path"),
        (
            program.contains('/') && !program.starts_with('/') && !program.starts_with("~/"),
            "has a `program` that would be looked for in the workspace; give a name on PATH, or a full path",
        ),
        (
            adapter.settings.keys().chain(&adapter.logins).any(leaves_home),
            "has a path in `settings` or `logins` that is not inside the private home; write it as .tool/settings.json",
        ),
    ];
    problems.into_iter().find_map(|(found, problem)| found.then_some(problem))
}

fn unknown<T>(kind: &'static str, name: &str, known: &BTreeMap<String, T>) -> CatalogueError {
    let names: Vec<&str> = known.keys().map(String::as_str).collect();
    let advice = match nearest(name, names.iter().copied()) {
        Some(meant) => format!("did you mean {meant:?}?"),
        None if names.is_empty() => "[agents.NAME] in config.toml makes one".into(),
        None => format!("there are {}", names.join(", ")),
    };
    CatalogueError::Unknown { kind, name: name.chars().take(64).collect(), advice }
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    pub fn catalogue(config: &str) -> Result<Catalogue, CatalogueError> {
        #[derive(Default, Deserialize)]
        #[serde(default)]
        struct Config {
            adapters: BTreeMap<String, AdapterConfig>,
            agents: BTreeMap<String, AgentConfig>,
        }
        let Config { adapters, agents } = parse::toml("config", config.as_bytes()).unwrap();
        Catalogue::new(&adapters, agents)
    }

    #[test]
    fn a_key_replaces_the_built_in_one_and_variables_add_up() {
        let found = catalogue(
            "[adapters.claude]\nprogram = '/opt/c'\nenv.A = '1'\n[adapters.mine]\nextends = 'codex'",
        )
        .unwrap();
        let (claude, mine) = (found.adapter("claude").unwrap(), found.adapter("mine").unwrap());
        assert_eq!(
            (&*claude.program, claude.env.0.len(), &claude.configured[..]),
            ("/opt/c", 3, &["A".to_owned()][..])
        );
        assert_eq!((&*mine.program, mine.stream, &*mine.name), ("codex", Stream::Codex, "mine"));
        assert!(
            found.adapters.values().all(|adapter| adapter.name == "acp" || problem_of(adapter).is_none())
        );
    }

    #[test]
    fn a_protected_setting_is_protected_under_its_other_name_too() {
        let found = catalogue("").unwrap();
        let names = [
            ("gemini", [".gemini/.env", ".env"]),
            ("gemini", [".gemini/skills/", ".agents/skills/"]),
            ("copilot", [".copilot/skills/", ".agents/skills/"]),
        ];
        for (adapter, paths) in names {
            let settings = &found.adapter(adapter).unwrap().settings;
            assert!(paths.iter().all(|path| settings.contains_key(*path)), "{adapter} {paths:?}");
        }
    }

    #[test]
    fn an_agent_is_found_by_its_name_or_a_unique_prefix() {
        let names = ["code", "code-reviewer", "code-writer", "docs"];
        let found =
            catalogue(&names.map(|name| format!("agents.{name}.adapter = 'claude'\n")).concat()).unwrap();
        let find = |name| found.agent(name).map_or_else(|error| error.to_string(), |(name, _)| name.clone());
        assert_eq!(["code", "@code-r", "d"].map(find), ["code", "code-reviewer", "docs"]);
        assert_eq!(find("code-"), "@code- could be @code-reviewer or @code-writer; give more of the name");
        assert!(
            find("dosc").ends_with("did you mean \"docs\"?") && find("@").starts_with("there is no agent")
        );
    }

    #[test]
    fn a_mistake_names_its_table() {
        let cases = [
            ("adapters.x.args = []", "[adapters.x] needs a `program`"),
            ("adapters.x.program = 'bin/x'", "looked for in the workspace"),
            ("adapters.x.extends = 'cluade'", "did you mean \"claude\"?"),
            ("adapters.claude.logins = ['../x']", "not inside the private home"),
            ("adapters.'a/b'.program = 'x'", "needs a name"),
            ("agents.a.adapter = 'codx'", "[agents.a] there is no adapter named \"codx\""),
        ];
        for (config, expected) in cases {
            let error = catalogue(config).unwrap_err().to_string();
            assert!(error.contains(expected), "{error}");
        }
    }
}
