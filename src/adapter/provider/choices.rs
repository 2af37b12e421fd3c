//! What a user has told a CLI in its variables, arguments and settings, as one list of names and values.

use serde_json::Value;

use crate::model::{Env, fits_stars};

/// A nested setting has a name with dots, such as `model_providers.azure.base_url`.
#[derive(Default)]
pub struct Choices(Vec<(String, String)>);

impl Choices {
    /// The variables and flags in `settings_in` have settings as their value. A prompt chooses nothing.
    pub fn new(env: &Env, command: &[String], settings_in: &[String]) -> Self {
        let mut pairs: Vec<_> = env.0.iter().map(|(name, value)| (name.as_str(), value.trim())).collect();
        for (at, word) in command.iter().enumerate().take_while(|(_, word)| *word != "--") {
            if word.starts_with('-') {
                pairs.push(
                    word.split_once('=').unwrap_or((word, command.get(at + 1).map_or("", |next| next))),
                );
            }
        }
        let mut choices = Self::default();
        for (name, value) in pairs {
            if fits_any(settings_in, name) {
                choices.add_settings(value);
            } else {
                choices.0.push((name.into(), value.into()));
            }
        }
        choices
    }

    /// JSON, TOML, or else lines that each give a name a value.
    pub fn add_settings(&mut self, text: &str) {
        let uncommented: Vec<_> = text.lines().filter(|line| !line.trim_start().starts_with("//")).collect();
        if let Ok(value) = serde_json::from_str(&uncommented.join("\n")) {
            return self.add_value("", value);
        }
        if let Ok(value) = toml::from_str(text) {
            return self.add_value("", value);
        }
        for (name, value) in text.lines().filter_map(|line| line.split_once('=')) {
            let name = name.trim().trim_start_matches("export ");
            self.0.push((name.into(), value.trim().trim_matches(['"', '\'']).into()));
        }
    }

    fn add_value(&mut self, name: &str, value: Value) {
        // claude's settings have variables under `env`.
        let start = if matches!(name, "" | "env") { String::new() } else { format!("{name}.") };
        match value {
            Value::Object(table) => {
                for (key, value) in table {
                    self.add_value(&format!("{start:.200}{key:.200}"), value);
                }
            }
            Value::String(text) => self.0.push((name.into(), text)),
            Value::Bool(_) | Value::Number(_) => self.0.push((name.into(), value.to_string())),
            Value::Null | Value::Array(_) => {}
        }
    }

    /// Takes over those of `other` whose name fits one of `patterns`.
    pub fn add_some(&mut self, other: &Self, patterns: &[String]) {
        self.0.extend(other.named(patterns).map(|(name, value)| (name.into(), value.into())));
    }

    /// Those whose name fits one of `patterns`, and that are not empty.
    pub fn named<'a>(&'a self, patterns: &'a [String]) -> impl Iterator<Item = (&'a str, &'a str)> {
        let pairs = self.0.iter().map(|(name, value)| (name.as_str(), value.as_str()));
        pairs.filter(|(name, value)| !value.is_empty() && fits_any(patterns, name))
    }

    /// A condition is `NAME=VALUE`, or the `NAME` of a switch that must be on.
    pub fn meet_any(&self, conditions: &[String]) -> bool {
        let is_met = |condition: &String| {
            self.0.iter().any(|(name, value)| match condition.split_once('=') {
                Some((names, values)) => {
                    !value.is_empty() && fits_stars(names, name) && fits_stars(values, value)
                }
                None => name == condition && matches!(&*value.to_lowercase(), "1" | "true" | "yes" | "on"),
            })
        };
        conditions.iter().any(is_met)
    }
}

pub fn fits_any(patterns: &[String], name: &str) -> bool {
    patterns.iter().any(|pattern| fits_stars(pattern, name))
}
