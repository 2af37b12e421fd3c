//! Causes in what the agent itself did.

use super::case::{Case, Finding, describe_call, excerpt, text_of};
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

pub fn repetition(case: &Case) -> Option<Finding> {
    let (warning, call) =
        (case.warning(Concern::Loop), case.last(|kind| matches!(kind, EventKind::ToolStarted { .. })));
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
    let remedy = "resume it with a prompt that says what to try instead; if it was meant to poll, raise limits.loop in a policy";
    Some(
        Finding::new(FaultClass::Reasoning, summary)
            .shown_by([warning, call, answer, case.ended()].into_iter().flatten())
            .mended_by(remedy),
    )
}

pub fn failed_calls(case: &Case) -> Option<Finding> {
    let failed = case.failed_calls();
    let last = failed.first().filter(|_| case.run.state == State::Failed || failed.len() >= LIVE_FAILURES)?;
    let EventKind::ToolFinished { tool_id, output, .. } = &last.kind else { return None };
    let (call, lower) = (case.start_of(tool_id), output.to_lowercase());
    let (fault, remedy) = match MALFORMED.iter().any(|sign| lower.contains(sign)) {
        true => ("did not fit the tool", "try a more capable --model, or describe the tool better"),
        false => ("failed", "resume it with a prompt that names the right command or arguments"),
    };
    let count =
        if failed.len() > 1 { format!(", as did the {} before it", failed.len() - 1) } else { String::new() };
    let summary = format!(
        "{}'s last call {fault}{count}: {} gave {:?}",
        case.name(),
        call.map(describe_call).unwrap_or_default(),
        excerpt(output)
    );
    Some(
        Finding::new(FaultClass::ToolMisuse, summary)
            .shown_by(call.into_iter().chain(failed.clone()))
            .mended_by(remedy),
    )
}

pub fn no_result(case: &Case) -> Option<Finding> {
    (case.run.reason? == Reason::NoResult).then(|| {
        let last_words = case.last(|kind| matches!(kind, EventKind::Message { .. }));
        Finding::new(FaultClass::Reasoning, format!("{} exited without giving a result", case.name()))
            .shown_by(last_words.into_iter().chain(case.ended()))
            .mended_by(match case.run.session_id {
                Some(_) => format!("{}, and ask it to finish", case.way_on()),
                None => format!(
                    "it named no session either; check its arguments, and `pinfold logs {}`",
                    case.run.id
                ),
            })
    })
}

/// opencode exits with 1 after any error, even one that it got over.
pub fn exit_after_result(case: &Case) -> Option<Finding> {
    let code = case.run.exit_code.filter(|_| case.run.reason == Some(Reason::Exited))?;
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
    let remedy = format!("its work may be complete; read the result with `pinfold show {}`", case.run.id);
    Some(Finding::environment(summary).shown_by([trouble, result]).mended_by(remedy).inferred())
}

/// An error that no other rule knows.
pub fn own_error(case: &Case) -> Option<Finding> {
    let result = case.last(|kind| matches!(kind, EventKind::Result { ok: false, .. }));
    let result = result.filter(|_| case.run.reason == Some(Reason::AgentError))?;
    let summary = format!(
        "{} reported an error that pinfold does not know: {}",
        case.name(),
        excerpt(&text_of(result))
    );
    let remedy = format!("read its output with `pinfold logs {}`", case.run.id);
    Some(Finding::new(FaultClass::Unknown, summary).shown_by([result]).mended_by(remedy))
}
