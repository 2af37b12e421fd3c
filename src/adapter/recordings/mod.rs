//! The readers, on what the real CLIs printed. `cargo xtask agents --record` writes the files beside this one.

use std::{fs, path::Path};

use serde_json::{Value, json};

use super::{Conversation, Phase};
use crate::model::{AgentSpec, Concern, Env, EventKind, Outcome, Reason, Resume, Stream, Usage};

const CLIS: [&str; 5] = ["claude", "codex", "copilot", "gemini", "opencode"];
const ACP_AGENTS: [&str; 3] = ["copilot-acp", "gemini-acp", "opencode-acp"];

fn directory() -> &'static Path {
    Path::new(concat!(env!("CARGO_MANIFEST_DIR"), "/src/adapter/recordings"))
}

fn recording(name: &str) -> String {
    fs::read_to_string(directory().join(format!("{name}.jsonl"))).unwrap()
}

/// Each one's name and text.
fn recordings() -> Vec<(String, String)> {
    let files = fs::read_dir(directory()).unwrap().map(|file| file.unwrap().file_name());
    let names = files.filter_map(|file| Some(file.to_str()?.strip_suffix(".jsonl")?.to_owned()));
    let all: Vec<_> = names.map(|name| (name.clone(), recording(&name))).collect();
    assert!(all.len() > 4 * CLIS.len());
    all
}

/// As the run that made this recording began it.
fn begin(name: &str, resume: Option<Resume>) -> Conversation {
    let cli = name.split('-').next().unwrap();
    let stream = serde_json::from_value(json!(if name.contains("-acp-") { "acp" } else { cli })).unwrap();
    let agent_spec = AgentSpec {
        adapter: cli.into(),
        stream,
        takes_turns: stream == Stream::Acp,
        model: Some("scripted".into()),
        resume,
        unguarded: true,
        ..AgentSpec::default()
    };
    let mut conversation = Conversation::new(&agent_spec, "/site/ws", &Env::default(), Some(10));
    if agent_spec.takes_turns {
        conversation.greet();
        conversation.ask("the prompt");
    }
    conversation
}

#[derive(Debug, PartialEq)]
struct Replay {
    events: Vec<EventKind>,
    /// Given that the CLI then exited with 0.
    reason: Reason,
}

impl Replay {
    fn of<'a>(mut conversation: Conversation, pieces: impl IntoIterator<Item = &'a [u8]>) -> Self {
        let mut events: Vec<_> =
            pieces.into_iter().flat_map(|piece| conversation.feed(piece).events).collect();
        events.extend(conversation.finish(None).events);
        let exit = Outcome { exit_code: Some(0), message: None, ..Outcome::imposed(Reason::Exited, "") };
        Self { events, reason: conversation.judge(exit).reason }
    }

    fn whole(name: &str, resume: Option<Resume>) -> Self {
        Self::of(begin(name, resume), [recording(name).as_bytes()])
    }

    fn story(&self) -> Vec<String> {
        let told = |event: &EventKind| match event {
            EventKind::ToolStarted { input, .. } => {
                Some(format!("call {}", input.to_string().contains("tee made")))
            }
            EventKind::ToolFinished { ok, output, .. } => Some(format!("{ok} {}", output.trim_end())),
            EventKind::Message { text } => Some(format!("say {text}")),
            EventKind::Result { ok, text } => Some(format!("result {ok} {text}")),
            EventKind::Warning { message, .. } => Some(message.clone()),
            _ => None,
        };
        self.events.iter().filter_map(told).collect()
    }

    fn usage(&self) -> Usage {
        let usage = |event: &EventKind| if let EventKind::Usage(usage) = event { Some(*usage) } else { None };
        self.events.iter().rev().find_map(usage).unwrap_or_default()
    }

    fn session(&self) -> String {
        let id = |event: &EventKind| match event {
            EventKind::Session { session_id } => Some(session_id.clone()),
            _ => None,
        };
        let [id] = self.events.iter().filter_map(id).collect::<Vec<_>>().try_into().unwrap();
        id
    }
}

