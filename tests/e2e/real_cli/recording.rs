//! Keeps what a CLI printed for the readers' unit tests, when `cargo xtask agents --record` asks for that.

use std::{env, fs, path::Path};

use serde_json::Value;

use super::rig::Rig;
use crate::support::*;

/// What is longer is a system prompt, or a list of the CLI's tools or models. No reader needs those.
const MAX_TEXT: usize = 300;
const MAX_ITEMS: usize = 4;

impl Rig<'_> {
    pub fn record(&self, id: &str, scene: &str) {
        let Some(directory) = env::var_os("PINFOLD_TEST_RECORD") else { return };
        let mut text = String::from_utf8(output_of(&self.site.events(id))).unwrap();
        let root = self.site.root.to_str().unwrap();
        let modules = installed(self.cli.name).unwrap();
        for (own, neutral) in [
            (modules.to_str().unwrap(), "/node_modules"),
            (root, "/site"),
            // As claude names a project's directory.
            (&root.replace('/', "-"), "-site"),
            (&root[1..], "site"),
            (&self.model.url(), "http://ok.test"),
        ] {
            text = text.replace(own, neutral);
        }
        let lines = text.lines().map(|line| {
            let mut line = line.parse().unwrap();
            shorten(&mut line);
            format!("{line}\n")
        });
        let file = Path::new(&directory).join(format!("{}-{scene}.jsonl", self.cli.name));
        fs::write(file, lines.collect::<String>()).unwrap();
    }
}

fn shorten(value: &mut Value) {
    match value {
        Value::String(text) => *text = text.chars().take(MAX_TEXT).collect(),
        Value::Array(items) => {
            items.truncate(MAX_ITEMS);
            items.iter_mut().for_each(shorten);
        }
        Value::Object(fields) => fields.values_mut().for_each(shorten),
        _ => {}
    }
}
