//! The client's side of the Agent Client Protocol, version 1: JSON-RPC on the agent's stdin and stdout. pinfold
//! offers no file or terminal service, so the agent does everything itself, inside its sandbox.

mod calls;
#[cfg(test)]
mod tests;

use serde_json::{Value, json};

use self::calls::{MAX_ID, ToolCalls};
use super::{
    AgentEvent, StreamParser,
    fields::{count, dollars, items, text, total, word},
};
use crate::model::{AgentSpec, Usage};

const METHOD_NOT_FOUND: i64 = -32601;

/// The request that the agent has yet to answer. There is one at a time.
#[derive(Clone, Copy, PartialEq)]
enum Awaited {
    Greeting,
    Session,
    Model,
    Turn,
    Nothing,
}

pub struct Acp {
    awaited: Awaited,
    last_id: u64,
    /// The parameters of the request that opens the session.
    session_params: Value,
    session: Option<String>,
    model: Option<String>,
    /// One that came before there was a session.
    prompt: Option<String>,
    /// Why there will be no session.
    refusal: Option<String>,
    grants_permissions: bool,
    calls: ToolCalls,
    /// Whether the tokens that end a turn are those of all turns since the agent started.
    usage_is_cumulative: bool,
    before: Usage,
    used: Usage,
}

impl Acp {
    pub fn new(agent_spec: &AgentSpec, cwd: &str, mcp_servers: Option<&str>) -> Self {
        let servers = mcp_servers.and_then(|json| json.parse().ok()).unwrap_or(json!([]));
        Self {
            awaited: Awaited::Greeting,
            last_id: 0,
            session_params: json!({"cwd": cwd, "mcpServers": servers}),
            session: agent_spec.resume.as_ref().map(|resume| resume.session_id.clone()),
            model: agent_spec.model.clone(),
            prompt: None,
            refusal: None,
            grants_permissions: agent_spec.unguarded,
            calls: ToolCalls::default(),
            usage_is_cumulative: false,
            before: agent_spec.resume.as_ref().map(|resume| resume.usage).unwrap_or_default(),
            used: Usage::default(),
        }
    }

    fn request(&mut self, awaited: Awaited, method: &str, params: Value) -> AgentEvent {
        self.awaited = awaited;
        self.last_id += 1;
        AgentEvent::Send(json!({"jsonrpc": "2.0", "id": self.last_id, "method": method, "params": params}))
    }

    fn next_turn(&mut self) -> Option<AgentEvent> {
        self.awaited = Awaited::Nothing;
        let prompt = json!([{"type": "text", "text": self.prompt.take()?}]);
        if self.refusal.is_some() {
            return Some(AgentEvent::Result { ok: false, text: self.refusal.clone() });
        }
        Some(self.request(
            Awaited::Turn,
            "session/prompt",
            json!({"sessionId": self.session, "prompt": prompt}),
        ))
    }

    fn fail(&mut self, why: String) -> Vec<AgentEvent> {
        if std::mem::replace(&mut self.awaited, Awaited::Nothing) != Awaited::Turn {
            self.refusal = Some(why.clone());
            self.prompt = None;
        }
        vec![AgentEvent::Result { ok: false, text: Some(why) }]
    }

    fn on_response(&mut self, result: &Value) -> Vec<AgentEvent> {
        match self.awaited {
            Awaited::Greeting => self.open_session(result),
            Awaited::Session => {
                if let Some(id) = result["sessionId"].as_str() {
                    self.session = Some(id.into());
                }
                let Some(session) = self.session.clone() else {
                    return self.fail("the agent gave its new session no id".into());
                };
                let mut events = vec![AgentEvent::Session(session), AgentEvent::Progress];
                match self.model.take() {
                    Some(model) => events.push(self.choose_model(model, result)),
                    None => events.extend(self.next_turn()),
                }
                events
            }
            Awaited::Model => self.next_turn().into_iter().collect(),
            Awaited::Turn => {
                let reason = word(&result["stopReason"]);
                let ok = reason == "end_turn";
                let end = AgentEvent::Result {
                    ok,
                    text: (!ok).then(|| format!("the turn stopped with {reason:?}")),
                };
                self.awaited = Awaited::Nothing;
                self.tokens(result).into_iter().chain([end]).collect()
            }
            Awaited::Nothing => Vec::new(),
        }
    }

    fn open_session(&mut self, greeting: &Value) -> Vec<AgentEvent> {
        let (capabilities, mut params) = (&greeting["agentCapabilities"], self.session_params.take());
        self.usage_is_cumulative = greeting["agentInfo"]["name"] == "Copilot";
        let is_unsupported = |server: &&Value| {
            server["type"]
                .as_str()
                .is_some_and(|transport| capabilities["mcpCapabilities"][transport] != true)
        };
        if let Some(server) = items(&params["mcpServers"]).find(is_unsupported) {
            let (name, transport) = (word(&server["name"]), word(&server["type"]));
            return self
                .fail(format!("the agent cannot reach mcpServers.{name}, since it lacks {transport}"));
        }
        let method = match &self.session {
            _ if greeting["protocolVersion"].as_u64().is_some_and(|version| version != 1) => {
                return self.fail("the agent does not speak version 1 of the Agent Client Protocol".into());
            }
            None => "session/new",
            Some(_) if capabilities["sessionCapabilities"]["resume"].is_object() => "session/resume",
            Some(_) if capabilities["loadSession"] == true => "session/load",
            Some(_) => return self.fail("the agent cannot resume a session".into()),
        };
        if let Some(id) = &self.session {
            params["sessionId"] = id.as_str().into();
        }
        vec![AgentEvent::Progress, self.request(Awaited::Session, method, params)]
    }