#[test]
fn a_turn_and_its_resume_read_the_same_from_every_cli() {
    for cli in CLIS.iter().chain(&ACP_AGENTS) {
        let first = Replay::whole(&format!("{cli}-turn"), None);
        let story = ["call true", "true tool-42", "say MOCK DONE", "result true MOCK DONE"];
        assert_eq!(first.story(), story, "{cli}");

        let resume = Resume {
            run: "0".repeat(16).parse().unwrap(),
            session_id: first.session(),
            usage: first.usage(),
        };
        let second = Replay::whole(&format!("{cli}-resume"), Some(resume));
        assert_eq!(second.story(), story[2..], "{cli}");
        assert_eq!(
            (second.session(), first.reason, second.reason),
            (first.session(), Reason::Exited, Reason::Exited)
        );
        let expected = match *cli {
            // Its tokens are in a file.
            "copilot" => [0, 0],
            "opencode-acp" => [100, 100],
            _ => [200, 100],
        };
        assert_eq!([first, second].map(|it| it.usage().input_tokens), expected, "{cli}");
    }
}

#[test]
fn claudes_tokens_are_for_a_turn_and_its_cost_is_for_them_all() {
    let [one, two] = ["claude-turn", "claude-turns"].map(|name| Replay::whole(name, None).usage());
    assert_eq!((two.input_tokens, two.output_tokens), (300, 21));
    assert!((two.cost_usd.unwrap() / one.cost_usd.unwrap() - 1.5).abs() < 1e-6);
}

#[test]
fn claudes_tokens_count_once_without_a_result_and_with_those_of_its_subagents() {
    let whole = recording("claude-turn");
    let input = |text: String| Replay::of(begin("claude", None), [text.as_bytes()]).usage().input_tokens;
    let unfinished = whole.lines().filter(|line| !line.contains("total_cost_usd"));
    assert_eq!(input(unfinished.map(|line| format!("{line}\n{line}\n")).collect()), 200);
    assert_eq!(input(whole.replace("\"inputTokens\":200", "\"inputTokens\":600")), 600);
    // A subagent in the background brings a second result, whose tokens the first has counted.
    let again =
        json!({"type": "result", "usage": {"input_tokens": 100}, "model_usage_since_last_result": {}});
    assert_eq!(input(format!("{whole}{again}\n")), 200);
}

#[test]
fn an_acp_agents_cached_tokens_count_once_whether_or_not_its_input_has_them() {
    for (total, input) in [(107, 100), (147, 140)] {
        let with_cache = format!("\"cachedReadTokens\":40,\"totalTokens\":{total}");
        let text = recording("opencode-acp-turn").replace("\"totalTokens\":107", &with_cache);
        let usage = Replay::of(begin("opencode-acp-turn", None), [text.as_bytes()]).usage();
        assert_eq!((usage.input_tokens, usage.cached_input_tokens), (input, 40));
    }
}

#[test]
fn an_error_or_a_loop_is_no_success_whatever_the_exit_code() {
    for cli in CLIS {
        let reading = Replay::whole(&format!("{cli}-error"), None);
        let last = reading.story().pop().unwrap();
        let said = if cli == "copilot" { "HTTP 401" } else { "mock failure" };
        assert!(last.starts_with("result false") && last.contains(said), "{cli}: {last}");
        assert_eq!(reading.reason, Reason::AgentError);
    }
    assert_eq!(Replay::whole("gemini-loop", None).reason, Reason::Loop);
}

#[test]
fn a_turn_that_is_cut_short_has_no_result() {
    for cli in CLIS.iter().chain(&ACP_AGENTS) {
        let name = format!("{cli}-turn");
        let text = recording(&name);
        let cut = &text.as_bytes()[..text.find("DONE").unwrap()];
        assert_eq!(Replay::of(begin(&name, None), [cut]).reason, Reason::NoResult, "{cli}");
    }
}

/// The other two tell of their retries only on stderr.
#[test]
fn a_retry_is_a_warning_and_not_progress() {
    for name in ["claude-retries", "codex-retries", "copilot-retries"] {
        let mut conversation = begin(name, None);
        let steps: Vec<_> =
            recording(name).split_inclusive('\n').map(|line| conversation.feed(line.as_bytes())).collect();
        let is_retry =
            |event: &EventKind| matches!(event, EventKind::Warning { about: Some(Concern::Retry), .. });
        let retrying = &steps[steps.iter().position(|step| step.events.iter().any(is_retry)).unwrap()..];
        assert!(!retrying.iter().any(|step| step.progress), "{name}");
        assert_eq!(conversation.phase(), Phase::Working);
    }
}

#[test]
fn where_the_output_is_split_changes_nothing() {
    for (name, text) in recordings() {
        let whole = Replay::whole(&name, None);
        assert_eq!(Replay::of(begin(&name, None), text.as_bytes().chunks(1)), whole, "{name}");
        let with_returns = text.replace('\n', "\r\n");
        assert_eq!(Replay::of(begin(&name, None), [with_returns.trim_end().as_bytes()]), whole, "{name}");
    }
}

