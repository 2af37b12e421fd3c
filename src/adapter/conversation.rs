//! One run's exchange with its CLI: from the bytes of stdout to events, to where the agent stands, and to the
//! honest outcome. A line that is unknown, broken or too long is passed over, and never fails a run.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    dialect::{self, Dialect, Sign},
    repeats::{Repeats, call_digest},
};
use crate::model::{Assignment, Concern, Env, EventKind, Outcome, Reason, clip};

const MAX_LINE: usize = 4 << 20;
/// In bytes, of what an event repeats. The raw output has it all.
const MAX_MESSAGE: usize = 64 << 10;
const MAX_TOOL_TEXT: usize = 16 << 10;
const MAX_NAME: usize = 200;
const MAX_TROUBLE: usize = 1000;
const MAX_OPEN_TOOLS: usize = 256;
const MAX_TROUBLES: usize = 20;

/// What one piece of output or one prompt comes to.
#[derive(Default)]
pub struct Step {
    pub events: Vec<EventKind>,
    /// For the CLI's stdin.
    pub send: Vec<u8>,
    pub progress: bool,
    /// The run must be ended.
    pub end: Option<Outcome>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Phase {
    Working,
    InTool,
    /// Every prompt so far has had its result.
    Idle,
}

pub struct Conversation {
    name: String,
    dialect: Option<Box<dyn Dialect>>,
    /// The start of a line; `None` while one that is too long goes by.
    line: Option<Vec<u8>>,
    session: Option<String>,
    /// The id that the CLI was given. There is such a session once it is at work.
    new_session: Option<String>,
    fragments: String,
    last_message: String,
    /// Each open call's name and digest, by its id.
    open: HashMap<String, (String, u64)>,
    repeats: Repeats,
    loop_limit: Option<u32>,
    /// Whether the CLI has given up on a loop by itself.
    looped: bool,
    troubles: Vec<String>,
    /// From a prompt, or from work that the agent takes up by itself, to a result.
    in_turn: bool,
    /// Whether it was a success, and its text. Further work takes it back.
    result: Option<(bool, String)>,
}

impl Conversation {
    pub fn new(assignment: &Assignment, cwd: &str, files: &Env, loop_limit: Option<u32>) -> Self {
        Self {
            name: assignment.adapter.clone(),
            dialect: dialect::of(assignment, cwd, files),
            line: Some(Vec::new()),
            session: None,
            new_session: assignment.new_session.clone(),
            fragments: String::new(),
            last_message: String::new(),
            open: HashMap::new(),
            repeats: Repeats::default(),
            loop_limit,
            looped: false,
            troubles: Vec::new(),
            in_turn: !assignment.takes_turns,
            result: None,
        }
    }

    /// Whether it can tell progress from other output.
    pub fn is_structured(&self) -> bool {
        self.dialect.is_some()
    }

    pub fn phase(&self) -> Phase {
        match self.in_turn {
            _ if !self.open.is_empty() => Phase::InTool,
            true => Phase::Working,
            false => Phase::Idle,
        }
    }

    pub fn has_result(&self) -> bool {
        self.result.is_some()
    }

    pub fn greet(&mut self) -> Step {
        self.with_dialect(|dialect| dialect.greet())
    }

    /// Starts a turn, for a CLI that takes turns.
    pub fn ask(&mut self, prompt: &str) -> Step {
        (self.in_turn, self.result) = (true, None);
        Step { progress: true, ..self.with_dialect(|dialect| dialect.ask(prompt)) }
    }

    pub fn feed(&mut self, stdout: &[u8]) -> Step {
        let mut step = Step::default();
        if self.dialect.is_none() {
            let kept = self.line.get_or_insert_default();
            kept.extend(stdout);
            kept.drain(..kept.len().saturating_sub(MAX_MESSAGE));
            return step;
        }
        for piece in stdout.split_inclusive(|byte| *byte == b'\n') {
            self.line.take_if(|line| line.len() + piece.len() > MAX_LINE);
            self.line.iter_mut().for_each(|line| line.extend(piece));
            if piece.ends_with(b"\n") {
                self.end_line(&mut step);
            }
        }
        step
    }

