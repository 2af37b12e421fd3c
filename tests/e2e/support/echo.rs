//! A server that says each request back, over TLS from a scratch authority or without.

use std::{path::PathBuf, process::Stdio};

use serde_json::Value;

use super::{Exec, PYTHON, Running, Site};

pub struct Echo {
    pub port: u16,
    log: PathBuf,
    _server: Running,
}

impl Echo {
    /// Each request so far: its `line`, its `body`, and its headers in lower case.
    pub fn seen(&self) -> Vec<Value> {
        std::fs::read_to_string(&self.log).unwrap().lines().map(|line| line.parse().unwrap()).collect()
    }

    pub fn lines(&self) -> Vec<String> {
        self.seen().iter().map(|request| request["line"].as_str().unwrap().into()).collect()
    }
}

impl Site {
    /// Makes `outside/ca.pem`, and `outside/server.pem` with a key and a certificate for `ok.test` and `forge.test`.
    /// Returns the line of config that trusts it.
    pub fn authority(&self) -> String {
        let new = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2";
        let script = format!(
            "test -e ca.pem || {{ {new} -subj /CN=scratch -addext keyUsage=keyCertSign -keyout ca.key -out ca.pem && \
             {new} -subj /CN=ok.test -CA ca.pem -CAkey ca.key -addext subjectAltName=DNS:ok.test,DNS:forge.test \
             -addext basicConstraints=CA:FALSE -keyout server.pem -out leaf.pem && cat leaf.pem >> server.pem; }}"
        );
        self.command("sh").args(["-c", &script]).current_dir(&self.outside).done().ok();
        format!("ca_files = [{:?}]\n", self.outside.join("ca.pem"))
    }

    pub fn echo(&self, tls: bool) -> Echo {
        let log = PathBuf::from(self.write(&format!("outside/{}.log", fastrand::u64(..)), ""));
        let mut server = self.command(PYTHON);
        server.args(["-c", include_str!("echo.py")]).arg(&log).stdin(Stdio::piped());
        if tls {
            self.authority();
            server.arg(self.outside.join("server.pem"));
        }
        let server = server.begin();
        server.until_out("\n");
        Echo { port: server.out().trim().parse().unwrap(), log, _server: server }
    }
}
