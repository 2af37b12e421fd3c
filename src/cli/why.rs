//! `pinfold why`.

use super::{
    CommandResult, events,
    print::{OutputFormat, table},
};
use crate::{client::Client, model::Why};

#[derive(clap::Args)]
pub struct Args {
    /// The run: its id, a unique prefix of its id, or `last` for your newest run
    pub run: String,
    #[command(flatten)]
    pub format: OutputFormat,
}

pub async fn main(client: &Client, args: Args) -> CommandResult {
    args.format.report(&client.why(&args.run).await?, describe)?;
    Ok(0)
}

fn describe(why: &Why) -> Vec<String> {
    let mut lines = table::fields(vec![
        ("class", Some(format!("{}{}", why.class, if why.inferred { " (inferred)" } else { "" }))),
        ("cause", Some(why.summary.clone())),
        ("remedy", why.remedy.clone()),
    ]);
    if !why.evidence.is_empty() {
        lines.push(String::new());
        lines.extend(why.evidence.iter().flat_map(events::describe));
    }
    lines
}
