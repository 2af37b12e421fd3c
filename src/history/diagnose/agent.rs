//! Causes in what the agent itself did.

use super::case::{Case, RunFinding, describe_call, excerpt, text_of};
use crate::model::{Concern, EventKind, FaultClass, Reason, State};

/// How CLIs answer a call that does not fit the tool.
const MALFORMED: [&str; 7] = [
    "inputvalidationerror",
    "no such tool",
    "invalid arguments",
    "invalid tool",
    "unknown tool",
    "failed to parse",
    "params must",
];
/// One failed call is ordinary work, so a run that has not failed needs this many in a row.
const LIVE_FAILURES: usize = 3;

pub fn repetition(case: &Case) -> Option<RunFinding> {
    let warning = case.warning(Concern::Loop);
    let call = case.last(|kind| matches!(kind, EventKind::ToolStarted { .. }));
    // The warning follows the call that it is about, which must still be the one that the agent makes.
    let warned_of = warning.and_then(|warning| {
        case.events
            .iter()
            .rfind(|event| event.seq < warning.seq && matches!(event.kind, EventKind::ToolStarted { .. }))
    });
    let goes_on = warned_of.zip(call).is_some_and(|(then, now)| describe_call(then) == describe_call(now));
    if case.run.reason != Some(Reason::Loop) && !goes_on {
        return None;
    }
    let summary = format!(
        "{} made the same call again and again, and got nowhere: {}",
        case.name(),
        call.map(describe_call).unwrap_or_default()
    );
    let answer = case.last(|kind| matches!(kind, EventKind::ToolFinished { .. }));
    let remedy = "resume the run with a prompt that says what to try instead; if the agent was meant to poll, raise limits.loop in a policy";
    Some(
        RunFinding::new(FaultClass::Reasoning, summary)
            .with_evidence([warning, call, answer, case.ended()].into_iter().flatten())
            .with_remedy(remedy),
    )
}

pub fn failed_calls(case: &Case) -> Option<RunFinding> {
    let failed = case.failed_calls();
    if case.run.state != State::Failed && failed.len() < LIVE_FAILURES {
        return None;
    }
    let last = failed.first()?;
    let EventKind::ToolFinished { tool_id, output, .. } = &last.kind else { return None };
    let call = case.call_start(tool_id);
    let lower = output.to_lowercase();
    let (fault, remedy) = if MALFORMED.iter().any(|sign| lower.contains(sign)) {
        ("did not fit the tool", "try a more capable --model, or describe the tool better")
    } else {
        ("failed", "resume the run with a prompt that names the right command or arguments")
    };
    let count = if failed.len() > 1 {
        format!(", as did the {} before that call", failed.len() - 1)
    } else {
        String::new()
    };
    let summary = format!(
        "{}'s last call {fault}{count}: {} gave {:?}",
        case.name(),
        call.map(describe_call).unwrap_or_default(),
        excerpt(output)
    );
    Some(
        RunFinding::new(FaultClass::ToolMisuse, summary)
            .with_evidence(call.into_iter().chain(failed.clone()))
            .with_remedy(remedy),
    )
}

pub fn no_result(case: &Case) -> Option<RunFinding> {
    if case.run.reason != Some(Reason::NoResult) {
        return None;
    }
    let last_message = case.last(|kind| matches!(kind, EventKind::Message { .. }));
    let remedy = match case.run.session_id {
        Some(_) => format!("{}, and ask the agent to finish", case.how_to_continue()),
        None => format!(
            "the CLI reported no session to resume; check the CLI's arguments, and read `pinfold logs {}`",
            case.run.id
        ),
    };
    let finding =
        RunFinding::new(FaultClass::Reasoning, format!("{} exited without giving a result", case.name()));
    Some(finding.with_evidence(last_message.into_iter().chain(case.ended())).with_remedy(remedy))
}

/// opencode exits with 1 after any error, even one that it got over.
pub fn exit_after_result(case: &Case) -> Option<RunFinding> {
    if case.run.reason != Some(Reason::Exited) {
        return None;
    }
    let code = case.run.exit_code?;
    let result = case.last_result().filter(|result| result.seq > case.last_work())?;
    if !matches!(result.kind, EventKind::Result { ok: true, .. }) {
        return None;
    }
    let trouble = case.warning(Concern::Retry)?;
    let summary = format!(
        "{} gave its result, and then exited with {code}, probably for an error that it had got over: {}",
        case.name(),
        excerpt(&text_of(trouble))
    );
    let remedy =
        format!("the agent's work may be complete; read the result with `pinfold show {}`", case.run.id);
    Some(RunFinding::environment(summary).with_evidence([trouble, result]).with_remedy(remedy).inferred())
}

/// An error that no other rule knows.
pub fn own_error(case: &Case) -> Option<RunFinding> {
    if case.run.reason != Some(Reason::AgentError) {
        return None;
    }
    let result = case.last(|kind| matches!(kind, EventKind::Result { ok: false, .. }))?;
    let summary = format!(
        "{} reported an error that pinfold does not recognise: {}",
        case.name(),
        excerpt(&text_of(result))
    );
    let remedy = format!("read the run's output with `pinfold logs {}`", case.run.id);
    Some(RunFinding::new(FaultClass::Unknown, summary).with_evidence([result]).with_remedy(remedy))
}
