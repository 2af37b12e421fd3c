//! A CLI's stdout, read by every parser.

use std::collections::HashSet;

use serde_json::Value;

use super::{dice::Dice, log::assert_same};
use crate::{
    adapter::{Conversation, ConversationStep, Phase},
    model::{AgentSpec, Concern, Env, EventKind, Exit, Outcome, Resume, State, Stream, Usage},
};

const STREAMS: [Stream; 7] = {
    use Stream::*;
    [Text, Claude, Codex, Gemini, Opencode, Copilot, Acp]
};
/// Stands in the input for a text that is longer than any event may repeat. It is slow to read, so it is a word
/// that no mutation makes by chance.
const LONG: &[u8] = b"<long>";
/// Well within a record of the run log.
const MAX_EVENT: usize = 512 << 10;
/// With the mark that shows where it was cut.
const MAX_TEXT: usize = (64 << 10) + 16;

#[derive(Debug, PartialEq)]
struct FuzzedOutput {
    events: Vec<EventKind>,
    sent: Vec<u8>,
    progress: bool,
    end: Option<Outcome>,
    phase: Phase,
    /// Given that the CLI then exits with 0.
    outcome: Outcome,
}

pub fn check(input: &[u8]) {
    let mut dice = Dice::of(input);
    let stdout = match memchr::memmem::find(input, LONG) {
        Some(at) => [&input[..at], r"\u0001é".repeat(25_000).as_bytes(), &input[at + LONG.len()..]].concat(),
        None => input.into(),
    };
    // Lines are put together before any parser sees them, so one is enough for this.
    let cut = STREAMS[dice.below(STREAMS.len())];
    for stream in STREAMS {
        let agent_spec = agent_spec(stream, &mut dice);
        let whole = read(&agent_spec, &[&stdout]);
        if stream == cut {
            assert_eq!(read(&agent_spec, &dice.cut(&stdout)), whole);
        }
        for event in &whole.events {
            check_event(event);
        }
        for event in Conversation::new(&agent_spec, "/ws", &Env::default(), None).feed_stderr(input).events {
            check_event(&event);
        }
        check_story(stream, &whole);
        check_sent(&agent_spec, &whole.sent);
    }
}

fn agent_spec(stream: Stream, dice: &mut Dice) -> AgentSpec {
    let usage = Usage {
        input_tokens: 9,
        cached_input_tokens: 3,
        output_tokens: 5,
        cost_usd: Some(0.5),
        ..Default::default()
    };
    let run = "0123456789abcdef".parse().expect("it is an id");
    AgentSpec {
        stream,
        takes_turns: stream == Stream::Acp,
        model: (dice.below(4) > 0).then(|| "model".into()),
        resume: (dice.below(4) == 0).then(|| Resume { run, session_id: "earlier".into(), usage }),
        unguarded: dice.below(2) == 0,
        ..AgentSpec::default()
    }
}

fn read(agent_spec: &AgentSpec, pieces: &[&[u8]]) -> FuzzedOutput {
    let mut conversation = Conversation::new(agent_spec, "/ws", &Env::default(), Some(2));
    let mut steps = Vec::new();
    if agent_spec.takes_turns {
        steps.extend([conversation.greet(), conversation.ask("the prompt")]);
    }
    for piece in pieces {
        steps.push(conversation.feed(piece));
    }
    // The last line serves as the report that the CLI leaves, too.
    let stdout = pieces.concat();
    let report = stdout.trim_ascii_end().rsplit(|byte| *byte == b'\n').next().unwrap_or_default();
    steps.push(conversation.finish(str::from_utf8(report).ok()));
    let outcome = conversation.judge(Outcome::natural(Exit::Code(0)));
    let (mut events, mut sent, mut progress, mut end) = (Vec::new(), Vec::new(), false, None);
    for step in steps {
        let ConversationStep { events: more, send, .. } = step;
        events.extend(more);
        sent.extend(send);
        progress |= step.progress;
        end = end.or(step.end);
    }
    FuzzedOutput { events, sent, progress, end, phase: conversation.phase(), outcome }
}

/// It fits in the log, a client can read it inside a page, and a session's id is safe as an argument.
fn check_event(event: &EventKind) {
    let json = serde_json::to_string(&[[event]]).unwrap();
    assert!(json.len() <= MAX_EVENT, "an event of {} bytes", json.len());
    assert!(event.text().is_none_or(|text| text.len() <= MAX_TEXT));
    let [[read]] = serde_json::from_str::<[[EventKind; 1]; 1]>(&json).unwrap();
    assert_same(&read, event);
    match event {
        EventKind::Session { session_id: id } => {
            assert!(id.starts_with(char::is_alphanumeric) && !id.contains(['/', ' ', '\0']), "{id:?}");
        }
        EventKind::Usage(usage) => assert!(usage.cost_usd.is_none_or(|cost| (0.0..f64::MAX).contains(&cost))),
        _ => {}
    }
}

/// A success needs a result that says so, with no work begun after it.
fn check_story(stream: Stream, reading: &FuzzedOutput) {
    let (mut open, mut last_word) = (HashSet::new(), None);
    for event in &reading.events {
        match event {
            EventKind::ToolStarted { tool_id, .. } => {
                open.insert(tool_id);
                last_word = None;
            }
            EventKind::ToolFinished { tool_id, .. } => {
                open.remove(tool_id);
            }
            EventKind::Message { .. } => last_word = None,
            EventKind::Result { ok, .. } => {
                open.clear();
                last_word = Some(*ok);
            }
            _ => {}
        }
    }
    if stream != Stream::Text && reading.outcome.state() == State::Succeeded {
        assert_eq!(last_word, Some(true));
        assert!(matches!(reading.phase, Phase::Idle | Phase::Busy | Phase::Waiting));
        assert!(reading.phase != Phase::Waiting || reading.outcome.message.is_some());
    }
    let waits =
        |event: &EventKind| matches!(event, EventKind::Warning { about: Some(Concern::Background), .. });
    assert!(reading.phase != Phase::InTool || !open.is_empty() || reading.events.iter().any(waits));
}

/// Only JSON-RPC is sent, and the prompt at most once and to a session.
fn check_sent(agent_spec: &AgentSpec, sent: &[u8]) {
    assert!(agent_spec.takes_turns || sent.is_empty());
    let lines = sent.split_inclusive(|byte| *byte == b'\n');
    let messages: Vec<Value> = lines.map(|line| serde_json::from_slice(line).unwrap()).collect();
    assert!(messages.iter().all(|message| message["jsonrpc"] == "2.0" && !message["id"].is_null()));
    let prompts: Vec<_> = messages.iter().filter(|message| message["method"] == "session/prompt").collect();
    assert!(prompts.len() <= 1 && prompts.iter().all(|prompt| prompt["params"]["sessionId"].is_string()));
}
