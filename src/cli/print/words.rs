//! Times, states and lists, in the few words that a table has room for.

use std::{fmt::Display, path::Path, time::Duration};

use jiff::tz::TimeZone;

use crate::model::{
    Approval, Budget, DenialCount, HostTraffic, Limit, Outcome, PublishedPort, Reason, Run, Size, Span,
    Spend, Timestamp, Usage, shell_words,
};

/// The two largest units.
pub fn duration(duration: Duration) -> String {
    match duration.as_secs() {
        0 => format!("{}ms", duration.as_millis()),
        1..10 => format!("{:.1}s", duration.as_secs_f64()),
        seconds @ 10..60 => format!("{seconds}s"),
        seconds @ 60..3600 => format!("{}m{:02}s", seconds / 60, seconds % 60),
        seconds @ 3600..86400 => format!("{}h{:02}m", seconds / 3600, seconds / 60 % 60),
        seconds => format!("{}d{:02}h", seconds / 86400, seconds / 3600 % 24),
    }
}

pub fn millis(millis: u64) -> String {
    duration(Duration::from_millis(millis))
}

pub fn ago(time: Timestamp) -> String {
    format!("{} ago", duration(Timestamp::now().since(time)))
}

/// In the local time zone, by a `strftime` format.
pub fn local(time: Timestamp, format: &str) -> String {
    time.to_jiff().to_zoned_datetime(TimeZone::system()).strftime(format).to_string()
}

/// The time of day for today, and the date with it for any other.
pub fn moment(time: Timestamp) -> String {
    local(time, if local(time, "%F") == local(Timestamp::now(), "%F") { "%T" } else { "%b %d %H:%M" })
}

/// Such as `failed (exit 3)` or `timed_out (quiet_timeout)`.
pub fn outcome(outcome: &Outcome) -> String {
    match (outcome.reason, outcome.exit_code, outcome.signal) {
        (Reason::Exited, Some(0), _) | (Reason::StoppedByUser, ..) => outcome.state().to_string(),
        _ if outcome.lingered => outcome.state().to_string(),
        (Reason::Exited, Some(code), _) => format!("{} (exit {code})", outcome.state()),
        (Reason::Signaled, _, Some(signal)) => format!("{} ({signal})", outcome.state()),
        (reason, ..) => format!("{} ({reason})", outcome.state()),
    }
}

pub fn state(run: &Run) -> String {
    run.outcome().map_or(run.state.to_string(), |ended| outcome(&ended))
}

pub fn deadlines(wall_ms: Option<u64>, quiet_ms: Option<u64>) -> String {
    let [wall, quiet] = [wall_ms, quiet_ms].map(|millis| Limit(millis.and_then(Span::from_millis)));
    format!("wall limit {wall}, quiet limit {quiet}")
}

/// One blocked target, who asked for it, and what would allow it.
pub fn denial(DenialCount { denial, count }: &DenialCount) -> String {
    let times = if *count > 1 { format!(" {count} times") } else { String::new() };
    let command = super::table::cut(&shell_words(&denial.command), 60);
    let command = if command.is_empty() { command } else { format!(" ({command})") };
    let inferred = if denial.inferred { " (inferred)" } else { "" };
    let now = denial
        .live_remedy
        .as_ref()
        .map(|command| format!(", or while the run is live: {command}"))
        .unwrap_or_default();
    format!("{}{times}{command}{inferred}; to allow it: {}{now}", denial.target, denial.remedy)
}

pub fn port(PublishedPort { port, host_port }: &PublishedPort) -> String {
    format!("the run's port {port} is at 127.0.0.1:{host_port}")
}

/// A path in the run's workspace without the workspace, and any other path whole.
pub fn in_workspace(path: &str, run: &Run) -> String {
    Path::new(path).strip_prefix(run.workspace()).map_or(path.into(), |inside| inside.display().to_string())
}

pub fn approval(approval: &Approval) -> String {
    let mut by = approval.decided_by.as_ref().map(|by| format!(" by {by}")).unwrap_or_default();
    by.extend(approval.on_behalf_of.as_ref().map(|person| format!(" for {person}")));
    format!("{}: {}{by}", approval.target, approval.state.to_string().replace('_', " "))
}

pub fn traffic(host: &HostTraffic) -> String {
    format!(
        "{} ({} sent, {} received)",
        host.target,
        Size(host.bytes_sent).rounded(),
        Size(host.bytes_received).rounded()
    )
}

pub fn usage(usage: &Usage) -> String {
    let cost = usage.cost_usd.map(|cost| format!(", ${cost:.4}")).unwrap_or_default();
    let caveats = list(caveats(usage)).map(|caveats| format!(" ({caveats})")).unwrap_or_default();
    format!("{} tokens in, {} out{cost}{caveats}", usage.input_tokens, usage.output_tokens)
}

/// The ways in which a total is not exact.
pub fn caveats(usage: &Usage) -> impl Iterator<Item = &'static str> {
    let all = [
        (usage.estimated, "estimated"),
        (usage.partial, "partial"),
        (usage.unpriced, "a model has no price"),
    ];
    all.into_iter().filter(|(holds, _)| *holds).map(|(_, word)| word)
}

/// Such as "300 of 500 tokens".
pub fn spending(budget: Budget, spent: Spend) -> String {
    let tokens = budget.max_tokens.map(|most| format!("{} of {most} tokens", spent.tokens));
    let cost = budget.max_cost_usd.map(|most| format!("${:.4} of ${most}", spent.cost_usd));
    list(tokens.into_iter().chain(cost)).unwrap_or_default()
}

/// What a run was asked to do: its agent and prompt, or else its command.
pub fn job(run: &Run) -> String {
    let about = run.prompt.as_ref().or(run.title.as_ref());
    asked(run.agent.as_ref(), run.adapter.as_ref(), about).unwrap_or_else(|| command(run))
}

pub fn command(run: &Run) -> String {
    if run.command.is_empty() { "(idle)".into() } else { shell_words(&run.command) }
}

pub fn asked(agent: Option<&String>, adapter: Option<&String>, prompt: Option<&String>) -> Option<String> {
    let who = agent.map(|agent| format!("@{agent}")).or(adapter.cloned())?;
    Some(format!("{who}: {}", prompt?.split_whitespace().collect::<Vec<_>>().join(" ")))
}

/// `None` for an empty list.
pub fn list(items: impl IntoIterator<Item: Display>) -> Option<String> {
    let text = items.into_iter().map(|item| item.to_string()).collect::<Vec<_>>().join(", ");
    if text.is_empty() { None } else { Some(text) }
}

pub fn runs(count: usize) -> String {
    format!("{count} run{}", if count == 1 { "" } else { "s" })
}

#[cfg(test)]
mod tests {
    #[test]
    fn a_duration_has_at_most_two_units() {
        let spelled = [12, 1500, 59_000, 61_000, 3_720_000, 90_000_000].map(super::millis);
        assert_eq!(spelled, ["12ms", "1.5s", "59s", "1m01s", "1h02m", "1d01h"]);
    }
}
