//! A server of HTTP/2 and of GraphQL.

use std::process::Stdio;

use serde_json::Value;

use super::{Exec, Running, Site};

/// `modern.js`.
pub struct Modern {
    pub port: u16,
    /// Of an upstream proxy that leads every tunnel to it.
    pub proxy_port: u16,
    server: Running,
}

impl Modern {
    /// `kind` is `h2`, `h1`, `both` or `h2c`.
    pub fn new(site: &Site, kind: &str) -> Self {
        site.authority();
        let mut node = site.command("node");
        node.args(["-e", include_str!("modern.js")]).arg(site.outside.join("server.pem")).arg(kind);
        let server = node.stdin(Stdio::piped()).begin();
        server.until_out("\n");
        let ports: Vec<u16> = server.out().split_whitespace().map(|port| port.parse().unwrap()).collect();
        Self { port: ports[0], proxy_port: ports[1], server }
    }

    /// `field` of each request so far: `line`, `version`, `body`, `length`, `authorization`, `te` or `cookie`.
    pub fn seen(&self, field: &str) -> Vec<Value> {
        self.server.out().lines().skip(1).map(|line| line.parse::<Value>().unwrap()[field].clone()).collect()
    }
}
