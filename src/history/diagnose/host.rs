//! Causes in the host and the run's limits.

use std::time::Duration;

use super::case::{Case, RunFinding, describe_call, text_of};
use crate::model::{
    Concern, Event, EventKind, FaultClass, ProcessState, Reason, Signal, Size, Span, State, Stream, clip,
    shell_words,
};

/// How long after a call has started its process the CLI may tell of it.
const REPORTING_DELAY: Duration = Duration::from_millis(500);

/// pinfold's own sentences give the cause, a semicolon, and the remedy.
fn from_message(case: &Case, otherwise: &str) -> RunFinding {
    let message = case.run.message.as_deref().unwrap_or_default();
    let (summary, remedy) =
        message.split_once("; ").or(message.split_once(". ")).unwrap_or((message, otherwise));
    RunFinding::environment(summary).with_evidence(case.ended()).with_remedy(remedy)
}

pub fn never_started(case: &Case) -> Option<RunFinding> {
    let otherwise = "`pinfold policy show` with the same flags shows what the run would get, and `pinfold doctor` checks the host";
    if case.run.reason == Some(Reason::SpawnError) { Some(from_message(case, otherwise)) } else { None }
}

pub fn hard_limit(case: &Case) -> Option<RunFinding> {
    let limits = &case.run.limits;
    let raise = |key: &str, now: Option<u64>, value: fn(u64) -> String| {
        format!(
            "raise the limit in a policy, for example with limits.{key} = {}",
            value(now.unwrap_or(1).saturating_mul(2))
        )
    };
    let size = |bytes| format!("\"{}\"", Size(bytes));
    let remedy = match case.run.reason? {
        Reason::MemoryLimit | Reason::ProcessLimit
            if case.run.message.as_ref().is_some_and(|message| message.starts_with("cannot measure")) =>
        {
            return Some(from_message(case, "run it again"));
        }
        Reason::MemoryLimit => raise("memory", limits.memory_bytes, size),
        Reason::OutputLimit => raise("output", limits.output_bytes, size),
        Reason::ProcessLimit => {
            raise("processes", limits.processes.map(u64::from), |count| count.to_string())
        }
        Reason::KeeperLost => {
            let remedy = "look in the kernel's log for what killed the keeper, and start the run again; the workspace is kept";
            return Some(from_message(case, remedy));
        }
        Reason::Budget => match case.run.message.as_deref().unwrap_or_default() {
            message if message.contains("daily budget") => {
                "wait until midnight in UTC, or have daily_tokens or daily_cost raised in config.toml".into()
            }
            message if message.contains(" has used ") => {
                "go on with a higher --max-tokens or --max-cost, and for an agent with --resume or a follow-up".into()
            }
            _ => {
                return Some(from_message(case, "let the agent do without that, or run it without a budget"));
            }
        },
        Reason::HostRestart => "run it again; the workspace is kept".into(),
        Reason::DiskFull | Reason::SandboxBreach => return Some(from_message(case, "run it again")),
        _ => return None,
    };
    Some(from_message(case, "").with_remedy(remedy))
}

pub fn missing_program(case: &Case) -> Option<RunFinding> {
    let of_calls = case.failed_calls().into_iter().map(|event| (text_of(event), event));
    let of_command = case.stderr().filter(|_| case.run.state.is_final() && case.run.exit_code == Some(127));
    let (program, event) =
        of_calls.chain(of_command).find_map(|(text, event)| Some((missing_in(&text)?, event)))?;
    let remedy = format!(
        "install {program}, or put its directory on the run's PATH; if the program is outside the sandbox, grant its directory with --read"
    );
    let summary = format!("the program {program} was not found in the sandbox");
    Some(RunFinding::environment(summary).with_evidence([event]).with_remedy(remedy).inferred())
}

