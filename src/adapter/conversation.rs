//! One run's exchange with its CLI: from the bytes of stdout to events, to where the agent stands, and to the
//! honest outcome. A line that is unknown, broken or too long is passed over, and never fails a run.

use std::collections::HashMap;

use serde_json::Value;

use super::{
    line::{self, Partial},
    parser::{self, AgentEvent, McpFailure, StreamParser},
    repeats::{CallFingerprint, Repeats},
};
use crate::model::{AgentSpec, Concern, Env, EventKind, Outcome, Reason, clip};

const MAX_LINE: usize = 4 << 20;
const MAX_STDERR_LINE: usize = 16 << 10;
/// In bytes, of what an event repeats. The raw output has it all.
const MAX_MESSAGE: usize = 64 << 10;
const MAX_TOOL_TEXT: usize = 16 << 10;
const MAX_NAME: usize = 200;
const MAX_TROUBLE: usize = 1000;
const MAX_OPEN_TOOLS: usize = 256;
/// Of each concern.
const MAX_WARNINGS: usize = 20;
/// A call that fails in a new way each time may be made this many times as often as `limits.loop` says.
const FAILURES_PER_REPEAT: u32 = 3;

/// What one piece of output or one prompt comes to.
#[derive(Default)]
pub struct ConversationStep {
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
    /// It waits for work in the background, and has no turn of its own to finish.
    Waiting,
    /// It has given a result, and expects to do more.
    Busy,
    /// Every prompt so far has had its result.
    Idle,
}

pub struct Conversation {
    name: String,
    /// Whether someone else sends the prompts, so that only the output shows when a turn begins.
    only_watches: bool,
    parser: Option<Box<dyn StreamParser>>,
    stdout: Partial,
    stderr: Partial,
    /// The end of stdout, for a CLI that only prints text.
    text: Vec<u8>,
    session: Option<String>,
    /// The id that the CLI was given. There is such a session once it is at work.
    new_session: Option<String>,
    fragments: String,
    last_message: String,
    /// Each open call and its tool's name, by its id.
    open: HashMap<String, (String, CallFingerprint)>,
    repeats: Repeats,
    loop_limit: Option<u32>,
    /// Whether the CLI has given up on a loop by itself.
    looped: bool,
    warnings: Vec<(Concern, String)>,
    /// The background work that the CLI waits for.
    awaited: Vec<String>,
    /// The background work that the CLI has stopped before it was done.
    cut_short: Vec<String>,
    busy: bool,
    /// Whether a call is under way that is not in `open`.
    in_call: bool,
    /// From a prompt, or from work that the agent takes up by itself, to a result.
    in_turn: bool,
    /// Whether it was a success, and its text. Further work takes it back.
    result: Option<(bool, String)>,
    /// Who has interrupted the last turn.
    interrupted_by: Option<String>,
}

/// It becomes an argument of the run that resumes this one, so it must not read as a flag.
pub(super) fn is_session_id(id: &str) -> bool {
    id.len() <= MAX_NAME
        && id.starts_with(|c: char| c.is_ascii_alphanumeric())
        && id.bytes().all(|byte| byte.is_ascii_alphanumeric() || b"-_.:".contains(&byte))
}

impl Conversation {
    pub fn new(agent_spec: &AgentSpec, cwd: &str, files: &Env, loop_limit: Option<u32>) -> Self {
        Self {
            name: agent_spec.adapter.clone(),
            only_watches: agent_spec.passthrough,
            parser: parser::for_agent(agent_spec, cwd, files),
            stdout: Partial::new(MAX_LINE),
            stderr: Partial::new(MAX_STDERR_LINE),
            text: Vec::new(),
            session: None,
            new_session: agent_spec.new_session.clone(),
            fragments: String::new(),
            last_message: String::new(),
            open: HashMap::new(),
            repeats: Repeats::default(),
            loop_limit,
            looped: false,
            warnings: Vec::new(),
            awaited: Vec::new(),
            cut_short: Vec::new(),
            busy: false,
            in_call: false,
            in_turn: !agent_spec.takes_turns && !agent_spec.passthrough,
            result: None,
            interrupted_by: None,
        }
    }

    /// Whether it can tell progress from other output.
    pub fn is_structured(&self) -> bool {
        self.parser.is_some()
    }

