//! Agent CLIs: how to start each, and how to read what it says. Everything here is pure.

mod catalogue;
mod conversation;
#[cfg(test)]
mod endings;
mod error;
mod invocation;
mod keys;
mod line;
mod mcp;
mod noise;
mod parser;
mod passthrough;
mod prompt_log;
pub mod provider;
#[cfg(test)]
mod recordings;
mod repeats;

/// In bytes.
pub const MAX_PROMPT: usize = 4 << 20;

/// A CLI whose arguments name this file in its `TMPDIR` leaves a report there, which is read when it has exited.
pub const REPORT_FILE: &str = "pinfold-usage.json";

pub use self::{
    catalogue::{Adapter, AdapterConfig, AgentConfig, Catalogue, CatalogueError, built_in_names},
    conversation::{Conversation, ConversationStep, Phase},
    error::InvocationError,
    invocation::{Invocation, InvocationRequest, invoke},
    keys::credentials,
    prompt_log::{KnownSession, NotedPrompt, PromptReader, own_prompt},
};

/// The name of an adapter's private home.
pub fn home_name(adapter: &str) -> String {
    format!("adapter-{adapter}")
}
