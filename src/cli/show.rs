//! `pinfold show`.

use super::{
    CommandResult,
    print::{OutputFormat, table, words},
};
use crate::{
    client::Client,
    model::{Enforcement, Run, RunLimits, Size, Span},
};

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    run: String,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    args.format.report(&client.get(&args.run).await?, describe)?;
    Ok(0)
}

fn describe(run: &Run) -> Vec<String> {
    let time = |time| words::local(time, "%F %T %Z");
    let last_output = run
        .last_output_at
        .map(|at| format!("{}, the last {}", Size(run.output_bytes).rounded(), words::ago(at)));
    let resources = run.resources.map(|used| {
        format!(
            "{} of memory at its peak, {} of CPU time",
            Size(used.peak_memory_bytes).rounded(),
            words::millis(used.cpu_time_ms)
        )
    });
    let mut fields = vec![
        ("id", Some(run.id.to_string())),
        ("state", Some(words::state(run))),
        ("why", run.message.clone()),
        ("exit code", run.exit_code.map(|code| code.to_string())),
        ("signal", run.signal.map(|signal| signal.to_string())),
        ("task", run.task.as_ref().map(ToString::to_string)),
        ("agent", run.agent.clone()),
        ("adapter", run.adapter.clone()),
        ("model", run.model.clone()),
        ("title", run.title.clone()),
        ("prompt", run.prompt.clone()),
        ("result", run.result.clone()),
        ("session", run.session_id.clone()),
        ("resumed from", run.resumed_from.as_ref().map(ToString::to_string)),
        ("usage", run.usage.as_ref().map(words::usage)),
        ("budget", run.limits.budget.is_set().then(|| words::spending(run.limits.budget, run.spent()))),
        ("command", Some(words::command(run))),
        ("execs", (run.execs > 0).then(|| run.execs.to_string())),
        ("workspace", Some(format!("{} ({})", run.workspace().display(), run.mode))),
        ("cwd", (run.cwd != run.workspace()).then(|| run.cwd.display().to_string())),
        (
            "user",
            Some(if run.user == run.caller {
                run.user.clone()
            } else {
                format!("{}, for {}", run.user, run.caller)
            }),
        ),
        ("policies", words::list(run.policies.iter().map(|policy| &policy.name))),
        ("secrets", words::list(&run.secrets)),
        ("labels", words::list(run.labels.iter().map(|(name, value)| format!("{name}={value}")))),
        ("pid", run.pid.map(|pid| pid.to_string())),
        ("created", Some(time(run.created_at))),
        ("started", run.started_at.map(time)),
        ("ended", run.ended_at.map(time)),
        ("duration", run.duration_ms.map(words::millis)),
        ("output", last_output),
        ("files", run.checkpoints.and_then(|it| it.changes).as_ref().map(super::print::changes::summary)),
        ("used", resources),
        ("limits", limits(&run.limits)),
        ("sandbox", Some(run.sandbox.backend.clone())),
        ("enforced", words::list(&run.sandbox.enforced)),
        ("gaps", words::list(&run.sandbox.gaps)),
    ];
    if let Some(policy) = &run.policy {
        fields.extend([
            ("may write", words::list(&policy.files.write)),
            ("may not read", words::list(&policy.files.deny)),
            ("may reach", words::list(&policy.network.allow)),
        ]);
    }
    fields.push(("changed", words::list(&run.grants)));
    fields.extend(run.ports.iter().map(|port| ("published", Some(words::port(port)))));
    fields.extend(run.hosts.iter().map(|host| ("reached", Some(words::traffic(host)))));
    fields.extend(run.approvals.iter().map(|approval| ("asks", Some(approval.target.clone()))));
    fields.extend(run.denials.iter().map(|denial| ("blocked", Some(words::denial(denial)))));
    fields.extend(run.tampered.iter().map(|path| ("tampered", Some(path.clone()))));
    fields.extend(run.held.iter().map(|path| ("held", Some(path.clone()))));
    table::fields(fields)
}

fn limits(limits: &RunLimits) -> Option<String> {
    let span =
        |name, millis: Option<u64>| millis.and_then(Span::from_millis).map(|span| format!("{name} {span}"));
    let size = |name, bytes: Option<u64>| bytes.map(|bytes| format!("{name} {}", Size(bytes)));
    let by = match limits.enforced_by {
        Some(Enforcement::Cgroup) => " (by cgroup)",
        Some(Enforcement::Keeper) => " (by the keeper)",
        None => "",
    };
    let each = [
        span("quiet", limits.quiet_timeout_ms),
        span("busy", limits.busy_timeout_ms),
        span("wall", limits.timeout_ms),
        size("output", limits.output_bytes),
        size("memory", limits.memory_bytes).map(|limit| limit + by),
        limits.processes.map(|count| format!("processes {count}{by}")),
        limits.cpu.map(|count| format!("cpu {count}")),
    ];
    words::list(each.into_iter().flatten())
}
