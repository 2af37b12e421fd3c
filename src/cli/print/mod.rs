//! How the command line writes. Whatever came from an agent or another user is made printable first.

pub mod changes;
pub mod modes;
pub mod output;
pub mod table;
pub mod words;

use std::{
    fmt::Display,
    io::{self, IsTerminal, Write},
};

use nix::sys::termios::{FlushArg, tcflush};

use crate::model::printable;

// The flag of every command that reports. clap would take a doc comment here for each one's description.
#[derive(clap::Args, Clone, Copy)]
pub struct OutputFormat {
    /// Print the API's answer as JSON
    #[arg(long)]
    pub json: bool,
}

impl OutputFormat {
    /// Prints `value` as JSON if that was asked for, and else the lines that `for_people` makes.
    pub fn report<T: serde::Serialize>(
        self,
        value: &T,
        for_people: impl FnOnce(&T) -> Vec<String>,
    ) -> io::Result<()> {
        if self.json {
            return line(serde_json::to_string(value)?);
        }
        for text in for_people(value) {
            line(printable(&text))?;
        }
        Ok(())
    }
}

pub fn line(text: impl Display) -> io::Result<()> {
    writeln!(io::stdout(), "{text}")
}

/// pinfold's own words. With stderr closed, there is nobody to tell that they were lost.
pub fn say(text: impl Display) {
    let _ = io::stderr().write_all(format!("pinfold: {}\n", printable(&text.to_string())).as_bytes());
}

/// Asks on stderr, and returns whether the answer was yes.
pub fn ask(question: &str) -> io::Result<bool> {
    // What was typed before the question was there is no answer to it.
    if io::stdin().is_terminal() {
        tcflush(io::stdin(), FlushArg::TCIFLUSH)?;
    }
    write!(io::stderr(), "{question} [y/N] ")?;
    let answer = io::stdin().lines().next().transpose()?;
    if answer.is_none() || !io::stdin().is_terminal() {
        writeln!(io::stderr())?;
    }
    Ok(matches!(&*answer.unwrap_or_default().trim().to_lowercase(), "y" | "yes"))
}

/// [`say`], for a terminal that may be in raw mode.
pub fn say_raw(text: impl Display) {
    let end = if io::stderr().is_terminal() { "\r\n" } else { "\n" };
    let _ = write!(io::stderr(), "pinfold: {}{end}", printable(&text.to_string()));
}

pub fn usage_error(error: &clap::Error) {
    let text = error.render().to_string();
    let text = text.strip_prefix("error: ").map_or(text.clone(), |problem| format!("pinfold: {problem}"));
    for line in text.lines() {
        if writeln!(io::stderr(), "{}", printable(line)).is_err() {
            return;
        }
    }
}