/// As dash, bash, zsh and env say it.
fn missing_in(text: &str) -> Option<String> {
    let in_line = |line: &str| {
        let line = line.trim_end();
        let before = [": command not found", ": not found"].iter().find_map(|end| line.strip_suffix(end));
        let by_env = line.strip_suffix(": No such file or directory").filter(|line| line.contains("env: "));
        let name = before
            .or(by_env)
            .or(line.contains("command not found: ").then_some(line))?
            .rsplit(": ")
            .next()?;
        Some(clip(name.trim_matches(['\'', '‘', '’']), 100))
            .filter(|name| !name.is_empty() && !name.contains(' '))
    };
    text.lines().rev().find_map(in_line)
}

/// A run sees nothing above its workspace, so neither does git.
pub fn no_repository(case: &Case) -> Option<RunFinding> {
    let of_calls = case.failed_calls().into_iter().map(|event| (text_of(event), event));
    let of_command = case.stderr().filter(|_| case.run.exit_code == Some(128));
    let (_, event) =
        of_calls.chain(of_command).find(|(text, _)| text.contains("not a git repository (or any"))?;
    let remedy = "if the workspace is inside a repository, run from its top directory, or name the top directory with --workspace";
    let finding = RunFinding::environment("git found no repository in the workspace");
    Some(finding.with_evidence([event]).with_remedy(remedy).inferred())
}

/// A server that did not start explains the calls that then failed for want of its tools.
pub fn mcp_server(case: &Case) -> Option<RunFinding> {
    let warning = case.warning(Concern::Mcp)?;
    let misses_tool = |call: &&Event| {
        let output = text_of(call).to_lowercase();
        ["mcp", "no such tool", "unknown tool", "unavailable tool", "unsupported call"]
            .iter()
            .any(|sign| output.contains(sign))
    };
    let call = case.failed_calls().into_iter().find(misses_tool)?;
    let remedy = "check the server's command or URL; a local server needs --read for its files, and a remote server needs --allow-host";
    Some(
        RunFinding::environment(text_of(warning))
            .with_evidence([warning, call])
            .with_remedy(remedy)
            .inferred(),
    )
}

pub fn waiting_approval(case: &Case) -> Option<RunFinding> {
    let run = case.run;
    let first = run.approvals.first().filter(|_| run.state == State::Running)?;
    let asked = case.last(|kind| matches!(kind, EventKind::Approval(approval) if approval.id == first.id));
    let mut summary = format!("the run waits for approval of {}", first.target);
    if run.approvals.len() > 1 {
        summary += &format!(", and of {} more", run.approvals.len() - 1);
    }
    let remedy = "answer with `pinfold approve`, or under Approvals in the console";
    Some(RunFinding::environment(summary).with_evidence(asked).with_remedy(remedy))
}

