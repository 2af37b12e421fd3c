//! One run of the agent, as two streams of lines.

use std::mem;

use bytes::Bytes;
use tokio::{
    sync::mpsc::{self, Sender, UnboundedReceiver, UnboundedSender},
    task::spawn_blocking,
};

use super::message::MAX_MESSAGE;
use crate::{
    cli::{
        Failure,
        print::{self, output, words},
        run::ending::report_end,
    },
    client::Client,
    model::{DenialCount, EventKind, Outcome, Run, RunRequest},
};

/// Of one request to the daemon.
const PIECE: usize = 64 << 10;

pub enum Heard {
    Line(Vec<u8>),
    End(Result<Outcome, Failure>),
}

/// Returns where the agent's input goes; dropping that closes it. `heard` gets all else, with `number`.
pub fn start(
    client: &Client,
    request: RunRequest,
    number: usize,
    heard: Sender<(usize, Heard)>,
) -> UnboundedSender<Vec<u8>> {
    let (client, (input, lines)) = (client.clone(), mpsc::unbounded_channel());
    tokio::spawn(async move {
        let end = attend(&client, &request, lines, number, &heard).await;
        let _ = heard.send((number, Heard::End(end))).await;
    });
    input
}

async fn attend(
    client: &Client,
    request: &RunRequest,
    input: UnboundedReceiver<Vec<u8>>,
    number: usize,
    heard: &Sender<(usize, Heard)>,
) -> Result<Outcome, Failure> {
    let mut run = client.create(request).await?;
    tokio::spawn(feed(client.clone(), run.clone(), input));
    let (mut follower, mut lines) = (client.follow(&run, 0), Lines::default());
    run.denials.clear();
    while let Some(events) = follower.next().await? {
        for event in events {
            match event.kind {
                EventKind::Stdout(chunk) => {
                    for line in lines.add(&chunk.0)? {
                        let _ = heard.send((number, Heard::Line(line))).await;
                    }
                }
                EventKind::Stderr(_) => {
                    let _ = spawn_blocking(move || output::write(&[event], [false; 2])).await;
                }
                // An editor shows stderr in its log, and the run may last all day.
                EventKind::Warning { message, .. } => print::say(message),
                EventKind::Denied(denial) if !denial.incidental => {
                    print::say(format!("blocked {}", words::denial(&DenialCount { denial, count: 1 })))
                }
                other => run.apply(event.time, other),
            }
        }
    }
    report_end(&run)
}

async fn feed(client: Client, run: Run, mut lines: UnboundedReceiver<Vec<u8>>) -> Result<Run, Failure> {
    let mut offset = 0;
    while let Some(line) = lines.recv().await {
        for piece in line.chunks(PIECE) {
            client.send_stdin(&run, Bytes::copy_from_slice(piece), offset, false).await?;
            offset += piece.len() as u64;
        }
    }
    Ok(client.send_stdin(&run, Bytes::new(), offset, true).await?)
}

/// The line that is not yet whole.
#[derive(Default)]
pub struct Lines(Vec<u8>);

impl Lines {
    /// The lines that `bytes` complete, without the blank ones.
    pub fn add(&mut self, bytes: &[u8]) -> Result<Vec<Vec<u8>>, Failure> {
        let mut lines = Vec::new();
        for piece in bytes.split_inclusive(|byte| *byte == b'\n') {
            if self.0.len() + piece.len() > MAX_MESSAGE {
                return Err(Failure::Usage("an ACP message is over 64 MiB".into()));
            }
            self.0.extend(piece);
            if piece.ends_with(b"\n") {
                lines.push(mem::take(&mut self.0));
            }
        }
        lines.retain(|line| !line.trim_ascii().is_empty());
        Ok(lines)
    }
}
