//! `pinfold task cleanup` and `rm`.

use std::io::{self, IsTerminal, Write};

use super::args::TaskArgs;
use crate::{
    cli::{CommandResult, Failure},
    client::Client,
};

const UNSAVED: &str = "uncommitted work, or commits that the repository lacks";

#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    common: TaskArgs,
    /// Do not ask before discarding work that exists only in the checkout
    #[arg(short, long, alias = "yes", short_alias = 'y')]
    force: bool,
}

pub async fn main(client: &Client, Args { common, force }: Args, also_remove_task: bool) -> CommandResult {
    let task = client.task(&common.task).await?;
    let id = task.id.as_str();
    let mut done = None;
    if task.checkout.is_some() || !also_remove_task {
        let unsaved = !force && client.clean_up(id, true, false).await?.unsaved == Some(true);
        if unsaved && !confirmed(id)? {
            let place = task.checkout.unwrap_or_default();
            let advice = format!(
                "`pinfold task diff {id}` shows changed files; look in {} for a stash, another branch, a worktree or a nested repository; --force discards all of it",
                place.display()
            );
            return Err(Failure::Usage(format!("the checkout has {UNSAVED}, and is kept; {advice}")));
        }
        done = Some(client.clean_up(id, false, force || unsaved).await?);
    }
    if also_remove_task {
        done = Some(client.delete_task(id).await?);
    }
    common.format.report(&done, |_| Vec::new())?;
    Ok(0)
}

fn confirmed(id: &str) -> io::Result<bool> {
    write!(io::stderr(), "The checkout of task {id} has {UNSAVED}. Discard it? [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?.unwrap_or_default();
    if !io::stdin().is_terminal() {
        writeln!(io::stderr())?;
    }
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
