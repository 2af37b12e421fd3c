//! One real CLI, set up so that the scripted model is all that it can reach.

use std::path::PathBuf;

use serde_json::{Value, json};

use crate::support::*;

pub const KEY: &str = "dummy-key-0451";
pub const PROMPT: &str = "the first prompt";
/// It leaves `made` in the workspace, and its output is not in its text.
pub const COMMAND: &str = "echo tool-$((6 * 7)) | tee made";

pub struct Cli {
    pub name: &'static str,
    pub program: PathBuf,
    pub model: &'static str,
}

impl Cli {
    /// `None` after skipping the test.
    pub fn find(name: &'static str) -> Option<Self> {
        let arch = if cfg!(target_arch = "aarch64") { "arm64" } else { "x64" };
        // Without their install scripts, the launchers of these two are stubs.
        let (program, model) = match name {
            "claude" => (format!("@anthropic-ai/claude-code-linux-{arch}/claude"), "claude-sonnet-4-5"),
            "opencode" => (format!("opencode-linux-{arch}/bin/opencode"), "mock/scripted"),
            _ => (format!(".bin/{name}"), "scripted"),
        };
        Some(Self { name, program: installed(name)?.join(program), model })
    }

    /// What a caller would have in their environment.
    fn variables(&self, url: &str) -> Value {
        let v1 = format!("{url}/v1");
        match self.name {
            "claude" => json!({"ANTHROPIC_API_KEY": KEY, "ANTHROPIC_BASE_URL": url}),
            "codex" => json!({"CODEX_API_KEY": KEY}),
            "copilot" => json!({"COPILOT_PROVIDER_API_KEY": KEY, "COPILOT_PROVIDER_BASE_URL": v1}),
            "gemini" => json!({"GEMINI_API_KEY": KEY, "GOOGLE_GEMINI_BASE_URL": url}),
            _ => {
                let mock = json!({
                    "npm": "@ai-sdk/openai-compatible",
                    "options": {"baseURL": v1, "apiKey": "{env:OPENAI_API_KEY}"},
                    "models": {"scripted": {"limit": {"context": 100_000, "output": 1000}}},
                });
                json!({"OPENAI_API_KEY": KEY, "OPENCODE_CONFIG_CONTENT": json!({"model": self.model, "provider": {"mock": mock}}).to_string()})
            }
        }
    }
}

pub struct Rig<'a> {
    pub cli: &'a Cli,
    pub site: Site,
    pub model: Model,
}

impl<'a> Rig<'a> {
    /// `script` is the arguments of `mock_model.py`.
    pub fn new(cli: &'a Cli, script: &[&str]) -> Self {
        Self::configured(cli, script, "backend = 'bwrap'", "")
    }

    /// `daemon` goes at the top of config.toml, and `adapter` in the adapter's table.
    pub fn configured(cli: &'a Cli, script: &[&str], daemon: &str, adapter: &str) -> Self {
        Self::at(Site::new(), cli, script, daemon, adapter)
    }

    /// With a model that speaks TLS.
    pub fn secure(cli: &'a Cli, script: &[&str]) -> Self {
        let site = Site::new();
        let (daemon, pem) = (site.authority() + "backend = 'bwrap'", site.outside.join("server.pem"));
        Self::at(site, cli, &[script, &["--tls", pem.to_str().unwrap()]].concat(), &daemon, "")
    }

    fn at(site: Site, cli: &'a Cli, script: &[&str], daemon: &str, adapter: &str) -> Self {
        let model = Model::new(&site, script);
        let mut config = format!("{daemon}\n");
        for (name, _) in npm::PACKAGES {
            config += &format!("[adapters.{name}]\nhosts = ['ok.test']\nlogin_hosts = []\n");
            // So that no probe finds a CLI that this host happens to have.
            let program = if name == cli.name { cli.program.clone() } else { site.root.join("absent") };
            config += &format!("program = {program:?}\n{}\n", if name == cli.name { adapter } else { "" });
            if name == "codex" {
                config += &format!("args = ['-c', 'openai_base_url=\"{}/v1\"']\n", model.url());
            }
        }
        site.configure(&config);
        site.write("pf/policies/base.toml", "network.hosts = { 'ok.test' = '127.0.0.1' }");
        assert_has(site.serve(&[]), "agent sandbox ON");
        Self { cli, site, model }
    }

    /// What every request for this CLI has.
    pub fn fields(&self) -> Value {
        let mut env = self.cli.variables(&self.model.url());
        // For node, wherever it is installed.
        env["PATH"] = std::env::var("PATH").unwrap().into();
        json!({"adapter": self.cli.name, "model": self.cli.model, "prompt": PROMPT, "callerEnv": env})
    }

    /// Starts a run with these fields in place of the usual ones, and returns its id.
    pub fn start(&self, fields: Value) -> String {
        let mut body = self.fields();
        body["cwd"] = json!(self.site.ws);
        body.as_object_mut().unwrap().extend(fields.as_object().cloned().unwrap_or_default());
        self.site.post("/api/runs", body).json(201)["id"].as_str().unwrap().into()
    }

    /// The run, once it has ended with this outcome.
    #[track_caller]
    pub fn ended(&self, id: &str, expected: &str) -> Value {
        until("the run ends", || !self.site.show(id)["endedAt"].is_null());
        let run = self.site.show(id);
        assert_eq!(outcome(&run), expected, "{}", run["message"]);
        run
    }

    #[track_caller]
    pub fn run(&self, fields: Value, expected: &str) -> (String, Value) {
        let id = self.start(fields);
        let run = self.ended(&id, expected);
        (id, run)
    }

    /// The only event of its kind.
    #[track_caller]
    pub fn event(&self, id: &str, kind: &str) -> Value {
        let [event] = self.site.events_of(id, kind).try_into().unwrap();
        event
    }

    /// The summary and the remedy that `pinfold why` gives, with this class.
    #[track_caller]
    pub fn why(&self, id: &str, class: &str) -> String {
        let why = self.site.cli(&["why", id, "--json"]).json();
        assert_eq!(why["class"], class, "{why}");
        assert_eq!(why["policy"], Value::Null, "a denial is blamed");
        format!("{} {}", why["summary"], why["remedy"])
    }

    /// The path and the body of the latest request, once the model has had `count` of them.
    #[track_caller]
    pub fn request(&self, count: usize) -> String {
        until("the model is asked", || self.model.requests().len() >= count);
        let last = self.model.requests().pop().unwrap();
        format!("{} {}", last["path"], last["body"])
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let events = self.site.cli(&["events", "last", "--json"]).out;
            events.lines().for_each(|event| println!("{event:.700}"));
        }
    }
}

/// Of a run's usage or a total: input and output.
pub fn tokens(usage: &Value) -> [u64; 2] {
    ["inputTokens", "outputTokens"].map(|key| usage[key].as_u64().unwrap_or(0))
}

/// What this many of the model's answers use.
pub fn answers(count: u64) -> [u64; 2] {
    [100 * count, 7 * count]
}
