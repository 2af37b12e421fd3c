//! The work that claude waits for after a result: background commands, monitors, subagents and wake-ups. When one
//! ends, claude takes another turn.

use std::collections::BTreeMap;

use serde_json::Value;

use super::{
    AgentEvent,
    fields::{items, text, word},
};
use crate::model::clip;

const MAX_TASKS: usize = 256;
const MAX_TEXT: usize = 200;

struct BackgroundTask {
    description: String,
    /// Whether a model is at work in it, as in a subagent or a workflow.
    is_agent: bool,
    running: bool,
}

#[derive(Default)]
pub struct BackgroundTasks {
    /// By id. A task stays until its notification, which may come after it has left claude's own list.
    known: BTreeMap<String, BackgroundTask>,
    /// The call that asks for a wake-up, and whether it sets one or cancels it.
    wake_up_call: Option<(String, bool)>,
    wakes_up: bool,
    between_turns: bool,
    /// What claude's own state events last said.
    says_running: bool,
    /// A task has ended since the last result, and claude has yet to take the turn for it.
    owes_turn: bool,
}

impl BackgroundTasks {
    /// Follows every line of the stream.
    pub fn parse_line(&mut self, line: &Value) -> Vec<AgentEvent> {
        let (waited_for, was_busy) = (self.waits_for(), self.is_busy());
        let mut events = Vec::new();
        match (word(&line["type"]), word(&line["subtype"])) {
            ("system", "init") => self.between_turns = false,
            ("system", "session_state_changed") => {
                self.says_running = line["state"] != "idle";
                self.owes_turn &= self.says_running;
            }
            ("system", "background_tasks_changed") => self.replace(&line["tasks"]),
            ("system", "task_started") if line["is_backgrounded"] != false => self.add(line),
            ("system", "task_notification") => events = self.end(line),
            ("assistant" | "user", _) => {
                for block in items(&line["message"]["content"]) {
                    self.follow_wake_up(block);
                }
            }
            ("command_lifecycle", _) if line["state"] == "started" && line["wakeup_source"].is_string() => {
                self.wakes_up = false;
                self.owes_turn = true;
            }
            ("result", _) => {
                self.between_turns = true;
                self.owes_turn = line["queued_turn_count"].as_u64().is_some_and(|turns| turns > 0);
            }
            _ => {}
        }
        let waits_for = self.waits_for();
        if waits_for != waited_for {
            events.push(AgentEvent::WaitsFor(waits_for));
        }
        if self.is_busy() != was_busy {
            events.push(AgentEvent::Busy(self.is_busy()));
        }
        events
    }

    fn is_busy(&self) -> bool {
        self.says_running || self.owes_turn
    }

    /// claude holds its result back while a subagent runs, so it may be waiting for one in the middle of a turn.
    fn waits_for(&self) -> Vec<String> {
        let is_awaited = |task: &&BackgroundTask| task.running && (self.between_turns || task.is_agent);
        let mut work: Vec<_> =
            self.known.values().filter(is_awaited).map(|task| task.description.clone()).collect();
        if self.wakes_up && self.between_turns {
            work.push("a scheduled wake-up".into());
        }
        work
    }

    fn replace(&mut self, tasks: &Value) {
        for task in self.known.values_mut() {
            task.running = false;
        }
        for task in items(tasks) {
            self.add(task);
        }
    }

    fn add(&mut self, task: &Value) {
        if self.known.len() == MAX_TASKS {
            self.known.retain(|_, task| task.running);
        }
        if self.known.len() == MAX_TASKS {
            return;
        }
        let (id, kind) = (clip(&text(&task["task_id"]), MAX_TEXT), word(&task["task_type"]));
        let description = task["description"].as_str().map_or(id.clone(), |said| clip(said, MAX_TEXT));
        let is_agent = kind.ends_with("agent") || kind.ends_with("workflow");
        self.known.insert(id, BackgroundTask { description, is_agent, running: true });
    }

    fn end(&mut self, notification: &Value) -> Vec<AgentEvent> {
        let Some(task) = self.known.remove(&clip(&text(&notification["task_id"]), MAX_TEXT)) else {
            return Vec::new();
        };
        self.owes_turn |= self.between_turns;
        // During a turn, the agent stops a task itself or hears that it was stopped.
        if !self.between_turns || !matches!(word(&notification["status"]), "stopped" | "killed") {
            return vec![AgentEvent::Progress];
        }
        let mut events = vec![AgentEvent::CutShort(task.description)];
        if task.is_agent {
            // Part of the agent's own work is undone, so only a later result counts.
            events.push(AgentEvent::Resumed);
        }
        events
    }

    fn follow_wake_up(&mut self, block: &Value) {
        if block["type"] == "tool_use" && block["name"] == "ScheduleWakeup" {
            self.wake_up_call = Some((text(&block["id"]), block["input"]["stop"] != true));
        } else if let Some((_, sets)) = self.wake_up_call.take_if(|(id, _)| block["tool_use_id"] == **id)
            && block["is_error"] != true
        {
            self.wakes_up = sets;
        }
    }
}