    /// After the last of the output. `report` is the file that the CLI has left.
    pub fn finish(&mut self, report: Option<&str>) -> Step {
        let report = report.and_then(|json| json.parse::<Value>().ok());
        let mut step =
            report.map(|report| self.with_dialect(|dialect| dialect.review(&report))).unwrap_or_default();
        match self.dialect {
            Some(_) => self.end_line(&mut step),
            None => {
                self.fragments = String::from_utf8_lossy(&self.line.take().unwrap_or_default()).trim().into()
            }
        }
        self.flush(&mut step);
        step
    }

    /// The outcome of a CLI that exited by itself: exit 0 is a success only beside a result that says so.
    pub fn judge(&self, natural: Outcome) -> Outcome {
        let name = &self.name;
        let (reason, message) = match &self.result {
            _ if self.dialect.is_none() || natural.reason != Reason::Exited => return natural,
            _ if self.looped => (Reason::Loop, format!("{name} found itself in a loop, and gave up")),
            Some((true, _)) => return natural,
            Some((false, text)) => {
                (Reason::AgentError, format!("{name} reported an error: {}", clip(text, MAX_TROUBLE)))
            }
            None if natural.exit_code == Some(0) => {
                (Reason::NoResult, format!("{name} exited without a result"))
            }
            None => return natural,
        };
        Outcome { reason, message: Some(message), ..natural }
    }

    /// The outcome of a CLI that has given its last result and does not exit.
    pub fn lingering(&self) -> Outcome {
        match self.result {
            Some((true, _)) => {
                Outcome::lingered(format!("{} did not exit after its result, and was ended", self.name))
            }
            _ => self.judge(Outcome { message: None, ..Outcome::imposed(Reason::Exited, "") }),
        }
    }

    fn with_dialect(&mut self, act: impl FnOnce(&mut dyn Dialect) -> Vec<Sign>) -> Step {
        let mut step = Step::default();
        let signs = self.dialect.as_mut().map(|dialect| act(&mut **dialect)).unwrap_or_default();
        signs.into_iter().for_each(|sign| self.take(sign, &mut step));
        step
    }

    fn end_line(&mut self, step: &mut Step) {
        let Some(line) = self.line.replace(Vec::new()) else { return step.progress = true };
        let signs =
            super::line::object(&line).zip(self.dialect.as_mut()).map(|(line, dialect)| dialect.hear(&line));
        signs.into_iter().flatten().for_each(|sign| self.take(sign, step));
    }

    fn take(&mut self, sign: Sign, step: &mut Step) {
        step.progress |=
            !matches!(sign, Sign::Session(_) | Sign::Usage(_) | Sign::Trouble(_) | Sign::Send(_));
        if let Some(id) = self.new_session.take_if(|_| step.progress) {
            self.note_session(id, step);
        }
        if matches!(sign, Sign::Message(_) | Sign::Fragment(_) | Sign::ToolStarted { .. }) {
            (self.in_turn, self.result) = (true, None);
        }
        if matches!(sign, Sign::Message(_) | Sign::ToolStarted { .. } | Sign::Usage(_) | Sign::Result { .. })
        {
            self.flush(step);
        }
        match sign {
            Sign::Progress => {}
            Sign::Session(id) => self.note_session(id, step),
            Sign::Message(text) => {
                self.fragments = text;
                self.flush(step);
            }
            Sign::Fragment(text) => {
                if self.fragments.len() + text.len() > MAX_MESSAGE {
                    self.flush(step);
                }
                self.fragments += &text;
            }
            Sign::ToolStarted { id, name, input } => {
                self.open_tool(clip(&id, MAX_NAME), clip(&name, MAX_NAME), input, step)
            }
            Sign::ToolFinished { id, ok, exit_code, output } => {
                self.close_tool(clip(&id, MAX_NAME), ok, exit_code, output, step)
            }
            Sign::Usage(usage) => step.events.push(EventKind::Usage(usage)),
            Sign::Trouble(text) => self.note_trouble(clip(&text, MAX_TROUBLE), step),
            Sign::Looped => self.looped = true,
            Sign::Result { ok, text } => {
                let ok = ok && !self.looped;
                let text = text
                    .map_or_else(|| std::mem::take(&mut self.last_message), |text| clip(&text, MAX_MESSAGE));
                step.events.push(EventKind::Result { ok, text: text.clone() });
                (self.in_turn, self.result) = (false, Some((ok, text)));
                // A command that was left running never gets its end.
                self.open.clear();
                self.repeats = Repeats::default();
            }
            Sign::Send(line) => step.send.extend(format!("{line}\n").bytes()),
        }
    }

