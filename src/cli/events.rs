//! `pinfold events`.

use std::io;

use super::{
    CommandResult, Failure,
    print::{OutputFormat, table, words},
};
use crate::{
    client::Client,
    model::{
        Concern, DenialCount, Event, EventKind, Limit, ProcessState, RunFilter, Timestamp, printable,
        shell_words,
    },
};

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing until the run ends
    #[arg(short, long)]
    pub follow: bool,
    #[command(flatten)]
    pub format: OutputFormat,
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    pub run: String,
}

#[derive(clap::Args)]
pub struct EventsArgs {
    /// Keep printing until the run ends
    #[arg(short, long, conflicts_with = "label")]
    follow: bool,
    /// In place of one run's events, print when each run with this label was queued, started and ended
    #[arg(long, value_name = "NAME[=VALUE]", conflicts_with = "run")]
    label: Vec<String>,
    #[command(flatten)]
    format: OutputFormat,
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    #[arg(required_unless_present = "label")]
    run: Option<String>,
}

async fn print_stages(client: &Client, filter: RunFilter, format: OutputFormat) -> CommandResult {
    let mut after = None;
    loop {
        let page = client.lifecycle_matching(&filter, after).await?;
        for it in &page.events {
            format.report(it, |it| {
                vec![format!("{}  {}  {}", words::local(it.time, "%F %T"), it.run_id, it.state)]
            })?;
        }
        if page.events.is_empty() {
            return Ok(0);
        }
        after = Some(page.next);
    }
}

pub async fn main(client: &Client, EventsArgs { follow, label, format, run }: EventsArgs) -> CommandResult {
    let Some(run) = run else { return print_stages(client, RunFilter::labelled(&label), format).await };
    let args = Args { follow, format, run };
    each_batch(client, &args, |events| {
        for event in events {
            args.format.report(event, describe)?;
        }
        Ok(())
    })
    .await
}

/// Passes on a run's events so far, or with `--follow` all of them. It then fails if the log has lost any.
pub async fn each_batch(
    client: &Client,
    args: &Args,
    mut take: impl FnMut(&[Event]) -> io::Result<()>,
) -> CommandResult {
    let mut is_damaged = false;
    let noting = |events: &[Event]| {
        is_damaged |= events.iter().any(is_damage_warning);
        take(events)
    };
    let code = read(client, args, noting).await?;
    if is_damaged {
        return Err(Failure::Usage(INCOMPLETE.into()));
    }
    Ok(code)
}

pub const INCOMPLETE: &str = "the run's log is damaged, so this is not all that the run wrote";

pub fn is_damage_warning(event: &Event) -> bool {
    matches!(event.kind, EventKind::Warning { about: Some(Concern::Damaged), .. })
}

async fn read(
    client: &Client,
    args: &Args,
    mut take: impl FnMut(&[Event]) -> io::Result<()>,
) -> CommandResult {
    let run =
        if args.follow { client.get_patiently(&args.run).await? } else { client.get(&args.run).await? };
    if args.follow || run.state.is_final() {
        let mut follower = client.follow(&run, 0);
        while let Some(events) = follower.next().await? {
            take(&events)?;
        }
        return Ok(0);
    }
    // Only up to about now: a run that writes faster than this prints would otherwise never let it finish.
    let now = Timestamp::now();
    let mut after = 0;
    loop {
        let page = client.events(&run.id, after).await?;
        take(&page.events)?;
        if page.events.last().is_none_or(|last| last.time > now) {
            return Ok(0);
        }
        after = page.next;
    }
}

