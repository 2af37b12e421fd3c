//! `pinfold logs`.

use std::io::{self, IsTerminal};

use super::{CommandResult, events, print::output};
use crate::{client::Client, model::EventKind};

#[derive(clap::Args)]
#[group(id = "logs")]
pub struct Args {
    #[command(flatten)]
    events: events::Args,
    /// Send escape sequences to a terminal unchanged. A pipe or a file always gets the exact bytes
    #[arg(long)]
    raw: bool,
}

pub async fn main(client: &Client, Args { events: args, raw }: Args) -> CommandResult {
    let escape = [io::stdout().is_terminal(), io::stderr().is_terminal()].map(|terminal| terminal && !raw);
    events::each_batch(client, &args, |events| {
        if !args.format.json {
            return output::write(events, escape);
        }
        for event in events {
            if matches!(event.kind, EventKind::Stdout(_) | EventKind::Stderr(_)) {
                args.format.report(event, |_| Vec::new())?;
            }
        }
        Ok(())
    })
    .await
}
