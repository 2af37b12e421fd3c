//! Which requests the page may send, and which of them need the action key. Pure.

use hyper::Method;
use serde_json::{Map, Value};

use self::Needs::{Key, Token};
use crate::model::Answer;

#[derive(Clone, Copy, PartialEq)]
pub enum Needs {
    /// It reads, stops work, or answers what a policy asks about.
    Token,
    /// It starts work, widens a grant, or changes the user's files.
    Key,
}

pub struct Route {
    method: Method,
    /// `*` is an id.
    path: &'static str,
    needs: Needs,
    /// All that its body may have. The daemon would also take a command or a policy with a follow-up.
    fields: &'static [&'static str],
}

const fn get(path: &'static str) -> Route {
    Route { method: Method::GET, path, needs: Token, fields: &[] }
}

const fn post(path: &'static str, needs: Needs, fields: &'static [&'static str]) -> Route {
    Route { method: Method::POST, path, needs, fields }
}

/// The console's own route, which the daemon does not have.
pub const ALLOW_DENIAL: &str = "/api/runs/*/allow";

static ROUTES: &[Route] = &[
    get("/healthz"),
    get("/api/host"),
    get("/api/agents"),
    get("/api/usage"),
    get("/api/search"),
    get("/api/runs"),
    get("/api/runs/*"),
    get("/api/runs/*/events"),
    get("/api/runs/*/why"),
    get("/api/runs/*/changes"),
    get("/api/runs/*/diff"),
    get("/api/runs/*/held"),
    get("/api/tasks"),
    get("/api/tasks/*"),
    get("/api/tasks/*/diff"),
    get("/api/tasks/*/events"),
    get("/api/approvals"),
    post("/api/approvals/*", Token, &["decision"]),
    post("/api/runs/stop", Token, &[]),
    post("/api/runs/*/stop", Token, &[]),
    post("/api/tasks/*/stop", Token, &[]),
    Route { method: Method::DELETE, path: "/api/tasks/*/follow-ups/*", needs: Token, fields: &[] },
    post(ALLOW_DENIAL, Key, &["target"]),
    post("/api/runs/*/undo", Key, &["redo", "dryRun", "force"]),
    post("/api/runs/*/apply", Key, &["digest", "discard", "force"]),
    post("/api/tasks/*/run", Key, &[]),
    post("/api/tasks/*/follow-up", Key, &["message"]),
    post("/api/tasks/*/request-changes", Key, &["note"]),
    post("/api/tasks/*/commit", Key, &["message"]),
    post("/api/tasks/*/sync", Key, &[]),
    post("/api/tasks/*/cleanup-worktree", Key, &[]),
];

impl Route {
    pub fn find(method: &Method, path: &str) -> Option<&'static Self> {
        ROUTES.iter().find(|route| route.method == method && route.fits(path))
    }

    fn fits(&self, path: &str) -> bool {
        let is_id =
            |part: &str| !part.is_empty() && part.chars().all(|c| c.is_ascii_alphanumeric() || c == '-');
        let mut parts = self.path.split('/').zip(path.split('/'));
        self.path.split('/').count() == path.split('/').count()
            && parts.all(|(wanted, part)| if wanted == "*" { is_id(part) } else { wanted == part })
    }

    pub fn is(&self, path: &str) -> bool {
        self.path == path
    }

    /// In bytes. A message for an agent is the only large body.
    pub fn max_body(&self) -> usize {
        if self.needs == Key { 128 << 10 } else { 4096 }
    }

    /// `None` if the console does not pass such a body on.
    pub fn needs(&self, body: &Map<String, Value>) -> Option<Needs> {
        if body.keys().any(|name| !self.fields.contains(&name.as_str())) {
            return None;
        }
        let Some(decision) = body.get("decision") else { return Some(self.needs) };
        Some(match serde_json::from_value(decision.clone()).ok()? {
            Answer::AllowOnce | Answer::AllowRun | Answer::Deny => self.needs,
            Answer::AllowAlways => Key,
        })
    }
}
