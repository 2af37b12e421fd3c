//! From a run's events to the likeliest cause of its trouble, and the remedy. Pure.
//!
//! Each rule looks for one cause, and the first that finds it stands. What pinfold saw comes before what an agent
//! said, and a cause comes before its symptoms: a run that loops on a blocked host is blamed on the block.

mod agent;
mod blocked;
mod case;
mod host;
mod landlock;
mod loopback;
mod provider;
mod seatbelt;

use self::case::{Case, RunFinding};
use crate::model::{Concern, Event, FaultClass, Run, Spend, State, Why};

const RULES: [fn(&Case) -> Option<RunFinding>; 23] = [
    host::never_started,
    host::waiting_approval,
    host::hard_limit,
    blocked::host,
    seatbelt::limit,
    provider::error,
    landlock::not_dumpable,
    landlock::known_gap,
    landlock::shared_tmp,
    blocked::path,
    host::missing_program,
    host::no_repository,
    host::mcp_server,
    agent::repetition,
    host::time_limit,
    agent::exit_after_result,
    blocked::certificate,
    loopback::refused_port,
    landlock::refused_call,
    agent::failed_calls,
    agent::no_result,
    agent::own_error,
    host::killed,
];

/// `events` are the run's notable ones, in order.
pub fn why(run: &Run, events: &[Event]) -> Why {
    let case = Case { run, events };
    let found = if run.state == State::Succeeded { None } else { RULES.iter().find_map(|rule| rule(&case)) };
    let RunFinding { class, mut summary, evidence, remedy, inferred } =
        found.unwrap_or_else(|| default_finding(&case));
    // These may be why the work is poor, whatever else is found.
    for concern in [Concern::Mcp, Concern::Certificate, Concern::Dumpable] {
        if let Some(failure) = case.warning(concern).map(case::text_of)
            && failure != summary
        {
            summary += &format!("; {failure}");
        }
    }
    if run.state == State::Running && run.limits.budget.is_set() {
        let who = if run.spent_before.is_some() { "its task" } else { "it" };
        summary +=
            &format!("; {who} has used {}", run.limits.budget.reached(run.spent(), 0.0).unwrap_or_default());
    } else if let (State::Running, Some(usage)) = (run.state, run.usage) {
        let cost = usage.cost_usd.map(|cost| format!(" and ${cost:.4}")).unwrap_or_default();
        summary += &format!("; it has used {} tokens{cost}", Spend::of(Some(usage)).tokens);
    }
    Why { class, summary, evidence, remedy, inferred, policy: blocked::policy(&case) }
}

fn default_finding(case: &Case) -> RunFinding {
    let run = case.run;
    let fine = |summary: String| RunFinding::new(FaultClass::None, summary);
    match (run.state, run.exit_code) {
        (State::Succeeded, _) => {
            let mut finding = fine("the run succeeded".into());
            blocked::add_to_success(case, &mut finding);
            if let Some(message) = &run.message {
                finding.summary += &format!("; {message}");
            }
            finding
        }
        (State::Queued, _) => fine(
            "the run waits for a free slot; `pinfold status` shows how many runs can be live at once".into(),
        ),
        (State::Running, _) => fine(match (case.open_call(), case.background_wait()) {
            (Some(call), _) => format!("the run is working, in the call {}", case::describe_call(call)),
            (None, Some(wait)) => case::text_of(wait),
            (None, None) => "the run is live, and nothing shows that it is in trouble".into(),
        }),
        (State::Stopped, _) => fine(run.message.clone().unwrap_or_default()).with_evidence(case.ended()),
        (_, code) => {
            let how = match (code, run.signal) {
                (Some(code), _) => format!("exited with {code}"),
                (None, Some(signal)) => format!("died of {signal}"),
                (None, None) => "ended".into(),
            };
            RunFinding::new(
                FaultClass::Unknown,
                format!("the run {how}, and nothing that pinfold saw explains it"),
            )
            .with_evidence(case.last_stderr().into_iter().chain(case.ended()))
            .with_remedy(format!("read the run's output with `pinfold logs {}`", run.id))
        }
    }
}
