//! Keeps a run's secret values out of what pinfold itself records of it.

use std::collections::HashSet;

use crate::model::Env;
use crate::model::SensitiveInputs;

const MAX_COMMAND: usize = 1000;
/// A shorter value is no secret, and cutting out every "1" would leave nothing to read.
const MIN_SECRET: usize = 4;

/// The run's sensitive variables, longest value first.
#[derive(Clone)]
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub fn of(values: &SensitiveInputs) -> Self {
        let names: HashSet<_> = values.sensitive.iter().collect();
        let sensitive =
            values.env.0.iter().filter(|(name, value)| value.len() >= MIN_SECRET && names.contains(name));
        let mut secrets: Vec<_> =
            sensitive.map(|(name, value)| (format!("${name}"), value.clone())).collect();
        secrets.extend(
            values
                .credentials
                .0
                .iter()
                .filter(|(_, value)| value.len() >= MIN_SECRET)
                .map(|(name, value)| (format!("${name}"), value.clone())),
        );
        secrets.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        Self(secrets)
    }

    pub fn add(&mut self, name: &str, value: &str) {
        self.0.push((name.into(), value.into()));
    }

    /// For the variables of one command. A short value is more likely a word of the command than a key.
    pub fn add_variables(&mut self, env: &Env) {
        for (name, value) in env.0.iter().filter(|(_, value)| value.len() >= 2 * MIN_SECRET) {
            self.add(&format!("${name}"), value);
        }
    }

    pub fn cut(&self, text: String) -> String {
        self.0.iter().fold(text, |text, (name, value)| text.replace(value, name))
    }

    /// A command line fit for the log: a shell has expanded `$TOKEN` in it, and this puts the name back.
    pub fn cut_from(&self, command: Vec<String>) -> Vec<String> {
        self.cut_within(command, MAX_COMMAND)
    }

    /// The same, in up to `room` characters.
    pub fn cut_within(&self, command: Vec<String>, mut room: usize) -> Vec<String> {
        let mut words = Vec::new();
        for word in command {
            let word = self.cut(word);
            let length = word.chars().count() + 1;
            if length > room {
                words.push(word.chars().take(room).chain(['…']).collect());
                break;
            }
            room -= length;
            words.push(word);
        }
        words
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_recorded_command_is_short_and_has_no_value_in_it() {
        let mut values =
            SensitiveInputs { sensitive: vec!["TOKEN".into(), "CI".into()], ..SensitiveInputs::default() };
        for (name, value) in [("TOKEN", "hunter2"), ("CI", "1"), ("TERM", "curl")] {
            values.env.set(name, value);
        }
        let secrets = Secrets::of(&values);
        assert_eq!(secrets.cut_from(vec!["curl".into(), "-1u me:hunter2".into()]), ["curl", "-1u me:$TOKEN"]);
        assert_eq!(
            secrets.cut_from(vec!["é".repeat(5000), "x".into()]).concat().chars().count(),
            MAX_COMMAND + 1
        );
    }
}
