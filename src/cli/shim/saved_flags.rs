//! The flags of `run`, together with the words that give them again from any directory.

use std::{ffi::OsString, path};

use clap::{ArgMatches, Args, Command, Error, FromArgMatches, parser::ValueSource};

use crate::{cli::run::Flags, policy::is_policy_name};

pub struct SavedFlags {
    pub parsed: Flags,
    pub words: Vec<OsString>,
}

impl FromArgMatches for SavedFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, Error> {
        let mut words = Vec::new();
        for flag in Flags::augment_args(Command::new("flags")).get_arguments() {
            let (id, long) = (flag.get_id().as_str(), flag.get_long().unwrap_or_default());
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            if !flag.get_action().takes_values() {
                words.push(format!("--{long}").into());
                continue;
            }
            for value in matches.get_raw(id).into_iter().flatten() {
                // Left relative, a policy would be read from whichever workspace the shim is started in.
                let is_file = long == "policy" && !value.to_str().is_some_and(is_policy_name);
                let mut word = OsString::from(format!("--{long}="));
                if is_file || matches!(long, "cwd" | "workspace") {
                    word.push(path::absolute(value)?);
                } else {
                    word.push(value);
                }
                words.push(word);
            }
        }
        Ok(Self { parsed: Flags::from_arg_matches(matches)?, words })
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), Error> {
        *self = Self::from_arg_matches(matches)?;
        Ok(())
    }
}

impl Args for SavedFlags {
    fn augment_args(command: Command) -> Command {
        Flags::augment_args(command)
    }

    fn augment_args_for_update(command: Command) -> Command {
        Flags::augment_args_for_update(command)
    }
}
