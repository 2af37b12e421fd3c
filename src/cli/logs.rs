//! `pinfold logs`.

use std::io::{self, IsTerminal};

use super::{CommandResult, events, print::output};
use crate::{
    client::Client,
    model::{Event, EventKind},
};

#[derive(clap::Args)]
#[group(id = "logs")]
pub struct Args {
    #[command(flatten)]
    events: events::Args,
    /// Send escape sequences to a terminal unchanged. A pipe or a file always gets the exact bytes
    #[arg(long)]
    raw: bool,
    /// Print the output of this command of `pinfold exec`, in place of the run's own
    #[arg(long, value_name = "ID")]
    exec: Option<u32>,
}

pub async fn main(client: &Client, Args { events: args, raw, exec }: Args) -> CommandResult {
    let escape = [io::stdout().is_terminal(), io::stderr().is_terminal()].map(|terminal| terminal && !raw);
    let print = |events: &[Event]| {
        if !args.format.json {
            return output::write(events, escape);
        }
        for event in events {
            if matches!(event.kind, EventKind::Stdout(_) | EventKind::Stderr(_)) {
                args.format.report(event, |_| Vec::new())?;
            }
        }
        Ok(())
    };
    let Some(id) = exec else { return events::each_batch(client, &args, print).await };
    let run = client.id_of(&args.run).await?;
    if args.follow {
        let mut follower = client.follow_exec(&run, id);
        while let Some(events) = follower.next().await? {
            print(&events)?;
        }
        return Ok(0);
    }
    let (now, mut after) = (crate::model::Timestamp::now(), 0);
    loop {
        let page = client.exec_events(&run, id, after).await?;
        print(&page.events)?;
        if page.events.last().is_none_or(|last| last.time > now) {
            return Ok(0);
        }
        after = page.next;
    }
}