#[test]
fn a_loop_ends_the_run_at_its_limit_however_much_more_came_with_that() {
    let call = json!({"type": "tool_use", "part": {"tool": "bash"}});
    let end = begin("opencode-turn", None).feed(format!("{call}\n").repeat(12).as_bytes()).end;
    let message = end.unwrap().message.unwrap();
    assert!(message.contains("10 times"), "{message}");
}

#[test]
fn broken_unknown_and_over_long_lines_are_passed_over() {
    let nested = "[".repeat(10_000);
    let garbage: [&[u8]; 9] = [
        b"",
        b"npm warn: not JSON",
        b"\xff\xfe\0",
        b"[1, \"result\"]",
        b"{\"type\": \"result\", \"cut",
        b"{\"type\": \"novel\"}",
        b"{\"type\": 7, \"id\": {}, \"method\": [], \"item\": 1, \"part\": \"x\", \"data\": true}",
        b"{}",
        nested.as_bytes(),
    ];
    let garbage = [&garbage.join(&b'\n')[..], b"\n"].concat();
    // Each reader would take it for a failure.
    let long = json!({"type": "result", "is_error": true, "padding": "x".repeat(4 << 20)}).to_string() + "\n";
    for (name, text) in recordings() {
        let lines = text.split_inclusive('\n').flat_map(|line| [line.as_bytes(), &garbage]);
        let long = long.as_bytes().chunks(1 << 20).filter(|_| name.ends_with("-turn"));
        assert_eq!(Replay::of(begin(&name, None), long.chain(lines)), Replay::whole(&name, None), "{name}");
    }
}

#[test]
fn a_result_that_was_cut_inside_a_character_is_still_a_result() {
    for cli in CLIS {
        let name = format!("{cli}-turn");
        let cut = recording(&name).replace("DONE", r"\ud83d");
        let story = Replay::of(begin(&name, None), [cut.as_bytes()]).story();
        assert_eq!(story.last().unwrap(), "result true MOCK \u{fffd}", "{cli}");
    }
}

/// The JSON pointer of each value inside this one.
fn pointers(value: &Value) -> Vec<String> {
    let parts: Vec<(String, &Value)> = match value {
        Value::Object(fields) => fields.iter().map(|(key, field)| (key.replace('/', "~1"), field)).collect(),
        Value::Array(items) => items.iter().enumerate().map(|(at, item)| (at.to_string(), item)).collect(),
        _ => Vec::new(),
    };
    let within = |(key, part): (String, &Value)| {
        pointers(part).into_iter().chain([String::new()]).map(move |rest| format!("/{key}{rest}"))
    };
    parts.into_iter().flat_map(within).collect()
}

#[test]
fn a_field_of_the_wrong_type_gives_only_events_that_can_be_read_back() {
    let wrong = [json!(null), json!(-1), json!(u64::MAX), json!(1e300), json!("--x"), json!([[]]), json!({})];
    let mut random = fastrand::Rng::with_seed(1);
    for (name, text) in recordings() {
        let lines: Vec<Value> = text.lines().map(|line| line.parse().unwrap()).collect();
        let fields: Vec<_> = lines.iter().map(pointers).collect();
        for _ in 0..50 {
            let spoil = |(line, fields): (&Value, &Vec<String>)| {
                let mut line = line.clone();
                if let Some(field) = random.choice(fields).and_then(|field| line.pointer_mut(field)) {
                    *field = random.choice(&wrong).unwrap().clone();
                }
                format!("{line}\n")
            };
            let spoiled: String = lines.iter().zip(&fields).map(spoil).collect();
            for event in Replay::of(begin(&name, None), [spoiled.as_bytes()]).events {
                let json = serde_json::to_string(&event).unwrap();
                assert_eq!(serde_json::from_str::<EventKind>(&json).unwrap(), event, "{spoiled}");
                assert!(!json.contains("\"sessionId\":\"-"), "{spoiled}");
            }
        }
    }
}

#[test]
fn no_recording_has_a_path_of_the_machine_that_made_it() {
    for (name, text) in recordings() {
        for path in [env!("CARGO_MANIFEST_DIR"), "var/tmp", "var-tmp", "tmp/agents"] {
            assert!(!text.contains(path), "{name} has {path}");
        }
    }
}
