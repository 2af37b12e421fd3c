//! What the protocol allows and the recorded agents do not do.

use serde_json::{Value, json};

use crate::{
    adapter::{Conversation, ConversationStep, Phase, mcp},
    model::{AgentSpec, Env, EventKind, Stream},
};

fn asked(servers: Value) -> Conversation {
    let agent_spec = AgentSpec { stream: Stream::Acp, takes_turns: true, ..AgentSpec::default() };
    let files = Env([(mcp::FILE.into(), servers.to_string())].into());
    let mut conversation = Conversation::new(&agent_spec, "/ws", &files, None);
    conversation.greet();
    conversation.ask("the prompt");
    conversation
}

fn answer(conversation: &mut Conversation, id: u32, result: Value) -> ConversationStep {
    conversation.feed(format!("{}\n", json!({"id": id, "result": result})).as_bytes())
}

fn in_turn() -> Conversation {
    let mut conversation = asked(json!([]));
    answer(&mut conversation, 1, json!({}));
    answer(&mut conversation, 2, json!({"sessionId": "s"}));
    conversation
}

fn update(conversation: &mut Conversation, mut call: Value) -> Vec<EventKind> {
    (call["sessionUpdate"], call["toolCallId"]) = ("tool_call_update".into(), "t".into());
    let line = json!({"method": "session/update", "params": {"update": call}});
    conversation.feed(format!("{line}\n").as_bytes()).events
}

fn assert_fails(step: ConversationStep, why: &str) {
    assert_eq!(step.events, [EventKind::Result { ok: false, text: why.into() }]);
    assert!(step.send.is_empty());
}

#[test]
fn a_remote_mcp_server_goes_only_to_an_agent_that_has_its_transport() {
    let servers = json!([{"name": "local", "command": "x"}, {"name": "docs", "type": "sse", "url": "u"}]);
    let greeted = |able| {
        answer(&mut asked(servers.clone()), 1, json!({"agentCapabilities": {"mcpCapabilities": able}}))
    };
    assert_fails(
        greeted(json!({"http": true})),
        "the agent cannot reach mcpServers.docs, since it lacks sse",
    );
    assert!(String::from_utf8(greeted(json!({"sse": true})).send).unwrap().contains("session/new"));
}

#[test]
fn no_prompt_is_sent_without_a_session() {
    let mut conversation = asked(json!([]));
    answer(&mut conversation, 1, json!({}));
    assert_fails(answer(&mut conversation, 2, json!({})), "the agent gave its new session no id");
}

#[test]
fn a_call_that_ends_with_only_its_status_keeps_its_output() {
    let mut conversation = in_turn();
    let content = json!([{"type": "content", "content": {"type": "text", "text": "found 3"}}]);
    update(&mut conversation, json!({"status": "in_progress", "content": content}));
    let events = update(&mut conversation, json!({"status": "completed"}));
    assert!(
        matches!(&events[..], [EventKind::ToolFinished { output, .. }] if output == "found 3"),
        "{events:?}"
    );
}

#[test]
fn an_update_to_a_call_that_has_ended_does_not_open_it_again() {
    let mut conversation = in_turn();
    update(&mut conversation, json!({"status": "completed"}));
    assert_eq!(update(&mut conversation, json!({"title": "better"})), []);
    assert_eq!(conversation.phase(), Phase::Working);
    update(&mut conversation, json!({"status": "in_progress"}));
    assert_eq!(conversation.phase(), Phase::InTool);
}
