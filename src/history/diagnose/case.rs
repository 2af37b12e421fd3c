//! A run with its notable events, the questions that rules ask of it, and what a rule finds.

use crate::model::{Concern, Event, EventKind, FaultClass, Run, clip};

const MAX_EVIDENCE: usize = 10;

#[derive(Clone, Copy)]
pub struct Case<'a> {
    pub run: &'a Run,
    pub events: &'a [Event],
}

pub struct RunFinding {
    pub class: FaultClass,
    pub summary: String,
    pub evidence: Vec<Event>,
    pub remedy: Option<String>,
    pub inferred: bool,
}

impl RunFinding {
    pub fn new(class: FaultClass, summary: impl Into<String>) -> Self {
        Self { class, summary: summary.into(), evidence: Vec::new(), remedy: None, inferred: false }
    }

    pub fn environment(summary: impl Into<String>) -> Self {
        Self::new(FaultClass::Environment, summary)
    }

    pub fn with_evidence<'a>(self, events: impl IntoIterator<Item = &'a Event>) -> Self {
        let mut evidence: Vec<_> = events.into_iter().take(MAX_EVIDENCE).cloned().collect();
        evidence.sort_by_key(|event| event.seq);
        Self { evidence, ..self }
    }

    pub fn with_remedy(self, remedy: impl Into<String>) -> Self {
        Self { remedy: Some(remedy.into()), ..self }
    }

    pub fn inferred(self) -> Self {
        Self { inferred: true, ..self }
    }
}

impl<'a> Case<'a> {
    pub fn last(&self, wanted: impl Fn(&EventKind) -> bool) -> Option<&'a Event> {
        self.events.iter().rfind(|event| wanted(&event.kind))
    }

    pub fn ended(&self) -> Option<&'a Event> {
        self.last(|kind| matches!(kind, EventKind::Ended { .. }))
    }

    pub fn last_stderr(&self) -> Option<&'a Event> {
        self.last(|kind| matches!(kind, EventKind::Stderr(_)))
    }

    pub fn warning(&self, concern: Concern) -> Option<&'a Event> {
        self.last(|kind| matches!(kind, EventKind::Warning { about, .. } if *about == Some(concern)))
    }

    /// The `seq` of the last sign that the model was answering. An error before it has passed.
    pub fn last_work(&self) -> u64 {
        self.last(|kind| matches!(kind, EventKind::ToolStarted { .. } | EventKind::Message { .. }))
            .map_or(0, |event| event.seq)
    }

    pub fn since_last_work(&self) -> Self {
        let last_work = self.last_work();
        Self {
            run: self.run,
            events: &self.events[self.events.partition_point(|event| event.seq <= last_work)..],
        }
    }

    /// The run as it was before this event.
    pub fn before(&self, event: &Event) -> Self {
        Self { run: self.run, events: &self.events[..self.events.partition_point(|it| it.seq < event.seq)] }
    }

    pub fn call_start(&self, id: &str) -> Option<&'a Event> {
        self.last(|kind| matches!(kind, EventKind::ToolStarted { tool_id, .. } if tool_id == id))
    }

    /// The warning about the background work that the agent waits for, if it has nothing else to do.
    pub fn background_wait(&self) -> Option<&'a Event> {
        let has_result = self.last_result().is_some_and(|result| result.seq > self.last_work());
        self.warning(Concern::Background).filter(|warning| has_result || warning.seq > self.last_work())
    }

    pub fn last_result(&self) -> Option<&'a Event> {
        self.last(|kind| matches!(kind, EventKind::Result { .. }))
    }

    /// A call that was left open when its turn ended does not count.
    pub fn open_call(&self) -> Option<&'a Event> {
        let has_ended = |id: &String| {
            self.last(|kind| matches!(kind, EventKind::ToolFinished { tool_id, .. } if tool_id == id))
        };
        self.last(
            |kind| matches!(kind, EventKind::ToolStarted { tool_id, .. } if has_ended(tool_id).is_none()),
        )
        .filter(|call| self.last_result().is_none_or(|result| result.seq < call.seq))
    }

    /// The calls that failed since the last one that worked, the latest first.
    pub fn failed_calls(&self) -> Vec<&'a Event> {
        let finished =
            self.events.iter().rev().filter(|event| matches!(event.kind, EventKind::ToolFinished { .. }));
        finished.take_while(|event| matches!(event.kind, EventKind::ToolFinished { ok: false, .. })).collect()
    }

    /// The end of stderr, which may have come in pieces, and its last event.
    pub fn stderr(&self) -> Option<(String, &'a Event)> {
        let pieces = self.events.iter().filter(|event| matches!(event.kind, EventKind::Stderr(_)));
        Some((pieces.map(text_of).collect(), self.last_stderr()?))
    }

    /// The lines of error output that have one of `phrases`, the latest first.
    pub fn lines_with(&self, phrases: &[&str]) -> Vec<(String, &'a Event)> {
        let mut texts: Vec<_> =
            self.failed_calls().into_iter().map(|event| (text_of(event), event)).collect();
        if self.run.state.is_final() {
            texts.extend(self.stderr());
            // On a terminal, errors come by stdout.
            if let Some(last) = self.last(|kind| matches!(kind, EventKind::Stdout(_)))
                && self.run.adapter.is_none()
            {
                let pieces = self.events.iter().filter(|event| matches!(event.kind, EventKind::Stdout(_)));
                texts.push((pieces.map(text_of).collect(), last));
            }
        }
        let mut lines = Vec::new();
        for (text, event) in texts {
            lines.extend(
                text.lines().rev().filter(|line| has_any(line, phrases)).map(|line| (line.into(), event)),
            );
        }
        lines
    }

    /// How to take the conversation further.
    pub fn how_to_continue(&self) -> String {
        match (&self.run.task, &self.run.session_id) {
            (Some(task), _) => format!("go on with `pinfold task follow-up {task}`"),
            (None, Some(_)) => format!("go on with --resume {}", self.run.id),
            (None, None) => "run it again".into(),
        }
    }

    pub fn name(&self) -> &str {
        self.run.adapter.as_deref().unwrap_or("the command")
    }
}

/// `phrases` are in lower case.
pub fn has_any(line: &str, phrases: &[&str]) -> bool {
    let line = line.to_lowercase();
    phrases.iter().any(|phrase| line.contains(phrase))
}

/// What an event quotes of the agent or its tools.
pub fn text_of(event: &Event) -> String {
    event.kind.text().unwrap_or_default().into()
}

pub fn describe_call(started: &Event) -> String {
    started.kind.call_in_brief().map(|call| clip(&call, 200)).unwrap_or_default()
}

/// On one line, and short enough for a sentence.
pub fn excerpt(text: &str) -> String {
    clip(&text.split_whitespace().collect::<Vec<_>>().join(" "), 300)
}
