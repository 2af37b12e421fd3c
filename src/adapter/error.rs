//! Why an adapter cannot do what a request asks.

pub const MAX_MODEL: usize = 200;

#[derive(Debug, thiserror::Error)]
pub enum InvocationError {
    #[error(
        "the adapter {0} has no program yet; set `program` and `args` under [adapters.{0}] in config.toml"
    )]
    NoProgram(String),
    #[error("the adapter {0} cannot {1}")]
    Unable(String, &'static str),
    #[error("there is no prompt; give {0} one, or a terminal to work interactively")]
    NoPrompt(String),
    #[error("a model's name has 1 to {MAX_MODEL} characters, and does not start with a hyphen")]
    Model,
    #[error("mcpServers.{0} {1}")]
    Mcp(String, &'static str),
}