pub fn time_limit(case: &Case) -> Option<RunFinding> {
    let run = case.run;
    let warning = case.warning(Concern::Quiet);
    let is_still_quiet = |warning: &&Event| case.events.last().is_some_and(|last| last.seq == warning.seq);
    if run.state == State::Running
        && let Some(warning) = warning.filter(is_still_quiet)
    {
        let remedy = format!(
            "if the run is only slow, `pinfold extend {} --quiet-timeout DUR` gives it more time",
            run.id
        );
        return Some(
            RunFinding::environment(text_of(warning))
                .with_evidence([warning].into_iter().chain(case.open_call()))
                .with_remedy(remedy),
        );
    }
    let (key, flag, now) = match run.reason? {
        Reason::WallTimeout => ("wall", "--timeout", run.limits.timeout_ms),
        Reason::QuietTimeout if run.message.as_ref().is_some_and(|it| it.contains("busy limit")) => {
            ("busy", "", run.limits.busy_timeout_ms)
        }
        Reason::QuietTimeout => ("quiet", "--quiet-timeout", run.limits.quiet_timeout_ms),
        _ => return None,
    };
    let snapshot = case.last(|kind| matches!(kind, EventKind::Snapshot { .. }));
    let ended = case.ended();
    // A CLI closes its calls and stops its tasks as it is ended.
    let case = &snapshot.map_or(*case, |snapshot| case.before(snapshot));
    let stuck = snapshot.and_then(|snapshot| stuck_process(case, snapshot));
    let background = case.background_wait().filter(|_| case.open_call().is_none());
    let mut summary = from_message(case, "").summary;
    if let Some(call) = case.open_call() {
        summary += &format!("; it was in the call {}", describe_call(call));
    }
    if let Some(process) = stuck {
        summary += &format!("; {}", describe(process));
    }
    let waits_for_model = is_structured(case)
        && run.reason == Some(Reason::QuietTimeout)
        && case.open_call().or(background).is_none()
        && stuck.is_none();
    if let Some(warning) = background {
        summary += &format!("; {}", text_of(warning));
    } else if waits_for_model {
        summary += &format!("; no tool call was open, so {} was probably waiting for its model", case.name());
    }
    let longer = Span::from_millis(now.unwrap_or(0).saturating_mul(2)).unwrap_or(Span::MAX);
    let flag = if flag.is_empty() { String::new() } else { format!("{flag} '{longer}', or ") };
    let waits_for_input = stuck.is_some_and(reads_stdin);
    let first = if background.is_some() {
        "tell the agent to stop its servers and other background work before it finishes. "
    } else if waits_for_model {
        "check the provider's status and the base URL. "
    } else if waits_for_input {
        "give the process its input, or close its stdin. "
    } else {
        ""
    };
    let remedy =
        format!("{first}If the run only needs more time: {flag}in a policy: limits.{key} = \"{longer}\"");
    let evidence = case.open_call().into_iter().chain(background).chain(warning).chain(snapshot).chain(ended);
    Some(RunFinding::environment(summary).with_evidence(evidence).with_remedy(remedy))
}

fn is_structured(case: &Case) -> bool {
    case.run.stream.is_some_and(|stream| stream != Stream::Text)
}

fn reads_stdin(process: &ProcessState) -> bool {
    process.blocked_on.as_ref().is_some_and(|on| on.starts_with("reading stdin"))
}

/// The youngest process that waits for no child: the rest wait for it. An agent also keeps idle helpers, such as MCP
/// servers, so only what its current call has started is suspected.
fn stuck_process<'a>(case: &Case, snapshot: &'a Event) -> Option<&'a ProcessState> {
    let EventKind::Snapshot { processes } = &snapshot.kind else { return None };
    let began_since = |event: &Event, process: &ProcessState| {
        Duration::from_millis(process.age_ms) <= snapshot.time.since(event.time) + REPORTING_DELAY
    };
    let is_suspect = |process: &&ProcessState| match case.open_call() {
        _ if !is_structured(case) => true,
        Some(call) => began_since(call, process),
        // It tells of a call only afterwards.
        None if case.run.stream == Some(Stream::Opencode) => {
            let said = case.last(|kind| matches!(kind, EventKind::Stdout(_)));
            let is_cli = !processes.iter().any(|other| other.pid == process.parent);
            said.is_some_and(|said| began_since(said, process)) && !reads_stdin(process) && !is_cli
        }
        None => false,
    };
    let is_leaf = |process: &&ProcessState| {
        !processes.iter().any(|other| other.parent == process.pid && other.state != "zombie")
    };
    processes
        .iter()
        .filter(|process| process.state != "zombie")
        .filter(is_leaf)
        .filter(is_suspect)
        .min_by_key(|process| process.age_ms)
}

fn describe(process: &ProcessState) -> String {
    let doing = process.blocked_on.as_ref().map_or(process.state.clone(), |on| format!("blocked on {on}"));
    format!("`{}` was {doing}", clip(&shell_words(&process.command), 200))
}

/// pinfold names its own kills, so this one was the kernel's or someone else's.
pub fn killed(case: &Case) -> Option<RunFinding> {
    if case.run.reason != Some(Reason::Signaled) || case.run.signal != Some(Signal::KILL) {
        return None;
    }
    let finding =
        RunFinding::new(FaultClass::Unknown, "something other than pinfold killed the run with SIGKILL");
    Some(
        finding
            .with_evidence(case.ended())
            .with_remedy("look in the kernel's log for the out-of-memory killer"),
    )
}
