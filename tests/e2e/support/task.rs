//! Tasks, through the API.

use serde_json::{Value, json};

use super::{Site, until};

pub struct Task<'a> {
    site: &'a Site,
    pub id: String,
}

impl Site {
    /// A task on the workspace whose command is `sh -c SCRIPT`, or whose fields are `more`.
    #[track_caller]
    pub fn task(&self, script: &str, more: Value) -> Task<'_> {
        let mut body = json!({"repo": self.ws, "command": ["sh", "-c", script]});
        body.as_object_mut().unwrap().extend(more.as_object().cloned().unwrap_or_default());
        Task { site: self, id: self.post("/api/tasks", body).json(201)["id"].as_str().unwrap().into() }
    }

    pub fn known_task(&self, id: &str) -> Task<'_> {
        Task { site: self, id: id.into() }
    }
}

impl Task<'_> {
    pub fn path(&self, route: &str) -> String {
        format!("/api/tasks/{}{route}", self.id)
    }

    #[track_caller]
    pub fn get(&self, route: &str) -> Value {
        self.site.get(&self.path(route)).json(200)
    }

    #[track_caller]
    pub fn post(&self, route: &str, body: Value) -> Value {
        self.site.post(&self.path(route), body).json(200)
    }

    #[track_caller]
    pub fn run(&self) -> String {
        self.post("/run", json!({}))["runId"].as_str().unwrap().into()
    }

    /// Its status, once no run is live.
    #[track_caller]
    pub fn rested(&self) -> Value {
        until("the task rests", || {
            !matches!(self.get("/status")["agentStatus"].as_str(), Some("executing" | "planning"))
        });
        self.get("/status")
    }

    #[track_caller]
    pub fn complete(&self) -> Value {
        let id = self.run();
        let status = self.rested();
        assert_eq!(status["agentStatus"], "complete", "{:?}", self.site.events(&id));
        status
    }

    /// Read a few at a time.
    pub fn events(&self) -> Vec<Value> {
        let mut events = Vec::new();
        loop {
            match self.get(&format!("/events?limit=3&after={}", events.len()))["events"].as_array().unwrap() {
                page if page.is_empty() => return events,
                page => events.extend(page.clone()),
            }
        }
    }

    pub fn activity(&self) -> String {
        let events = self.events().into_iter().filter(|event| event["type"] == "activity");
        events.map(|event| event["kind"].as_str().unwrap().to_owned()).collect::<Vec<_>>().join(" ")
    }

    /// Each file of its diff, as `STATUS PATH`.
    pub fn changes(&self) -> Vec<String> {
        let files = self.get("/diff")["files"].as_array().unwrap().clone();
        files
            .iter()
            .map(|file| format!("{} {}", file["status"].as_str().unwrap(), file["path"].as_str().unwrap()))
            .collect()
    }
}
