//! Tests of where each CLI stands after a line that looks like its last, and of calls that only look alike.

use serde_json::{Value, json};

use super::{Conversation, Phase};
use crate::model::{AgentSpec, Concern, Env, EventKind, Exit, Outcome, Reason, State, Stream};

/// A conversation, with all that it has come to.
struct FakeCli {
    conversation: Conversation,
    events: Vec<EventKind>,
    end: Option<Outcome>,
}

impl FakeCli {
    fn new(stream: Stream) -> Self {
        let agent_spec = AgentSpec { adapter: stream.to_string(), stream, ..AgentSpec::default() };
        let conversation = Conversation::new(&agent_spec, "/ws", &Env::default(), Some(10));
        Self { conversation, events: Vec::new(), end: None }
    }

    /// A string is a line of stderr.
    fn prints(&mut self, lines: &[Value]) -> Phase {
        for line in lines {
            let step = match line.as_str() {
                Some(text) => self.conversation.feed_stderr(format!("{text}\n").as_bytes()),
                None => self.conversation.feed(format!("{line}\n").as_bytes()),
            };
            self.events.extend(step.events);
            self.end = self.end.take().or(step.end);
        }
        self.conversation.phase()
    }

    fn exit(&mut self) -> Outcome {
        self.conversation.finish(None);
        self.conversation.judge(Outcome::natural(Exit::Code(0)))
    }

    fn warnings(&self, concern: Concern) -> Vec<&str> {
        let mut found = Vec::new();
        for event in &self.events {
            match event {
                EventKind::Warning { message, about } if *about == Some(concern) => found.push(&**message),
                _ => {}
            }
        }
        found
    }
}

fn system(subtype: &str, mut fields: Value) -> Value {
    fields["type"] = "system".into();
    fields["subtype"] = subtype.into();
    fields
}

fn result() -> Value {
    json!({"type": "result", "result": "done"})
}

fn tasks(kind: &str) -> Value {
    system(
        "background_tasks_changed",
        json!({"tasks": [{"task_id": "b", "task_type": kind, "description": "make"}]}),
    )
}

fn task_ends(status: &str) -> [Value; 2] {
    [
        system("background_tasks_changed", json!({"tasks": []})),
        system("task_notification", json!({"task_id": "b", "status": status})),
    ]
}

fn claude_call(name: &str, input: Value, subagent: Value) -> [Value; 2] {
    let call = json!({"type": "tool_use", "id": "t", "name": name, "input": input});
    [
        json!({"type": "assistant", "parent_tool_use_id": subagent, "message": {"content": [call]}}),
        json!({"type": "user", "message": {"content": [{"type": "tool_result", "tool_use_id": "t"}]}}),
    ]
}

#[test]
fn claude_is_done_only_after_the_turn_that_follows_its_background_task() {
    for start in [tasks("local_bash"), system("task_started", json!({"task_id": "b"}))] {
        let mut claude = FakeCli::new(Stream::Claude);
        assert_eq!(claude.prints(&[start]), Phase::Working);
        assert_eq!(claude.prints(&[result()]), Phase::Waiting);
        assert_eq!(claude.prints(&task_ends("completed")), Phase::Busy);
        assert_eq!(claude.prints(&[system("init", json!({}))]), Phase::Working);
        assert_eq!(claude.conversation.lingering().state(), State::Failed);
        assert_eq!(claude.prints(&[result()]), Phase::Idle);
        assert_eq!(claude.exit(), Outcome::natural(Exit::Code(0)));
    }
}

#[test]
fn background_work_that_claude_gives_up_on_is_named() {
    for (kind, stops, state) in [
        ("local_bash", true, State::Succeeded),
        ("local_bash", false, State::Succeeded),
        ("local_agent", true, State::Failed),
    ] {
        let mut claude = FakeCli::new(Stream::Claude);
        claude.prints(&[tasks(kind), result()]);
        if stops {
            claude.prints(&task_ends("stopped"));
            assert!(claude.warnings(Concern::Background)[1].ends_with("had not finished: make"));
        }
        let outcome = claude.exit();
        assert_eq!(outcome.state(), state);
        assert!(state == State::Failed || outcome.message.unwrap().ends_with("unfinished: make"));
    }
}

