//! The model providers under their real names, played by `cloud.py`, which is the site's upstream proxy.

use std::process::Stdio;

use serde_json::Value;

use super::{Exec, PYTHON, Running, Site};

/// They are pinned to an address that is kept for documentation, so that none is looked up. Only the mock is dialled.
const HOSTS: [&str; 19] = [
    "api.anthropic.com",
    "platform.claude.com",
    "mcp-proxy.anthropic.com",
    "api.openai.com",
    "auth.openai.com",
    "chatgpt.com",
    "api.github.com",
    "opencode.ai",
    "models.opencode.ai",
    "bedrock.eu-west-1.amazonaws.com",
    "bedrock-runtime.eu-west-1.amazonaws.com",
    "bedrock-mantle.eu-west-1.api.aws",
    "aiplatform.googleapis.com",
    "europe-west1-aiplatform.googleapis.com",
    "generativelanguage.googleapis.com",
    "oauth2.googleapis.com",
    "login.microsoftonline.com",
    "mine.services.ai.azure.com",
    "mine.openai.azure.com",
];

pub struct Cloud {
    /// The lines of config that lead to it.
    pub config: String,
    server: Running,
}

impl Cloud {
    /// `model_port` is that of a [`Model`](super::Model), where a test needs one.
    pub fn new(site: &Site, model_port: u16) -> Self {
        let trust = site.authority();
        let names = HOSTS.map(|host| format!("DNS:{host}")).join(",");
        let certify = format!(
            "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN=cloud -CA ca.pem \
             -CAkey ca.key -addext subjectAltName={names} -addext basicConstraints=CA:FALSE -keyout cloud.pem >> leaf && \
             cat leaf >> cloud.pem"
        );
        site.command("sh").args(["-c", &certify]).current_dir(&site.outside).done().ok();
        let pins = HOSTS.map(|host| format!("'{host}' = '192.0.2.1'\n")).concat();
        site.write("pf/policies/base.toml", format!("[network.hosts]\n{pins}"));
        site.write("outside/generation", "0");
        let mut python = site.command(PYTHON);
        python.args(["-c", include_str!("cloud.py")]).arg(&site.outside).arg(model_port.to_string());
        let server = python.stdin(Stdio::piped()).begin();
        server.until_out("\n");
        let config = format!("{trust}upstream_proxy.url = 'http://127.0.0.1:{}'\n", server.out().trim());
        Self { config, server }
    }

    /// The `url`, `key` and start of the `body` of each request so far whose URL has `part` in it.
    pub fn seen(&self, part: &str) -> Vec<Value> {
        let out = self.server.out();
        let all = out.lines().skip(1).map_while(|line| line.parse::<Value>().ok());
        all.filter(|request| request["url"].as_str().unwrap().contains(part)).collect()
    }
}