    fn flush(&mut self, step: &mut Step) {
        let text = std::mem::take(&mut self.fragments);
        if !text.trim().is_empty() {
            self.last_message = clip(&text, MAX_MESSAGE);
            step.events.push(EventKind::Message { text: self.last_message.clone() });
        }
    }

    /// It becomes an argument of the run that resumes this one, so it must not read as a flag.
    fn note_session(&mut self, id: String, step: &mut Step) {
        let plain = id.len() <= MAX_NAME
            && id.starts_with(|c: char| c.is_ascii_alphanumeric())
            && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte));
        if plain && self.session.as_ref() != Some(&id) {
            step.events.push(EventKind::Session { session_id: id.clone() });
            self.session = Some(id);
        }
    }

    fn note_trouble(&mut self, text: String, step: &mut Step) {
        if self.troubles.len() < MAX_TROUBLES && !self.troubles.contains(&text) {
            step.events.push(EventKind::concern(Concern::Retry, format!("{}: {text}", self.name)));
            self.troubles.push(text);
        }
    }

    fn open_tool(&mut self, tool_id: String, name: String, input: Value, step: &mut Step) {
        if self.open.contains_key(&tool_id) {
            return;
        }
        if self.open.len() < MAX_OPEN_TOOLS {
            self.open.insert(tool_id.clone(), (name.clone(), call_digest(&name, &input)));
        }
        // JSON that is nested too deeply could not be read back from inside an event.
        let json = input.to_string();
        let fits =
            json.len() <= MAX_TOOL_TEXT && json.bytes().filter(|byte| b"[{".contains(byte)).count() < 100;
        let input = if fits { input } else { clip(&json, MAX_TOOL_TEXT).into() };
        step.events.push(EventKind::ToolStarted { tool_id, name, input });
    }

    fn close_tool(
        &mut self,
        tool_id: String,
        ok: bool,
        exit_code: Option<i64>,
        output: String,
        step: &mut Step,
    ) {
        let (name, call) = self.open.remove(&tool_id).unzip();
        let count = call.map_or(1, |call| self.repeats.count(call, (ok, &output)));
        let name = name.unwrap_or_default();
        let repeated = format!("{} made the same {name} call with the same result {count} times", self.name);
        step.events.push(EventKind::ToolFinished {
            tool_id,
            name,
            ok,
            exit_code,
            output: clip(&output, MAX_TOOL_TEXT),
        });
        let Some(limit) = self.loop_limit else { return };
        if count == limit.div_ceil(2).max(2) {
            step.events
                .push(EventKind::concern(Concern::Loop, format!("{repeated}; at {limit} the run is ended")));
        }
        if count >= limit.max(2) && step.end.is_none() {
            step.end =
                Some(Outcome::imposed(Reason::Loop, format!("{repeated}; limits.loop sets another limit")));
        }
    }
}
