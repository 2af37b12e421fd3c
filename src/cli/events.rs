//! `pinfold events`.

use std::io;

use super::{
    Done,
    print::{Format, table, words},
};
use crate::{
    client::Client,
    model::{DenialCount, Event, EventKind, Timestamp, printable},
};

#[derive(clap::Args)]
pub struct Args {
    /// Keep printing until the run ends
    #[arg(short, long)]
    pub follow: bool,
    #[command(flatten)]
    pub format: Format,
    /// An id, a unique prefix of one, or `last`
    pub run: String,
}

pub async fn main(client: &Client, args: Args) -> Done {
    each_batch(client, &args, |events| {
        events.iter().try_for_each(|event| args.format.report(event, |event| vec![describe(event)]))
    })
    .await
}

/// Passes on a run's events so far, or with `--follow` all of them.
pub async fn each_batch(
    client: &Client,
    args: &Args,
    mut take: impl FnMut(&[Event]) -> io::Result<()>,
) -> Done {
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
    let (mut after, now) = (0, Timestamp::now());
    loop {
        let page = client.events(&run.id, after).await?;
        take(&page.events)?;
        if page.events.last().is_none_or(|last| last.time > now) {
            return Ok(0);
        }
        after = page.next;
    }
}

fn describe(event: &Event) -> String {
    let excerpt =
        |bytes: &[u8]| table::cut(&printable(&String::from_utf8_lossy(&bytes[..bytes.len().min(400)])), 100);
    let (kind, detail) = match &event.kind {
        EventKind::Started { pid, sandbox, .. } => {
            ("started", format!("pid {pid}, sandbox {}", sandbox.backend))
        }
        EventKind::Stdout(chunk) => ("stdout", excerpt(&chunk.0)),
        EventKind::Stderr(chunk) => ("stderr", excerpt(&chunk.0)),
        EventKind::Warning { message } => ("warning", message.clone()),
        EventKind::Denied(denial) => {
            ("denied", words::denial(&DenialCount { denial: denial.clone(), count: 1 }))
        }
        EventKind::Extended { timeout_ms, quiet_timeout_ms, .. } => {
            ("extended", words::deadlines(*timeout_ms, *quiet_timeout_ms))
        }
        EventKind::Ended { outcome, .. } => (
            "ended",
            outcome
                .message
                .iter()
                .fold(words::outcome(outcome), |state, message| format!("{state}: {message}")),
        ),
        EventKind::Tampered { path } => ("tampered", path.clone()),
        EventKind::Unknown => ("unknown", "an event from a later version of pinfold".into()),
    };
    format!("{:>4}  {}  {kind:<8}  {detail}", event.seq, words::local(event.time, "%T%.3f"))
}