#[test]
fn a_command_that_claude_stopped_is_named_although_another_turn_followed() {
    let mut claude = FakeCli::new(Stream::Claude);
    claude.prints(&[tasks("local_bash"), result()]);
    claude.prints(&task_ends("stopped"));
    assert_eq!(claude.prints(&[system("init", json!({})), result()]), Phase::Idle);
    assert!(claude.exit().message.unwrap().ends_with("unfinished: make"));
}

#[test]
fn claude_waits_for_a_wake_up_until_that_fires_or_is_cancelled() {
    let fires = json!({"type": "command_lifecycle", "state": "started", "wakeup_source": "loop_wakeup"});
    for ending in [vec![fires], claude_call("ScheduleWakeup", json!({"stop": true}), Value::Null).into()] {
        let mut claude = FakeCli::new(Stream::Claude);
        claude.prints(&claude_call("ScheduleWakeup", json!({"delaySeconds": 60}), Value::Null));
        assert_eq!(claude.prints(&[result()]), Phase::Waiting);
        assert_ne!(claude.prints(&ending), Phase::Idle);
        assert_eq!(claude.prints(&[result()]), Phase::Idle);
    }
}

#[test]
fn claude_is_believed_when_it_says_that_it_is_not_idle() {
    let state = |state| system("session_state_changed", json!({"state": state}));
    let mut claude = FakeCli::new(Stream::Claude);
    assert_eq!(claude.prints(&[state("running"), result()]), Phase::Busy);
    assert_eq!(claude.prints(&[state("idle")]), Phase::Idle);
    assert_eq!(claude.prints(&[json!({"type": "result", "queued_turn_count": 1})]), Phase::Busy);
}

fn stop() -> Value {
    json!({"type": "step_finish", "part": {"reason": "stop"}})
}

fn opencode_logs(message: &str) -> Value {
    format!("timestamp=2026-01-02T03:04:05.678Z level=INFO run=1 message={message}").into()
}

#[test]
fn opencode_goes_on_after_a_stop_with_calls_and_after_an_overflow() {
    let overflow = json!({"type": "error", "error": {"name": "ContextOverflowError"}});
    for cause in [json!({"type": "tool_use", "part": {"tool": "bash"}}), overflow.clone()] {
        let mut opencode = FakeCli::new(Stream::Opencode);
        assert_eq!(opencode.prints(&[cause]), Phase::Working);
        assert_eq!(opencode.prints(&[stop()]), Phase::Working);
        assert_eq!(opencode.prints(&[stop()]), Phase::Idle);
        assert_eq!(opencode.prints(&[json!({"type": "step_start"})]), Phase::Working);
    }
    let mut opencode = FakeCli::new(Stream::Opencode);
    opencode.prints(&[overflow]);
    assert_eq!(opencode.exit().reason, Reason::AgentError);
}

#[test]
fn opencode_is_busy_until_its_main_session_leaves_its_loop() {
    let mut opencode = FakeCli::new(Stream::Opencode);
    assert_eq!(opencode.prints(&[opencode_logs("loop session.id=main step=0"), stop()]), Phase::Busy);
    assert_eq!(opencode.prints(&[opencode_logs("\"exiting loop\" session.id=sub")]), Phase::Busy);
    assert_eq!(opencode.prints(&[opencode_logs("\"exiting loop\" session.id=main")]), Phase::Idle);
}

#[test]
fn opencodes_log_shows_a_call_that_its_stream_has_yet_to_tell_of() {
    let mut opencode = FakeCli::new(Stream::Opencode);
    assert_eq!(opencode.prints(&[opencode_logs("evaluated permission=bash pattern=make")]), Phase::InTool);
    assert_eq!(opencode.prints(&[opencode_logs("loop session.id=main step=1")]), Phase::Working);
}

