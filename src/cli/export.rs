//! `pinfold export`.

use std::io::{self, BufWriter, Write};

use super::{
    events::is_damage_warning,
    failure::{CommandResult, Failure},
    filters::Filters,
    print,
};
use crate::{
    client::Client,
    model::{EventKind, Timestamp},
};

const AFTER_HELP: &str = "\
Each line is one run as JSON: the fields of `pinfold show --json`, and then `changes` if the run has checkpoints, and \
`events`. The newest run comes first. pinfold exits with 1 if a record is not whole, and that record has `incomplete`.

Examples:
  pinfold export --since 2026-03-17 --until 2026-03-18 > tuesday.jsonl
  pinfold export --secret github --no-output | jq -c '.events[] | select(.type == \"request\")'";

#[derive(clap::Args)]
#[command(after_help = AFTER_HELP)]
pub struct Args {
    /// Export just these runs [default: all that pass the filters]
    #[arg(value_name = "RUN", conflicts_with = "Filters")]
    runs: Vec<String>,
    #[command(flatten)]
    filters: Filters,
    /// Leave out the runs' stdout and stderr
    #[arg(long)]
    no_output: bool,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let mut exporter =
        Exporter { client, out: BufWriter::new(io::stdout()), with_output: !args.no_output, is_whole: true };
    for run in &args.runs {
        exporter.write(run).await?;
    }
    if args.runs.is_empty() {
        let mut filter = args.filters.into_filter()?;
        loop {
            let page = client.list(&filter).await?;
            for run in page.runs {
                exporter.write(run.id.as_str()).await?;
            }
            filter.after = page.next;
            if page.next.is_none() {
                break;
            }
        }
    }
    exporter.out.flush()?;
    Ok(if exporter.is_whole { 0 } else { 1 })
}

struct Exporter<'a> {
    client: &'a Client,
    out: BufWriter<io::Stdout>,
    with_output: bool,
    is_whole: bool,
}

impl Exporter<'_> {
    /// The events are written as they are read, since a run may have a gigabyte of them.
    async fn write(&mut self, name: &str) -> Result<(), Failure> {
        let run = self.client.get(name).await?;
        let mut lacks = Vec::new();
        let fields = json(&run)?;
        write!(self.out, "{}", fields.strip_suffix('}').unwrap_or(&fields))?;
        if run.checkpoints.is_some() {
            match self.client.changes(run.id.as_str(), &[], None).await {
                Ok(list) => {
                    write!(self.out, ",\"changes\":{}", json(&list.changes)?)?;
                    lacks.extend(list.truncated.then_some("its list of changes is cut short".into()));
                }
                Err(error) => lacks.push(format!("its changes cannot be read: {error}")),
            }
        }
        write!(self.out, ",\"events\":[")?;
        let (now, mut after, mut comma) = (Timestamp::now(), 0, "");
        loop {
            let page = self.client.events(&run.id, after).await?;
            for event in &page.events {
                lacks.extend(is_damage_warning(event).then_some("its log is damaged".into()));
                if self.with_output || !matches!(event.kind, EventKind::Stdout(_) | EventKind::Stderr(_)) {
                    write!(self.out, "{}{}", std::mem::replace(&mut comma, ","), json(event)?)?;
                }
            }
            // A live run may write faster than this.
            if page.events.last().is_none_or(|last| last.time > now && !run.state.is_final()) {
                break;
            }
            after = page.next;
        }
        write!(self.out, "]")?;
        if !lacks.is_empty() {
            self.is_whole = false;
            print::say(format!("the record of run {} is not whole: {}", run.id, lacks.join(", and ")));
            write!(self.out, ",\"incomplete\":{}", json(&lacks)?)?;
        }
        Ok(writeln!(self.out, "}}")?)
    }
}

fn json(value: &impl serde::Serialize) -> io::Result<String> {
    Ok(serde_json::to_string(value)?)
}
