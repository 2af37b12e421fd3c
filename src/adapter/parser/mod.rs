//! Each CLI's lines of JSON, translated into the few things that pinfold needs to know. An agent wrote them, so
//! any field may be missing or of the wrong type.

mod acp;
mod claude;
mod claude_tasks;
mod codex;
mod copilot;
mod event;
mod fields;
mod gemini;
mod opencode;

pub use self::event::{AgentEvent, McpFailure, StreamParser};
use crate::model::{AgentSpec, Env, Stream};

/// `None` for a CLI that only prints text.
pub fn for_agent(agent_spec: &AgentSpec, cwd: &str, files: &Env) -> Option<Box<dyn StreamParser>> {
    let before = agent_spec.used_before();
    Some(match agent_spec.stream {
        Stream::Text => return None,
        Stream::Claude => Box::new(claude::Claude::new(before)),
        Stream::Codex => Box::new(codex::Codex::new(before)),
        Stream::Gemini => Box::new(gemini::Gemini::default()),
        Stream::Opencode => Box::new(opencode::Opencode::default()),
        Stream::Copilot => Box::new(copilot::Copilot::new(before)),
        Stream::Acp => Box::new(acp::Acp::new(agent_spec, cwd, files.get(super::mcp::FILE))),
    })
}
