//! How the command line writes. Whatever came from an agent or another user is made printable first.

pub mod modes;
pub mod output;
pub mod table;
pub mod words;

use std::{
    fmt::Display,
    io::{self, Write},
};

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

pub fn usage_error(error: &clap::Error) {
    let text = error.render().to_string();
    let text = text.strip_prefix("error: ").map_or(text.clone(), |problem| format!("pinfold: {problem}"));
    for line in text.lines() {
        if writeln!(io::stderr(), "{}", printable(line)).is_err() {
            return;
        }
    }
}
