//! Records the prompts that a caller sends to an agent's stdin. A line is a prompt, or a message of the CLI's protocol.

use std::{cell::RefCell, rc::Rc};

use serde_json::Value;

use super::{logger::RunLogger, secrets::Secrets};
use crate::model::{EventKind, clip};

/// Of one line that is read, of what is kept of one prompt, and of all of a run's.
const MAX_LINE: usize = 8 << 20;
const MAX_PROMPT: usize = 64 << 10;
const MAX_TOTAL: usize = 16 << 20;

pub struct PromptRecorder {
    logger: Rc<RunLogger>,
    secrets: Secrets,
    state: RefCell<State>,
}

#[derive(Default)]
struct State {
    line: Vec<u8>,
    recorded: usize,
}

impl PromptRecorder {
    pub fn new(logger: &Rc<RunLogger>, secrets: Secrets) -> Self {
        Self { logger: logger.clone(), secrets, state: RefCell::default() }
    }

    pub fn read(&self, bytes: &[u8], is_last: bool) {
        let mut state = self.state.borrow_mut();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if state.line.len() < MAX_LINE {
                state.line.extend(piece);
            }
            if piece.ends_with(b"\n") {
                self.record(&mut state);
            }
        }
        if is_last {
            self.record(&mut state);
        }
    }

    fn record(&self, state: &mut State) {
        let text = prompt_in(std::mem::take(&mut state.line).trim_ascii());
        if text.is_empty() || state.recorded > MAX_TOTAL {
            return;
        }
        let text = clip(&self.secrets.cut(text), MAX_PROMPT);
        state.recorded += text.len() + 64;
        self.logger.event(&EventKind::Prompt { text });
        if state.recorded > MAX_TOTAL {
            self.logger.event(&EventKind::warning("16 MiB of prompts are recorded; later ones are not"));
        }
    }
}

/// Empty for a message that has no prompt, such as an answer to a question of the CLI's.
fn prompt_in(line: &[u8]) -> String {
    let content = match serde_json::from_slice::<Value>(line) {
        Ok(Value::String(text)) => return text,
        Ok(message) if message["type"] == "user" => message["message"]["content"].clone(),
        Ok(message) if message["method"] == "session/prompt" => message["params"]["prompt"].clone(),
        Ok(message) if message["type"].is_string() || message["jsonrpc"].is_string() => Value::Null,
        _ => return String::from_utf8_lossy(line).into(),
    };
    match content {
        Value::String(text) => text,
        Value::Array(parts) => {
            parts.iter().filter_map(|part| part["text"].as_str()).collect::<Vec<_>>().join("\n")
        }
        _ => String::new(),
    }
}
