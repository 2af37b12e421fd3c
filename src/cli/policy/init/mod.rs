//! `pinfold policy init`. An agent may have written the project, so its files are only ever read as data.

mod hosts;
mod jvm;
mod project;
mod python;
mod survey;
mod text;
mod tools;

use std::{
    env,
    fs::File,
    io::{self, Write},
    path::{Path, PathBuf},
};

use self::tools::Tools;
use crate::cli::{CommandResult, Failure, print};

const DEFAULT_FILE: &str = "pinfold.toml";

#[derive(clap::Args)]
pub struct Args {
    /// The file to write, which must not exist yet. Give - to print the policy instead
    #[arg(short, long, value_name = "FILE", default_value = DEFAULT_FILE)]
    output: PathBuf,
}

pub async fn main(Args { output }: Args) -> CommandResult {
    let project = env::current_dir()?;
    let found = survey::survey(&project, &Tools::outside(&project)).await;
    for note in &found.notes {
        print::say(note);
    }
    for finding in found.findings.iter().filter(|it| !it.is_complete || it.hosts.len() > hosts::MAX_HOSTS) {
        print::say(format!(
            "{}: could not tell all of its hosts; add the rest to network.allow",
            finding.tool
        ));
    }
    if output == Path::new("-") {
        io::stdout().write_all(text::policy(&found, Path::new(DEFAULT_FILE)).as_bytes())?;
        return Ok(0);
    }
    let failed = |error: io::Error| {
        Failure::Usage(match error.kind() {
            io::ErrorKind::AlreadyExists => {
                format!(
                    "{} exists already; name another file with -o, or print it with `-o -`",
                    output.display()
                )
            }
            _ => format!("cannot write {}: {error}", output.display()),
        })
    };
    // This follows no link, not even one that leads nowhere.
    let mut file = File::create_new(&output).map_err(failed)?;
    let real = output.canonicalize().map_err(failed)?;
    let own = real.strip_prefix(&project).unwrap_or(&real);
    file.write_all(text::policy(&found, own).as_bytes()).map_err(failed)?;
    print::say(format!(
        "wrote {}; read it, then use it with `pinfold run --policy {}`",
        output.display(),
        Path::new(".").join(own).display()
    ));
    Ok(0)
}