    pub fn phase(&self) -> Phase {
        let awaits_work = !self.awaited.is_empty();
        // Its subagents and commands may be silent for long, as an open call may.
        if !self.open.is_empty() || self.in_turn && (self.in_call || awaits_work) {
            Phase::InTool
        } else if self.in_turn {
            Phase::Working
        } else if awaits_work {
            Phase::Waiting
        } else if self.busy {
            Phase::Busy
        } else {
            Phase::Idle
        }
    }

    pub fn has_result(&self) -> bool {
        self.result.is_some()
    }

    pub fn greet(&mut self) -> ConversationStep {
        self.step_with_parser(|parser| parser.greet())
    }

    /// Starts a turn, for a CLI that takes turns.
    pub fn ask(&mut self, prompt: &str) -> ConversationStep {
        self.begin_work();
        self.interrupted_by = None;
        ConversationStep { progress: true, ..self.step_with_parser(|parser| parser.ask(prompt)) }
    }

    /// Asks a CLI that takes turns to give up this one.
    pub fn interrupt(&mut self, by: &str) -> ConversationStep {
        self.interrupted_by = Some(by.into());
        self.step_with_parser(|parser| parser.interrupt())
    }

    pub fn feed(&mut self, stdout: &[u8]) -> ConversationStep {
        let mut step = ConversationStep::default();
        if self.parser.is_none() {
            self.text.extend(stdout);
            self.text.drain(..self.text.len().saturating_sub(MAX_MESSAGE));
            return step;
        }
        for piece in stdout.split_inclusive(|byte| *byte == b'\n') {
            self.stdout.add(piece);
            if piece.ends_with(b"\n") {
                self.end_line(&mut step);
            }
        }
        step
    }

    pub fn feed_stderr(&mut self, stderr: &[u8]) -> ConversationStep {
        let mut step = ConversationStep::default();
        for piece in stderr.split_inclusive(|byte| *byte == b'\n') {
            self.stderr.add(piece);
            if piece.ends_with(b"\n")
                && let Some(line) = self.stderr.take()
            {
                let line = String::from_utf8_lossy(line.trim_ascii());
                self.run_parser(|parser| parser.parse_stderr_line(&line), &mut step);
            }
        }
        step
    }

    /// After the last of the output. `report` is the file that the CLI has left.
    pub fn finish(&mut self, report: Option<&str>) -> ConversationStep {
        let mut step = ConversationStep::default();
        if let Some(report) = report.and_then(|json| json.parse::<Value>().ok()) {
            self.run_parser(|parser| parser.parse_report(&report), &mut step);
        }
        match self.parser {
            Some(_) => self.end_line(&mut step),
            None => self.fragments = String::from_utf8_lossy(&self.text).trim().into(),
        }
        self.run_parser(|parser| parser.finish(), &mut step);
        self.flush(&mut step);
        step
    }

    /// The outcome of a CLI that exited by itself: exit 0 is a success only beside a result that says so.
    pub fn judge(&self, natural: Outcome) -> Outcome {
        let name = &self.name;
        let (reason, message) = match &self.result {
            _ if self.parser.is_none() || natural.reason != Reason::Exited => return natural,
            _ if self.looped && !self.only_watches => {
                (Reason::Loop, format!("{name} found itself in a loop, and gave up"))
            }
            Some((true, _)) => return Outcome { message: self.unfinished_work(), ..natural },
            Some((false, _)) if self.interrupted_by.is_some() => {
                let message = Some("the last turn was interrupted".into());
                return Outcome {
                    reason: Reason::StoppedByUser,
                    stopped_by: self.interrupted_by.clone(),
                    message,
                    ..natural
                };
            }
            Some((false, text)) => {
                (Reason::AgentError, format!("{name} reported an error: {}", clip(text, MAX_TROUBLE)))
            }
            None if self.only_watches && !self.in_turn => return natural,
            None if natural.exit_code == Some(0) => {
                (Reason::NoResult, format!("{name} exited without a result"))
            }
            None => return natural,
        };
        Outcome { reason, message: Some(message), ..natural }
    }

