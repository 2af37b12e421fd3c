//! `answers.py`: a model that says whatever it is told to.

use serde_json::{Value, json};

use super::{Exec, PYTHON, Running, Site};

pub struct Answers {
    pub port: u16,
    scheme: &'static str,
    server: Running,
}

impl Answers {
    /// With `tls`, the site must have its [`Site::authority`].
    pub fn new(site: &Site, tls: bool) -> Self {
        let pem = tls.then(|| site.outside.join("server.pem"));
        let server = site.command(PYTHON).args(["-c", include_str!("answers.py")]).args(pem).begin();
        server.until_out("\n");
        Self {
            port: server.out().trim().parse().unwrap(),
            scheme: if tls { "https" } else { "http" },
            server,
        }
    }

    /// The network of a run that reaches and meters it.
    pub fn network() -> Value {
        json!({"allow": ["ok.test"], "meter": ["ok.test"], "hosts": {"ok.test": "127.0.0.1"}})
    }

    /// A command that sends `body` to `path`.
    pub fn ask(&self, path: &str, body: Value) -> String {
        let body = shlex::try_quote(&body.to_string()).unwrap().into_owned();
        format!("curl -sN --compressed -d {body} {}://ok.test:{}{path}", self.scheme, self.port)
    }

    /// A command whose answer has 100 tokens in and 7 out, which cost $0.000405.
    pub fn call(&self) -> String {
        let reply = json!({"usage": {"input_tokens": 100, "output_tokens": 7}}).to_string();
        self.ask("/v1/messages", json!({"model": "claude-sonnet-4-5", "reply": reply}))
    }

    pub fn seen(&self) -> Vec<String> {
        self.server.out().lines().skip(1).map(String::from).collect()
    }
}