    /// Agents offer the model as one of the session's options, or through an older method of its own.
    fn choose_model(&mut self, model: String, session: &Value) -> AgentEvent {
        let (method, params) =
            match items(&session["configOptions"]).find(|option| option["category"] == "model") {
                Some(option) => (
                    "session/set_config_option",
                    json!({"sessionId": self.session, "configId": option["id"], "value": model}),
                ),
                None => ("session/set_model", json!({"sessionId": self.session, "modelId": model})),
            };
        self.request(Awaited::Model, method, params)
    }

    fn tokens(&mut self, result: &Value) -> Option<AgentEvent> {
        let tokens = &result["usage"];
        let (input, output) = (&tokens["inputTokens"], &tokens["outputTokens"]);
        let (read, written) = (&tokens["cachedReadTokens"], &tokens["cachedWriteTokens"]);
        // Agents differ on whether the cache's tokens are part of the input's, and only the total shows which.
        let are_apart = count(&tokens["totalTokens"]) >= total(&[input, output, read, written]);
        let turn = Usage {
            input_tokens: if are_apart { total(&[input, read, written]) } else { count(input) },
            cached_input_tokens: count(read),
            output_tokens: count(output),
            cost_usd: None,
            ..Default::default()
        };
        if turn == Usage::default() {
            return None;
        }
        self.used = self.used + if self.usage_is_cumulative { turn.since(self.used) } else { turn };
        Some(AgentEvent::Usage(self.used))
    }

    fn update(&mut self, update: &Value) -> Vec<AgentEvent> {
        match word(&update["sessionUpdate"]) {
            "usage_update" if update["cost"]["currency"] == "USD" => {
                let session = Usage { cost_usd: dollars(&update["cost"]["amount"]), ..Usage::default() };
                self.used.cost_usd = session.since(self.before).cost_usd;
                vec![AgentEvent::Usage(self.used)]
            }
            // A session that is being loaded tells its whole history again.
            _ if self.awaited != Awaited::Turn => Vec::new(),
            "agent_message_chunk" => vec![AgentEvent::Fragment(text(&update["content"]["text"]))],
            "tool_call" | "tool_call_update" => self.calls.parse_line(update),
            "usage_update" => Vec::new(),
            _ => vec![AgentEvent::Progress],
        }
    }

    /// Inside the sandbox the agent may do whatever it asks. Without one, nobody is there to allow it.
    fn on_request(&mut self, line: &Value) -> Vec<AgentEvent> {
        let (params, mut reply) = (&line["params"], json!({"jsonrpc": "2.0", "id": line["id"]}));
        if line["method"] != "session/request_permission" {
            reply["error"] =
                json!({"code": METHOD_NOT_FOUND, "message": "pinfold does not offer this method"});
            return vec![AgentEvent::Send(reply)];
        }
        let kinds = if self.grants_permissions {
            ["allow_once", "allow_always"]
        } else {
            ["reject_once", "reject_always"]
        };
        let chosen =
            kinds.iter().find_map(|kind| items(&params["options"]).find(|option| option["kind"] == *kind));
        reply["result"] = match chosen.map(|option| word(&option["optionId"])).filter(|id| id.len() <= MAX_ID)
        {
            Some(id) => json!({"outcome": {"outcome": "selected", "optionId": id}}),
            None => json!({"outcome": {"outcome": "cancelled"}}),
        };
        self.calls.parse_line(&params["toolCall"]).into_iter().chain([AgentEvent::Send(reply)]).collect()
    }
}

impl StreamParser for Acp {
    fn greet(&mut self) -> Vec<AgentEvent> {
        let client = json!({"name": "pinfold", "version": env!("CARGO_PKG_VERSION")});
        let offered = json!({"fs": {"readTextFile": false, "writeTextFile": false}, "terminal": false});
        let params = json!({"protocolVersion": 1, "clientCapabilities": offered, "clientInfo": client});
        vec![self.request(Awaited::Greeting, "initialize", params)]
    }

    fn parse_line(&mut self, line: &Value) -> Vec<AgentEvent> {
        let (id, error) = (&line["id"], &line["error"]);
        match line["method"].as_str() {
            Some("session/update") => self.update(&line["params"]["update"]),
            Some(_) if id.is_number() || id.as_str().is_some_and(|id| id.len() <= MAX_ID) => {
                self.on_request(line)
            }
            None if *id == self.last_id && self.awaited != Awaited::Nothing => {
                if error.is_null() {
                    self.on_response(&line["result"])
                } else {
                    self.fail(format!("{} {}", text(error), text(&error["data"])).trim().into())
                }
            }
            _ => Vec::new(),
        }
    }

    /// The protocol has no message for a server that failed, and gemini gets its servers this way.
    fn parse_stderr_line(&mut self, line: &str) -> Vec<AgentEvent> {
        super::gemini::mcp_failure_in(line)
    }

    fn interrupt(&mut self) -> Vec<AgentEvent> {
        // A prompt that still waits for its session has not been sent.
        if self.prompt.take().is_some() {
            return vec![AgentEvent::Result { ok: false, text: None }];
        }
        vec![AgentEvent::Send(
            json!({"jsonrpc": "2.0", "method": "session/cancel", "params": {"sessionId": self.session}}),
        )]
    }

    fn ask(&mut self, prompt: &str) -> Vec<AgentEvent> {
        self.prompt = Some(prompt.into());
        if self.awaited != Awaited::Nothing {
            return Vec::new();
        }
        self.next_turn().into_iter().collect()
    }
}