    /// The outcome of a CLI that has given its last result and does not exit. Ask again once it has gone: it may have
    /// gone back to work in the meantime.
    pub fn lingering(&self) -> Outcome {
        match self.result {
            Some((true, _)) if self.phase() == Phase::Idle => {
                let ended = format!("{} did not exit after its result, and was ended", self.name);
                Outcome::lingered(match self.unfinished_work() {
                    Some(unfinished) => format!("{ended}; {unfinished}"),
                    None => ended,
                })
            }
            Some((true, _)) | None => {
                let message =
                    format!("{} started more work after its result, while pinfold was ending it", self.name);
                Outcome::imposed(Reason::NoResult, message)
            }
            Some((false, _)) => self.judge(Outcome { message: None, ..Outcome::imposed(Reason::Exited, "") }),
        }
    }

    fn unfinished_work(&self) -> Option<String> {
        let work = [&self.cut_short[..], &self.awaited].concat();
        if work.is_empty() {
            return None;
        }
        let work = clip(&work.join(", "), MAX_TROUBLE);
        Some(format!("{} left background work unfinished: {work}", self.name))
    }

    fn step_with_parser(
        &mut self,
        act: impl FnOnce(&mut dyn StreamParser) -> Vec<AgentEvent>,
    ) -> ConversationStep {
        let mut step = ConversationStep::default();
        self.run_parser(act, &mut step);
        step
    }

    fn run_parser(
        &mut self,
        act: impl FnOnce(&mut dyn StreamParser) -> Vec<AgentEvent>,
        step: &mut ConversationStep,
    ) {
        let Some(parser) = &mut self.parser else { return };
        for event in act(&mut **parser) {
            self.apply(event, step);
        }
    }

    fn end_line(&mut self, step: &mut ConversationStep) {
        let Some(bytes) = self.stdout.take() else {
            step.progress = true;
            return;
        };
        if let Some(line) = line::object(&bytes) {
            self.run_parser(|parser| parser.parse_line(&line), step);
        }
    }

    fn begin_work(&mut self) {
        self.in_turn = true;
        self.result = None;
    }

    fn apply(&mut self, event: AgentEvent, step: &mut ConversationStep) {
        step.progress |= event.is_progress();
        if step.progress
            && let Some(id) = self.new_session.take()
        {
            self.note_session(id, step);
        }
        if matches!(event, AgentEvent::Message(_) | AgentEvent::Fragment(_) | AgentEvent::ToolStarted { .. })
        {
            self.begin_work();
        }
        if matches!(
            event,
            AgentEvent::Message(_)
                | AgentEvent::ToolStarted { .. }
                | AgentEvent::Usage(_)
                | AgentEvent::Result { .. }
        ) {
            self.flush(step);
        }
        match event {
            AgentEvent::Progress => {}
            AgentEvent::Session(id) => self.note_session(id, step),
            AgentEvent::Message(text) => {
                self.fragments = text;
                self.flush(step);
            }
            AgentEvent::Fragment(text) => {
                if self.fragments.len() + text.len() > MAX_MESSAGE {
                    self.flush(step);
                }
                self.fragments += &text;
            }
            AgentEvent::ToolStarted { id, name, input, scope } => {
                self.open_tool(clip(&id, MAX_NAME), clip(&name, MAX_NAME), input, &scope, step)
            }
            AgentEvent::ToolFinished { id, ok, exit_code, output } => {
                self.close_tool(clip(&id, MAX_NAME), ok, exit_code, output, step)
            }
            AgentEvent::Usage(usage) => step.events.push(EventKind::Usage(usage)),
            AgentEvent::Trouble(text) => self.warn(Concern::Retry, format!("{}: {text}", self.name), step),
            // A CLI may announce itself before it has a prompt.
            AgentEvent::Resumed if self.result.is_none() && !self.only_watches => {}
            AgentEvent::Resumed => self.begin_work(),
            AgentEvent::Busy(busy) => self.busy = busy,
            AgentEvent::InCall(in_call) => {
                // The end of a call is progress, or a long one would use up the quiet limit that follows it.
                step.progress |= self.in_call && !in_call;
                self.in_call = in_call;
            }
            AgentEvent::WaitsFor(work) => self.wait_for(work, step),
            AgentEvent::CutShort(work) => {
                let message = format!("{} stopped background work that had not finished: {work}", self.name);
                self.warn(Concern::Background, message, step);
                if self.cut_short.len() < MAX_WARNINGS {
                    self.cut_short.push(work);
                }
            }
            AgentEvent::McpFailed(failure) => self.note_mcp_failure(failure, step),
            AgentEvent::Looped => self.looped = true,
            AgentEvent::Result { ok, text } => {
                let ok = ok && !self.looped;
                let text = match text {
                    _ if !ok && self.interrupted_by.is_some() => "the turn was interrupted".into(),
                    Some(text) => clip(&text, MAX_MESSAGE),
                    None => std::mem::take(&mut self.last_message),
                };
                step.events.push(EventKind::Result { ok, text: text.clone() });
                self.in_turn = false;
                self.result = Some((ok, text));
                // A command that was left running never gets its end.
                self.open.clear();
                self.repeats = Repeats::default();
            }
            AgentEvent::Send(line) => step.send.extend(format!("{line}\n").bytes()),
        }
    }