pub fn describe(event: &Event) -> Vec<String> {
    let excerpt =
        |bytes: &[u8]| table::cut(&printable(&String::from_utf8_lossy(&bytes[..bytes.len().min(400)])), 100);
    let (kind, detail) = match &event.kind {
        EventKind::Started { pid, sandbox, .. } => {
            ("started", format!("pid {pid}, sandbox {}", sandbox.backend))
        }
        EventKind::Stdout(chunk) => ("stdout", excerpt(&chunk.0)),
        EventKind::Stderr(chunk) => ("stderr", excerpt(&chunk.0)),
        EventKind::Warning { message, .. } => ("warning", message.clone()),
        EventKind::Denied(denial) => {
            ("denied", words::denial(&DenialCount { denial: denial.clone(), count: 1 }))
        }
        EventKind::Extended { timeout_ms, quiet_timeout_ms, .. } => {
            ("extended", words::deadlines(*timeout_ms, *quiet_timeout_ms))
        }
        EventKind::Ended { outcome, .. } => match &outcome.message {
            Some(message) => ("ended", format!("{}: {message}", words::outcome(outcome))),
            None => ("ended", words::outcome(outcome)),
        },
        EventKind::Tampered { path } => ("tampered", path.clone()),
        EventKind::Held { path, kind } => ("held", format!("{path} ({kind})")),
        EventKind::Checkpoint(checkpoint) => {
            let turn = checkpoint.turn.map(|turn| format!(" {turn}")).unwrap_or_default();
            let size = crate::model::Size(checkpoint.bytes).rounded();
            ("checkpoint", format!("{}{turn}: {} files, {size}", checkpoint.stage, checkpoint.files))
        }
        EventKind::Request(it) => {
            let status = it.status.map_or("no answer".into(), |status| status.to_string());
            let with = it.credential.as_ref().map(|name| format!(", with {name}")).unwrap_or_default();
            ("request", format!("{} {}:{}{}: {status}{with}", it.method, it.host, it.port, it.path))
        }
        EventKind::Prompt { text } => ("prompt", excerpt(text.as_bytes())),
        EventKind::Budget(budget) => {
            ("budget", format!("{} tokens, cost {}", Limit(budget.max_tokens), Limit(budget.max_cost_usd)))
        }
        EventKind::Signed { object, target, format } => {
            ("signed", format!("a {object} of {target}, with {format}"))
        }
        EventKind::Snapshot { processes } => ("snapshot", format!("{} processes", processes.len())),
        EventKind::Session { session_id } => ("session", session_id.clone()),
        EventKind::Title { title } => ("title", title.clone()),
        EventKind::Message { text } => ("message", excerpt(text.as_bytes())),
        call @ EventKind::ToolStarted { .. } => {
            ("tool", excerpt(call.call_in_brief().unwrap_or_default().as_bytes()))
        }
        EventKind::ToolFinished { name, ok, output, .. } => {
            (if *ok { "done" } else { "failed" }, excerpt(format!("{name}: {output}").as_bytes()))
        }
        EventKind::Usage(usage) => ("usage", words::usage(usage)),
        EventKind::Result { ok, text } => (if *ok { "result" } else { "error" }, excerpt(text.as_bytes())),
        EventKind::Approval(approval) => ("approval", words::approval(approval)),
        EventKind::Traffic { hosts } => {
            ("traffic", words::list(hosts.iter().map(words::traffic)).unwrap_or_default())
        }
        EventKind::Activity { kind, message } => ("activity", format!("{kind}: {message}")),
        EventKind::ExecStarted(start) => (
            "exec",
            format!("{} by {}: {}", start.exec_id, start.by, excerpt(shell_words(&start.command).as_bytes())),
        ),
        EventKind::ExecStdout { exec_id, chunk } => ("stdout", format!("{exec_id}: {}", excerpt(&chunk.0))),
        EventKind::ExecStderr { exec_id, chunk } => ("stderr", format!("{exec_id}: {}", excerpt(&chunk.0))),
        EventKind::ExecEnded(end) => {
            let why = end.message.as_ref().map(|message| format!(": {message}")).unwrap_or_default();
            ("exec", format!("{} {} (exit {}){why}", end.exec_id, end.state, end.process_exit_code()))
        }
        EventKind::Transfer { path, upload, ok, by } => (
            if *upload { "upload" } else { "download" },
            format!("{path} by {by}{}", if *ok { "" } else { ": failed" }),
        ),
        EventKind::Granted { grants, by } => (
            "granted",
            format!(
                "by {by}: {}{}",
                grants.changes().join(", "),
                if grants.always { ", always" } else { "" }
            ),
        ),
        EventKind::Revised { changes } => ("revised", changes.join(", ")),
        EventKind::Published { ports } => {
            ("ports", words::list(ports.iter().map(words::port)).unwrap_or("none".into()))
        }
        EventKind::Interrupted { by } => ("interrupt", format!("by {by}")),
        EventKind::Unknown => ("unknown", "an event from a later version of pinfold".into()),
    };
    let mut lines =
        vec![format!("{:>4}  {}  {kind:<8}  {detail}", event.seq, words::local(event.time, "%T%.3f"))];
    if let EventKind::Snapshot { processes } = &event.kind {
        let table = table::headed(
            ["PID", "PARENT", "STATE", "CPU", "BLOCKED ON", "COMMAND"],
            processes.iter().map(process),
        );
        lines.extend(table.into_iter().map(|line| format!("      {line}")));
    }
    lines
}

fn process(process: &ProcessState) -> [Option<String>; 6] {
    let cpu = format!("{} in {}", words::millis(process.cpu_time_ms), words::millis(process.age_ms));
    let [pid, parent] = [process.pid, process.parent].map(|pid| Some(pid.to_string()));
    [
        pid,
        parent,
        Some(process.state.clone()),
        Some(cpu),
        process.blocked_on.clone(),
        Some(shell_words(&process.command)),
    ]
}
