//! `pinfold shutdown`.

use super::{
    CommandResult,
    print::{self, OutputFormat},
    stop,
};
use crate::{client::Client, daemon, model::RunPage};

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: Client, args: Args) -> CommandResult {
    let was_own = client.starts_daemon();
    let ended = match client.starting_daemon(false).shutdown().await {
        // A socket that was named, or the system's, is expected to answer.
        Err(error) if error.is_no_daemon() && was_own => {
            print::say(match daemon::left_running() {
                0 => "no daemon is running".into(),
                live => format!(
                    "no daemon is running, but {live} of its runs outlived it; `pinfold stop --all` ends those runs"
                ),
            });
            RunPage { runs: Vec::new(), next: None }
        }
        ended => ended?,
    };
    args.format.report(&ended, |ended| ended.runs.iter().map(stop::ended).collect())?;
    Ok(0)
}