    fn flush(&mut self, step: &mut ConversationStep) {
        let text = std::mem::take(&mut self.fragments);
        if !text.trim().is_empty() {
            self.last_message = clip(&text, MAX_MESSAGE);
            step.events.push(EventKind::Message { text: self.last_message.clone() });
        }
    }

    fn note_session(&mut self, id: String, step: &mut ConversationStep) {
        if is_session_id(&id) && self.session.as_ref() != Some(&id) {
            step.events.push(EventKind::Session { session_id: id.clone() });
            self.session = Some(id);
        }
    }

    /// Says each thing once.
    fn warn(&mut self, concern: Concern, message: String, step: &mut ConversationStep) {
        let warning = (concern, clip(&message, MAX_TROUBLE));
        let given = self.warnings.iter().filter(|(about, _)| *about == concern).count();
        if given < MAX_WARNINGS && !self.warnings.contains(&warning) {
            step.events.push(EventKind::concern(concern, warning.1.clone()));
            self.warnings.push(warning);
        }
    }

    fn wait_for(&mut self, work: Vec<String>, step: &mut ConversationStep) {
        if work.iter().any(|one| !self.awaited.contains(one)) {
            let message = format!("{} waits for background work: {}", self.name, work.join(", "));
            self.warn(Concern::Background, message, step);
        }
        self.awaited = work;
    }

    fn note_mcp_failure(&mut self, McpFailure { server, error }: McpFailure, step: &mut ConversationStep) {
        let server =
            if server.is_empty() { "an MCP server".into() } else { format!("the MCP server {server}") };
        let error = if error.is_empty() { error } else { format!(": {error}") };
        self.warn(
            Concern::Mcp,
            format!("{} works without {server}, which failed to start{error}", self.name),
            step,
        );
    }

    fn open_tool(
        &mut self,
        tool_id: String,
        name: String,
        input: Value,
        scope: &str,
        step: &mut ConversationStep,
    ) {
        // Some CLIs announce a call before they know its input.
        if let Some((name, call)) = self.open.get_mut(&tool_id) {
            *call = CallFingerprint::new(scope, name, &input);
            return;
        }
        if self.open.len() < MAX_OPEN_TOOLS {
            self.open.insert(tool_id.clone(), (name.clone(), CallFingerprint::new(scope, &name, &input)));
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
        step: &mut ConversationStep,
    ) {
        let (name, call) = self.open.remove(&tool_id).unzip();
        let name = name.unwrap_or_default();
        step.events.push(EventKind::ToolFinished {
            tool_id,
            name: name.clone(),
            ok,
            exit_code,
            output: clip(&output, MAX_TOOL_TEXT),
        });
        let (Some(call), Some(limit)) = (call, self.loop_limit) else { return };
        let count = self.repeats.count(call, ok, &output);
        let made = format!("{} made the same {name} call", self.name);
        check_repeats(&format!("{made} with the same result"), count.same, limit, step);
        if count.failed > count.same {
            let limit = limit.saturating_mul(FAILURES_PER_REPEAT);
            check_repeats(&format!("{made} and saw it fail"), count.failed, limit, step);
        }
    }
}

/// Warns at half the limit, and ends the run at the limit.
fn check_repeats(what: &str, count: u32, limit: u32, step: &mut ConversationStep) {
    if count == limit.div_ceil(2).max(2) {
        let message = format!("{what} {count} times; at {limit} the run is ended");
        step.events.push(EventKind::concern(Concern::Loop, message));
    }
    if count >= limit.max(2) && step.end.is_none() {
        let message = format!("{what} {count} times; limits.loop sets another limit");
        step.end = Some(Outcome::imposed(Reason::Loop, message));
    }
}
