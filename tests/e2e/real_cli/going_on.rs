//! A real CLI that goes on after it seems to have finished, or whose calls only seem to repeat.

use serde_json::{Value, json};

use super::rig::{Cli, Rig};
use crate::support::*;

const SUCCESS: &str = "succeeded/exited";
/// In seconds: longer than a CLI has to exit after its last result.
const PAUSE: u32 = 8;

fn scripted(cli: &Cli, steps: Value) -> Rig<'_> {
    Rig::new(cli, &["--steps", &steps.to_string()])
}

fn slow_work() -> String {
    format!("sleep {PAUSE}; echo done > made")
}

/// The run did its work, and its CLI exited by itself.
#[track_caller]
fn finishes(rig: &Rig) -> String {
    let (id, run) = rig.run(json!({}), SUCCESS);
    assert_eq!((rig.site.read("made").as_deref(), &run["message"]), (Some("done\n"), &Value::Null));
    id
}

pub fn waits_for_a_background_command(cli: &Cli) {
    let step = match cli.name {
        "claude" => json!({"tool": "Bash", "input": {"command": slow_work(), "run_in_background": true}}),
        _ => {
            json!({"tool": "bash", "input": {"command": slow_work(), "description": "slow", "mode": "async"}})
        }
    };
    // The turn that follows is slow too.
    let rig = scripted(cli, json!([step, {}, {"delay": PAUSE}]));
    let id = finishes(&rig);
    assert_eq!(rig.model.requests().len(), 3);
    assert_has(rig.event(&id, "warning")["message"].to_string(), "waits for background work");
}

pub fn waits_for_a_monitor(cli: &Cli) {
    let input = json!({"command": slow_work(), "description": "slow", "timeout_ms": 60_000});
    finishes(&scripted(cli, json!([{"tool": "Monitor", "input": input}])));
}

pub fn waits_for_a_background_subagent(cli: &Cli) {
    let start = json!({"tool": "Agent", "input": {"description": "slow", "prompt": "HELP", "run_in_background": true}});
    let work = json!({"when": "\"text\":\"HELP", "tool": "Bash", "input": {"command": slow_work()}});
    finishes(&scripted(cli, json!([start, work])));
}

pub fn waits_for_endless_work_or_a_wake_up_until_its_busy_limit(cli: &Cli) {
    let wake_up = json!({"delaySeconds": 3600, "reason": "later", "prompt": "go on", "noop": false});
    for (step, named) in [
        (json!({"tool": "Bash", "input": {"command": "sleep 300", "run_in_background": true}}), "sleep 300"),
        (json!({"tool": "ScheduleWakeup", "input": wake_up}), "a scheduled wake-up"),
    ] {
        let rig = scripted(cli, json!([step]));
        let limits = json!({"policy": {"limits": {"quiet": "10s", "busy": "12s"}}});
        let (id, run) = rig.run(limits, "timed_out/quiet_timeout");
        assert_has(run["message"].to_string(), "busy limit");
        assert_has(rig.why(&id, "environment"), &format!("waits for background work: {named}"));
    }
}

pub fn stops_at_its_own_budget(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", "true"]);
    let (id, _) = rig.run(json!({"args": ["--max-budget-usd", "0.0001"]}), "failed/agent_error");
    assert_has(rig.why(&id, "environment"), "raise the limit with --max-budget-usd");
}

fn opencode_works() -> Value {
    json!({"delay": PAUSE, "tool": "bash", "input": {"command": "echo done > made", "description": "work"}})
}

pub fn goes_on_after_a_stop_with_a_call(cli: &Cli) {
    let stop = json!({"tool": "bash", "input": {"command": "true", "description": "look"}, "finish": "stop"});
    let rig = scripted(cli, json!([stop, opencode_works()]));
    let id = finishes(&rig);
    assert_eq!(rig.event(&id, "result")["ok"], true);
}

pub fn goes_on_after_compacting_a_full_context(cli: &Cli) {
    let rig = scripted(cli, json!([{"tokens": 99_990}, {"delay": PAUSE}, opencode_works()]));
    finishes(&rig);
}

pub fn goes_on_after_an_overflow(cli: &Cli) {
    let overflow = json!({"status": 400, "message": "context_length_exceeded"});
    let rig = scripted(cli, json!([overflow, {"delay": PAUSE}, opencode_works()]));
    // It exits with 1 after any error, as it does without pinfold.
    let (id, run) = rig.run(json!({}), "failed/exited");
    assert_eq!((rig.site.read("made").as_deref(), &run["exitCode"]), (Some("done\n"), &json!(1)));
    assert_has(rig.why(&id, "environment"), "an error that it had got over");
}

pub fn goes_on_in_a_call_that_outlasts_its_quiet_limit(cli: &Cli) {
    let rig = Rig::new(cli, &["--command", "sleep 30"]);
    let (id, _) = rig.run(json!({"policy": {"limits": {"quiet": "25s", "busy": "1m"}}}), SUCCESS);
    assert_eq!(rig.event(&id, "tool_finished")["ok"], true);
}

pub fn goes_on_through_many_searches(cli: &Cli) {
    let rig = scripted(cli, json!([{"searches": 12}]));
    let (id, _) = rig.run(json!({}), SUCCESS);
    assert_eq!(rig.site.events_of(&id, "tool_started")[11]["input"]["query"], "topic 11");
    assert_eq!(rig.site.events_of(&id, "warning"), [Value::Null; 0]);
}
