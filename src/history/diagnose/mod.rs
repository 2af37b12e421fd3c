//! From a run's events to the likeliest cause of its trouble, and the remedy. Pure.
//!
//! Each rule looks for one cause, and the first that finds it stands. What pinfold saw comes before what an agent
//! said, and a cause comes before its symptoms: a run that loops on a blocked host is blamed on the block.

mod agent;
mod blocked;
mod case;
mod host;
mod provider;

use self::case::{Case, Finding};
use crate::model::{Concern, Event, FaultClass, Run, State, Why};

const RULES: [fn(&Case) -> Option<Finding>; 15] = [
    host::never_started,
    host::hard_limit,
    blocked::host,
    provider::error,
    blocked::path,
    host::missing_program,
    host::no_repository,
    host::mcp_server,
    agent::repetition,
    host::time_limit,
    agent::exit_after_result,
    agent::failed_calls,
    agent::no_result,
    agent::own_error,
    host::killed,
];

/// `events` are the run's notable ones, in order.
pub fn why(run: &Run, events: &[Event]) -> Why {
    let case = Case { run, events };
    let found = RULES.iter().filter(|_| run.state != State::Succeeded).find_map(|rule| rule(&case));
    let Finding { class, mut summary, evidence, remedy, inferred } =
        found.unwrap_or_else(|| no_finding(&case));
    // It may be why the work is poor, whatever else is found.
    if let Some(failure) = case.warning(Concern::Mcp).map(case::text_of)
        && failure != summary
    {
        summary += &format!("; {failure}");
    }
    Why { class, summary, evidence, remedy, inferred, policy: blocked::policy(&case) }
}

fn no_finding(case: &Case) -> Finding {
    let run = case.run;
    let fine = |summary: String| Finding::new(FaultClass::None, summary);
    match (run.state, run.exit_code) {
        (State::Succeeded, _) => fine(match &run.message {
            Some(message) => format!("the run succeeded; {message}"),
            None => "the run succeeded".into(),
        }),
        (State::Queued, _) => {
            fine("the run waits for a free slot; `pinfold status` shows how many there are".into())
        }
        (State::Running, _) => fine(match (case.open_call(), case.background_wait()) {
            (Some(call), _) => format!("the run is at work, in the call {}", case::describe_call(call)),
            (None, Some(wait)) => case::text_of(wait),
            (None, None) => "the run is live, and nothing shows that it is in trouble".into(),
        }),
        (State::Stopped, _) => fine(run.message.clone().unwrap_or_default()).shown_by(case.ended()),
        (_, code) => {
            let how = code.map(|code| format!("exited with {code}"));
            let how = how.or(run.signal.map(|signal| format!("died of {signal}"))).unwrap_or("ended".into());
            Finding::new(
                FaultClass::Unknown,
                format!("the run {how}, and nothing that pinfold saw explains it"),
            )
            .shown_by(case.last_stderr().into_iter().chain(case.ended()))
            .mended_by(format!("read its output with `pinfold logs {}`", run.id))
        }
    }
}