#[test]
fn an_error_that_ends_geminis_turn_is_no_success() {
    let error = json!({"type": "error", "severity": "error", "message": "Maximum session turns exceeded"});
    let words = json!({"type": "message", "role": "assistant", "content": "more"});
    for (lines, reason) in [(vec![error.clone()], Reason::AgentError), (vec![error, words], Reason::Exited)] {
        let mut gemini = FakeCli::new(Stream::Gemini);
        gemini.prints(&lines);
        gemini.prints(&[json!({"type": "result", "status": "success"})]);
        assert_eq!(gemini.exit().reason, reason);
    }
}

fn copilot_reads_shell(id: u32, delay: u32) -> [Value; 2] {
    let start =
        json!({"toolCallId": id, "toolName": "read_bash", "arguments": {"shellId": "0", "delay": delay}});
    let output = "<command with shellId: 0 is still running after 30 seconds.>";
    let end = json!({"toolCallId": id, "success": true, "result": {"content": output}});
    [
        json!({"type": "tool.execution_start", "data": start}),
        json!({"type": "tool.execution_complete", "data": end}),
    ]
}

#[test]
fn copilot_may_wait_for_a_silent_shell_in_the_background() {
    for (delay, loops) in [(30, false), (0, true)] {
        let mut copilot = FakeCli::new(Stream::Copilot);
        for id in 0..12 {
            copilot.prints(&copilot_reads_shell(id, delay));
        }
        assert_eq!(copilot.end.is_some(), loops);
        assert_eq!(copilot.prints(&[json!({"type": "assistant.idle"})]), Phase::InTool);
        let ended = json!({"type": "system.notification", "data": {"kind": {"shellId": "0"}}});
        assert_eq!(copilot.prints(&[ended, json!({"type": "result", "exitCode": 0})]), Phase::Idle);
        assert_eq!(copilot.exit().message, None);
    }
}

#[test]
fn a_call_is_told_from_others_by_input_that_comes_late() {
    type Item = fn(&str) -> Value;
    let kinds: [Item; 3] = [
        |input| json!({"type": "web_search", "query": input}),
        |input| json!({"type": "web_search", "query": "", "action": {"type": "open_page", "url": input}}),
        |input| json!({"type": "mcp_tool_call", "server": "s", "tool": "t", "arguments": input}),
    ];
    for item in kinds {
        for differ in [true, false] {
            let mut codex = FakeCli::new(Stream::Codex);
            for n in 0..12 {
                let input = format!("topic {}", if differ { n } else { 0 });
                codex.prints(&[
                    json!({"type": "item.started", "item": item("")}),
                    json!({"type": "item.completed", "item": item(&input)}),
                ]);
            }
            assert_eq!(codex.end.is_none(), differ, "{}", item("x"));
        }
    }
}

#[test]
fn subagents_that_each_make_a_call_once_are_no_loop() {
    for differ in [true, false] {
        let mut claude = FakeCli::new(Stream::Claude);
        for n in 0..12 {
            claude.prints(&claude_call(
                "Read",
                json!({"file_path": "README"}),
                json!(if differ { n } else { 0 }),
            ));
        }
        assert_eq!(claude.end.is_none(), differ);
    }
}

#[test]
fn an_mcp_server_that_failed_is_reported_once() {
    let servers = json!([{"name": "db", "status": "failed"}, {"name": "fine", "status": "connected"}]);
    for (stream, line, named) in [
        (Stream::Claude, system("init", json!({"mcp_servers": servers})), "server db"),
        (
            Stream::Copilot,
            json!({"type": "session.mcp_servers_loaded", "data": {"servers": servers}}),
            "server db",
        ),
        (
            Stream::Codex,
            json!("WARN codex_mcp: MCP server startup failed server_name=\"db\" error=gone"),
            "server db",
        ),
        (Stream::Opencode, opencode_logs("\"server unavailable\" key=db status=failed"), "server db"),
        (Stream::Gemini, json!("MCP issues detected. Run /mcp list for status."), "an MCP server"),
    ] {
        let mut cli = FakeCli::new(stream);
        cli.prints(&[line.clone(), line]);
        let warnings = cli.warnings(Concern::Mcp);
        assert!(warnings.len() == 1 && warnings[0].contains(named), "{warnings:?}");
    }
}
