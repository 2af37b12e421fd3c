//! Carries messages between an editor and the runs that serve its sessions, which to the editor are one agent.

use std::{
    collections::{HashMap, VecDeque},
    io::{self, Write},
    path::Path,
};

use serde_json::{Value, json};
use tokio::sync::mpsc::{Sender, UnboundedSender};

use super::{
    agent::{self, Heard},
    guard,
    message::{INTERNAL_ERROR, INVALID_PARAMS, Message, NO_SUCH_METHOD, NOT_PARSED, edit, peek},
    places::{Place, Scope},
};
use crate::{
    cli::{print, run::widen},
    client::Client,
    model::{RunRequest, clip},
};

/// What each run must have been told before it serves a session.
const GREETINGS: [&str; 4] = ["initialize", "authenticate", "auth/login", "providers/set"];
/// The id of a greeting that is repeated for a later run. The editor has had its answer.
const REPEATED: &str = "pinfold-greeting";
const CANCEL: &str = "$/cancel_request";
const MAX_RUNS: usize = 32;

struct Agent {
    place: Place,
    /// `None` once it is closed.
    input: Option<UnboundedSender<Vec<u8>>>,
    /// What waits until the agent has answered a repeated greeting.
    backlog: Option<VecDeque<Message>>,
}

impl Agent {
    fn send(&mut self, message: Message) {
        if let Some(backlog) = &mut self.backlog {
            backlog.push_back(message);
        } else if let Some(input) = &self.input {
            let _ = input.send(message.to_line());
            if message.id == Some(REPEATED.into()) {
                self.backlog = Some(VecDeque::new());
            }
        }
    }
}

pub struct Relay {
    client: Client,
    request: RunRequest,
    /// Whether the user named the workspace.
    is_fixed: bool,
    heard: Sender<(usize, Heard)>,
    agents: Vec<Agent>,
    running: usize,
    greetings: Vec<Message>,
    sessions: HashMap<String, usize>,
    /// The editor's open requests by their ids, each with its agent and its method.
    asked: HashMap<Value, (usize, String)>,
}

impl Relay {
    pub fn new(client: &Client, request: RunRequest, is_fixed: bool, heard: Sender<(usize, Heard)>) -> Self {
        let (agents, greetings, sessions, asked) = Default::default();
        Self {
            client: client.clone(),
            request,
            is_fixed,
            heard,
            agents,
            running: 0,
            greetings,
            sessions,
            asked,
        }
    }

    /// The number of the agent for `place`, which is started if need be.
    pub async fn agent_for(&mut self, place: Place) -> Result<usize, String> {
        if let Some(number) = self.agents.iter().position(|it| it.input.is_some() && it.place == place) {
            return Ok(number);
        }
        if self.running >= MAX_RUNS {
            return Err(format!("this agent serves {MAX_RUNS} workspaces already; restart it"));
        }
        let (number, mut request) = (self.agents.len(), place.request(&self.request));
        widen::to_repository(&self.client, &mut request, self.is_fixed).await;
        let input = agent::start(&self.client, request, number, self.heard.clone());
        let mut agent = Agent { place, input: Some(input), backlog: None };
        for greeting in &self.greetings {
            agent.send(greeting.clone());
        }
        self.agents.push(agent);
        self.running += 1;
        Ok(number)
    }

    pub async fn hear_editor(&mut self, line: &[u8]) -> io::Result<()> {
        let Some(mut message) = Message::parse(line) else {
            return to_editor(&Message::failure(
                Value::Null,
                NOT_PARSED,
                "the line is not one JSON-RPC message",
            ));
        };
        let Some(method) = message.method.clone() else {
            if let Some((number, id)) = message.id.as_ref().and_then(agents_own_id)
                && let Some(agent) = self.agents.get_mut(number)
            {
                message.id = Some(id);
                agent.send(message);
            }
            return Ok(());
        };
        if method == "initialize" {
            edit(&mut message.params, guard::hide_editors_services);
        }
        let number = match (self.route(&method, &message).await, &message.id) {
            (Ok(number), _) => number,
            (Err(reason), Some(id)) => {
                return to_editor(&Message::failure(id.clone(), INVALID_PARAMS, &reason));
            }
            (Err(_), None) => return Ok(()),
        };
        if let Some(id) = &message.id {
            self.asked.insert(id.clone(), (number, method.clone()));
        }
        if GREETINGS.contains(&method.as_str()) {
            let mut repeat = message.clone();
            repeat.id = Some(REPEATED.into());
            for (_, other) in self.agents.iter_mut().enumerate().filter(|(other, _)| *other != number) {
                other.send(repeat.clone());
            }
            self.greetings.retain(|earlier| earlier.method != repeat.method);
            self.greetings.push(repeat);
        }
        self.agents[number].send(message);
        Ok(())
    }

