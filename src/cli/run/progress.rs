//! Shows an unattended agent's work as it goes. The progress is on stderr, and the result alone on stdout.

use std::io::{self, IsTerminal, Write};

use tokio::signal::unix::{SignalKind, signal};

use super::{ending::report_end, foreground};
use crate::{
    cli::{
        CommandResult,
        print::{self, OutputFormat, output::as_text, table, words},
    },
    client::Client,
    model::{Denial, EventKind, Run, RunRequest, Signal, State, Stream, is_routine_log, printable},
};

/// Of the CLI's own stderr, which is shown only if the run fails.
const STDERR_KEPT: usize = 4096;
const CALL_WIDTH: usize = 160;

pub async fn run(client: &Client, request: RunRequest, format: OutputFormat) -> CommandResult {
    let run = foreground::create_attached(client, &request).await?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    let mut terminate = signal(SignalKind::terminate())?;
    let stopper = client.clone();
    let id = run.id.clone();
    // A CLI may answer a signal with exit 0 and any result, so this is a stop.
    let stop = async move {
        tokio::select! { _ = interrupt.recv() => {}, _ = terminate.recv() => {} }
        tokio::select! {
            Err(_) = stopper.stop(id.as_str()) => {}
            _ = interrupt.recv() => {}
        }
        Ok(Signal::INT.exit_code())
    };
    tokio::select! {
        biased;
        done = follow(client, &run, format) => foreground::stop_if_unread(client, &run, done).await,
        done = stop => done,
    }
}

/// Shows a run to its end, and returns its exit code.
pub async fn follow(client: &Client, run: &Run, format: OutputFormat) -> CommandResult {
    if matches!(run.stream, None | Some(Stream::Text)) && !format.json {
        return foreground::pass_output(client, run.clone()).await;
    }
    let mut follower = client.follow(run, 0);
    let mut screen = ProgressPrinter::default();
    let mut run = Run { denials: Vec::new(), held: Vec::new(), tampered: Vec::new(), ..run.clone() };
    while let Some(events) = follower.next().await? {
        for event in events {
            if format.json { format.report(&event, |_| Vec::new()) } else { screen.show(&event.kind) }?;
            run.apply(event.time, event.kind);
        }
    }
    screen.finish(&run, format)?;
    let outcome = report_end(&run)?;
    if run.started_at.is_some() && !matches!(run.state, State::Succeeded | State::Stopped) {
        let why = client.why(run.id.as_str()).await?;
        if let Some(remedy) = &why.remedy {
            print::say(format!("{}; {remedy}", why.summary));
        }
    }
    Ok(outcome.process_exit_code())
}

#[derive(Default)]
struct ProgressPrinter {
    /// The last message, until it is clear that it is not the result.
    held: Option<String>,
    stderr: Vec<u8>,
    blocked: Vec<String>,
}

impl ProgressPrinter {
    fn show(&mut self, event: &EventKind) -> io::Result<()> {
        match event {
            EventKind::Message { text } => {
                if let Some(earlier) = self.held.replace(text.clone()) {
                    note(&earlier)?;
                }
            }
            EventKind::Result { text, .. } if self.held.as_ref() == Some(text) => self.held = None,
            EventKind::Stderr(chunk) => {
                self.stderr.extend(&chunk.0);
                if let Some(over) = self.stderr.len().checked_sub(STDERR_KEPT) {
                    let rest_of_line =
                        self.stderr[over..].trim_ascii_end().iter().position(|byte| *byte == b'\n');
                    self.stderr.drain(..over + rest_of_line.unwrap_or(0));
                }
            }
            EventKind::Approval(approval) => print::say(words::approval(approval)),
            EventKind::Published { ports } => {
                for port in ports.iter().filter(|it| it.port != it.host_port) {
                    print::say(words::port(port));
                }
            }
            EventKind::Denied(Denial {
                target,
                live_remedy: Some(command),
                incidental: false,
                inferred: false,
                ..
            }) if !self.blocked.contains(target) => {
                self.blocked.push(target.clone());
                print::say(format!("blocked {target}; to allow it now: {command}"));
            }
            EventKind::Warning { message, .. } => print::say(message),
            EventKind::ToolStarted { .. } => {
                if let Some(message) = self.held.take() {
                    note(&message)?;
                }
                note(&format!("> {}", one_line(&event.call_in_brief().unwrap_or_default())))?;
            }
            EventKind::ToolFinished { ok: false, output, exit_code, .. } => {
                let code = exit_code.map(|code| format!(" with {code}")).unwrap_or_default();
                note(&format!(
                    "  failed{code}: {}",
                    one_line(output.trim_end().lines().last().unwrap_or_default())
                ))?;
            }
            _ => {}
        }
        Ok(())
    }

    fn finish(self, run: &Run, format: OutputFormat) -> io::Result<()> {
        let result = run.result.as_ref().filter(|_| run.state == State::Succeeded && !format.json);
        if let Some(message) = &self.held
            && Some(message) != result
        {
            note(message)?;
        }
        if let Some(result) = result {
            print::line(if io::stdout().is_terminal() {
                as_text(result.as_bytes())
            } else {
                result.clone()
            })?;
        }
        let stderr = String::from_utf8_lossy(self.stderr.trim_ascii());
        let complaints: Vec<_> = stderr.lines().filter(|line| !is_routine_log(line)).collect();
        if run.state == State::Failed && !complaints.is_empty() {
            note(&complaints.join("\n"))?;
        }
        if io::stderr().is_terminal()
            && let Some(usage) = &run.usage
            && let Some(took) = run.duration_ms
        {
            print::say(format!("run {}, {}, {}", run.id, words::millis(took), words::usage(usage)));
        }
        Ok(())
    }
}

fn one_line(text: &str) -> String {
    let text = text.trim().replace('\n', " ↵ ");
    table::cut(&printable(&text.split_whitespace().collect::<Vec<_>>().join(" ")), CALL_WIDTH)
}

fn note(text: &str) -> io::Result<()> {
    writeln!(io::stderr(), "{}", as_text(text.trim_end().as_bytes()))
}
