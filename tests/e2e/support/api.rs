//! The API, through curl.

use std::process::Command;

use base64::{Engine, prelude::BASE64_STANDARD};
use serde_json::{Value, json};

use super::{Exec, Site, until};

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    /// In lower case.
    pub head: String,
    pub body: String,
}

impl Reply {
    #[track_caller]
    pub fn json(&self, status: u16) -> Value {
        assert_eq!(self.status, status, "{}", self.body);
        self.body.parse().unwrap()
    }

    /// The error's sentence, given that it has this status and code.
    #[track_caller]
    pub fn error(&self, status: u16, code: &str) -> String {
        let error = self.json(status);
        assert_eq!(error["code"], code, "{error}");
        error["error"].as_str().unwrap().into()
    }
}

impl Site {
    pub fn curl(&self, path: &str) -> Command {
        let mut curl = self.command("curl");
        curl.args(["-sSN", "-H", "Expect:", "--unix-socket"])
            .arg(&self.socket)
            .arg(format!("http://pinfold{path}"));
        curl
    }

    #[track_caller]
    pub fn request(&self, method: &str, path: &str, headers: &[&str], body: &[u8]) -> Reply {
        let mut curl = self.curl(path);
        curl.args(["-i", "-X", method]).args(headers.iter().flat_map(|header| ["-H", header]));
        if !body.is_empty() {
            curl.args(["--data-binary", "@-"]);
        }
        let text = curl.fed(body).ok();
        let (head, body) = text.split_once("\r\n\r\n").unwrap();
        Reply { status: head[9..12].parse().unwrap(), head: head.to_lowercase(), body: body.into() }
    }

    #[track_caller]
    pub fn get(&self, path: &str) -> Reply {
        self.request("GET", path, &[], b"")
    }

    #[track_caller]
    pub fn post(&self, path: &str, body: impl ToString) -> Reply {
        self.request("POST", path, &[], body.to_string().as_bytes())
    }

    /// A request for `sh -c SCRIPT`, with `more` fields.
    pub fn body(&self, script: &str, more: Value) -> Value {
        let mut body = json!({"command": ["sh", "-c", script], "cwd": self.ws});
        body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        body
    }

    /// Returns the run's id.
    #[track_caller]
    pub fn start_with(&self, script: &str, more: Value) -> String {
        self.post("/api/runs", self.body(script, more)).json(201)["id"].as_str().unwrap().into()
    }

    #[track_caller]
    /// Starts an idle run, and returns its id.
    pub fn idle(&self, flags: &[&str]) -> String {
        self.cli(&[&["run", "--idle"], flags].concat()).ok().trim().into()
    }

    pub fn exec(&self, run: &str, script: &str) -> super::Done {
        self.cli(&["exec", run, "--", "sh", "-c", script])
    }

    pub fn start(&self, script: &str) -> String {
        self.start_with(script, Value::Null)
    }

    #[track_caller]
    pub fn show(&self, id: &str) -> Value {
        self.get(&format!("/api/runs/{id}")).json(200)
    }

    /// The run, once it has printed something.
    #[track_caller]
    pub fn up(&self, id: &str) -> Value {
        until("the run prints", || !self.show(id)["lastOutputAt"].is_null());
        self.show(id)
    }

    #[track_caller]
    pub fn wait(&self, id: &str) -> Value {
        self.post(&format!("/api/runs/{id}/wait"), "").json(200)
    }

    /// A run's events so far, page by page.
    #[track_caller]
    pub fn events(&self, id: &str) -> Vec<Value> {
        let mut events = Vec::new();
        loop {
            let page = self.get(&format!("/api/runs/{id}/events?after={}", events.len())).json(200);
            match page["events"].as_array().unwrap() {
                page if page.is_empty() => return events,
                page => events.extend(page.clone()),
            }
        }
    }

    #[track_caller]
    pub fn events_of(&self, id: &str, kind: &str) -> Vec<Value> {
        self.events(id).into_iter().filter(|event| event["type"] == kind).collect()
    }
}

/// A run's state and reason, as `failed/exited`.
pub fn outcome(run: &Value) -> String {
    format!("{}/{}", run["state"].as_str().unwrap(), run["reason"].as_str().unwrap_or_default())
}

pub fn output_of(events: &[Value]) -> Vec<u8> {
    let bytes = |event: &Value| match event["text"].as_str() {
        Some(text) => text.as_bytes().to_vec(),
        None => BASE64_STANDARD.decode(event["base64"].as_str().unwrap()).unwrap(),
    };
    events.iter().filter(|event| event["type"] == "stdout").flat_map(bytes).collect()
}