    async fn route(&mut self, method: &str, message: &Message) -> Result<usize, String> {
        if method == CANCEL {
            let asked = self.asked.get(&peek::<Value>(&message.params)["requestId"]);
            return asked.map(|(number, _)| *number).ok_or_else(String::new);
        }
        let scope: Scope = peek(&message.params);
        let number = match (&scope.cwd, scope.session_id.as_ref().and_then(|id| self.sessions.get(id))) {
            (Some(cwd), _) => self.agent_for(self.place_of(cwd, &scope)?).await?,
            (None, Some(&number)) => number,
            (None, None) => self.agents.iter().position(|agent| agent.input.is_some()).unwrap_or(0),
        };
        if self.agents[number].input.is_none() {
            return Err("the run of this session has ended; open the session again".into());
        }
        if let Some(session) = scope.session_id {
            self.sessions.insert(session, number);
        }
        Ok(number)
    }

    fn place_of(&self, cwd: &Path, scope: &Scope) -> Result<Place, String> {
        Place::of(cwd, scope, if self.is_fixed { Some(&self.request) } else { None })
    }

    pub fn hear_agent(&mut self, number: usize, line: &[u8]) -> io::Result<()> {
        let Some(mut message) = Message::parse(line) else {
            print::say(format!("the agent printed: {}", clip(String::from_utf8_lossy(line).trim_end(), 500)));
            return Ok(());
        };
        let Some(method) = message.method.clone() else { return self.pass_answer(number, message) };
        let session = peek::<Scope>(&message.params).session_id;
        let is_anothers = session.and_then(|id| self.sessions.get(&id)).is_some_and(|owner| *owner != number);
        if !guard::may_call(&method) || is_anothers {
            let reason =
                format!("{} is refused, since the editor is outside the sandbox", clip(&method, 100));
            if let Some(id) = message.id {
                self.agents[number].send(Message::failure(id, NO_SUCH_METHOD, &reason));
                print::say(reason);
            }
            return Ok(());
        }
        if method == CANCEL {
            edit(&mut message.params, |params| {
                *params = json!({"requestId": shared_id(number, &params["requestId"])})
            });
        }
        message.id = message.id.map(|id| shared_id(number, &id));
        // An editor may take a message with these for an answer.
        (message.result, message.error) = (None, None);
        to_editor(&message)
    }

    fn pass_answer(&mut self, number: usize, mut answer: Message) -> io::Result<()> {
        let id = answer.id.clone().unwrap_or_default();
        if id == REPEATED {
            for waiting in self.agents[number].backlog.take().unwrap_or_default() {
                self.agents[number].send(waiting);
            }
            return Ok(());
        }
        let Some((_, method)) = self.asked.get(&id).filter(|(asked, _)| *asked == number) else {
            return Ok(());
        };
        if method == "initialize" {
            edit(&mut answer.result, guard::hide_agents_wishes);
        }
        if let Some(session) = peek::<Scope>(&answer.result).session_id
            && *self.sessions.entry(session).or_insert(number) != number
        {
            let reason = "the agent gave this session the id of one in another workspace; start an agent for each project";
            answer = Message::failure(id.clone(), INTERNAL_ERROR, reason);
        }
        self.asked.remove(&id);
        to_editor(&answer)
    }

    /// Answers what the agent no longer can. Returns whether it was the last.
    pub fn agent_has_ended(&mut self, number: usize, reason: &str) -> io::Result<bool> {
        self.agents[number].input = None;
        self.running -= 1;
        for (id, _) in self.asked.extract_if(|_, (asked, _)| *asked == number) {
            to_editor(&Message::failure(id, INTERNAL_ERROR, reason))?;
        }
        Ok(self.running == 0)
    }

    pub fn close(&mut self) {
        for agent in &mut self.agents {
            agent.input = None;
        }
    }
}

/// Each agent numbers its requests for itself.
fn shared_id(agent: usize, id: &Value) -> Value {
    format!("{agent}:{id}").into()
}

fn agents_own_id(shared: &Value) -> Option<(usize, Value)> {
    let (agent, id) = shared.as_str()?.split_once(':')?;
    Some((agent.parse().ok()?, id.parse().ok()?))
}

fn to_editor(message: &Message) -> io::Result<()> {
    io::stdout().write_all(&message.to_line())
}
