//! `pinfold logs`.

use std::io::{self, IsTerminal};

use super::{Done, events, print::output};
use crate::{client::Client, model::EventKind};

#[derive(clap::Args)]
#[group(id = "logs")]
pub struct Args {
    #[command(flatten)]
    events: events::Args,
    /// Pass escape sequences to a terminal too; a pipe or a file always gets the exact bytes
    #[arg(long)]
    raw: bool,
}

pub async fn main(client: &Client, Args { events: args, raw }: Args) -> Done {
    let escape = [io::stdout().is_terminal(), io::stderr().is_terminal()].map(|terminal| terminal && !raw);
    events::each_batch(client, &args, |events| {
        if !args.format.json {
            return output::write(events, escape);
        }
        let mut output =
            events.iter().filter(|event| matches!(event.kind, EventKind::Stdout(_) | EventKind::Stderr(_)));
        output.try_for_each(|event| args.format.report(event, |_| Vec::new()))
    })
    .await
}
