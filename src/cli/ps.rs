//! `pinfold ps`.

use std::{env, num::NonZeroUsize, path::Path};

use super::{
    CommandResult,
    filters::Filters,
    print::{self, OutputFormat, table, words},
};
use crate::{
    client::Client,
    model::{Run, RunPage, State},
};

/// A screenful of history.
const HISTORY: usize = 50;

#[derive(clap::Args)]
pub struct Args {
    /// Include runs that have ended
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    filters: Filters,
    /// List at most this many runs [default: 50 in a table that includes ended runs, otherwise all]
    #[arg(short = 'n', long, value_name = "N")]
    limit: Option<NonZeroUsize>,
    #[command(flatten)]
    format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    let only_live = !args.all && !args.filters.look_back();
    let wanted =
        args.limit.map_or(if only_live || args.format.json { usize::MAX } else { HISTORY }, usize::from);
    let mut filter = args.filters.into_filter()?;
    if only_live {
        filter.states = vec![State::Queued, State::Running];
    }
    let mut listed = RunPage { runs: Vec::new(), next: None };
    loop {
        filter.limit = Some(wanted - listed.runs.len());
        let page = client.list(&filter).await?;
        listed.runs.extend(page.runs);
        listed.next = page.next;
        filter.after = page.next;
        if page.next.is_none() || listed.runs.len() >= wanted {
            break;
        }
    }
    args.format.report(&listed, |listed| rows(&listed.runs))?;
    if listed.next.is_some() && !args.format.json {
        print::say(format!("these are the newest {wanted}; -n shows more"));
    }
    Ok(0)
}

fn rows(runs: &[Run]) -> Vec<String> {
    let many_users = runs.iter().any(|run| run.user != runs[0].user);
    let many_callers = runs.iter().any(|run| run.caller != runs[0].caller);
    let has_agents = runs.iter().any(|run| run.adapter.is_some());
    let row = |run: &Run| {
        let live = run.state == State::Running;
        let cells = [
            Some(run.id.to_string()),
            Some(words::state(run)),
            run.duration_ms.map(words::millis),
            run.started_at.map(words::moment),
            run.last_output_at.map(words::ago),
            run.pid.filter(|_| live).map(|pid| pid.to_string()),
            Some(run.user.clone()),
            Some(run.caller.clone()),
            Some(from_home(run.workspace())),
            Some(words::job(run)),
        ];
        cells.map(|cell| cell.unwrap_or("-".into()))
    };
    let heading = [
        "ID",
        "STATE",
        "DURATION",
        "STARTED",
        "LAST OUTPUT",
        "PID",
        "USER",
        "CALLER",
        "WORKSPACE",
        "COMMAND",
    ]
    .map(String::from);
    let is_shown = |name: &str| match name {
        "USER" => many_users,
        "CALLER" => many_callers,
        "WORKSPACE" => has_agents,
        _ => true,
    };
    let shown = |cells: [String; 10]| {
        cells.into_iter().zip(&heading).filter(|(_, name)| is_shown(name)).map(|(cell, _)| cell).collect()
    };
    table::columns(&[heading.clone()].into_iter().chain(runs.iter().map(row)).map(shown).collect::<Vec<_>>())
}

fn from_home(path: &Path) -> String {
    match env::home_dir().and_then(|home| path.strip_prefix(home).ok()) {
        Some(inside) => format!("~/{}", inside.display()),
        None => path.display().to_string(),
    }
}
