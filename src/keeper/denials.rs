//! Records what the proxy blocked, with the command that asked for it.

use std::{collections::HashMap, rc::Rc};

use tokio::{sync::mpsc, task::spawn_blocking};

use super::journal::Journal;
use crate::{
    egress::{Asker, Blocked},
    model::{Denial, DenialKind, EventKind, Values},
    sys::tree,
};

/// An agent in a retry loop must not fill the disk, or hide a new target among the repeats.
const MAX_EVENTS: usize = 1000;
const MAX_REPEATS: usize = 20;
const MAX_COMMAND: usize = 1000;
/// A shorter value is no secret, and cutting out every "1" would leave nothing to read.
const MIN_SECRET: usize = 4;

pub struct Recorder {
    pub journal: Rc<Journal>,
    pub init_pid: i32,
    pub proxy_port: u16,
    pub secrets: Secrets,
}

impl Recorder {
    pub async fn record(self, mut blocked: mpsc::UnboundedReceiver<Blocked>) {
        let (mut repeats, mut recorded) = (HashMap::new(), 0);
        while let Some(blocked) = blocked.recv().await {
            if recorded == MAX_EVENTS {
                continue;
            }
            let count: &mut usize = repeats.entry(blocked.target.clone()).or_default();
            if *count == MAX_REPEATS {
                continue;
            }
            (*count, recorded) = (*count + 1, recorded + 1);
            let (init, asker, to) = (self.init_pid, blocked.asker, self.proxy_port);
            let command = spawn_blocking(move || match asker {
                Asker::Port(from) => tree::command_behind(init, from, to),
                Asker::Relay(pid) => tree::command_behind(init, tree::client_port_of(pid, to)?, to),
            });
            let command = command.await.ok().flatten();
            self.journal.event(&EventKind::Denied(Denial {
                kind: DenialKind::Network,
                target: blocked.target.to_string(),
                command: self.secrets.cut_from(command.unwrap_or_default()),
                rule: blocked.refusal.rule.clone(),
                remedy: blocked.refusal.remedy.clone(),
            }));
            if recorded == MAX_EVENTS {
                self.journal.event(&EventKind::warning(format!(
                    "{MAX_EVENTS} denials are recorded; later ones are blocked without a record"
                )));
            }
        }
    }
}

/// The run's sensitive variables, longest value first.
pub struct Secrets(Vec<(String, String)>);

impl Secrets {
    pub fn of(values: &Values) -> Self {
        let sensitive = values
            .env
            .0
            .iter()
            .filter(|(name, value)| value.len() >= MIN_SECRET && values.sensitive.contains(name));
        let mut secrets: Vec<_> =
            sensitive.map(|(name, value)| (format!("${name}"), value.clone())).collect();
        secrets.sort_by_key(|(_, value)| std::cmp::Reverse(value.len()));
        Self(secrets)
    }

    pub fn add(&mut self, name: &str, value: &str) {
        self.0.push((name.into(), value.into()));
    }

    /// A command line fit for the log: a shell has expanded `$TOKEN` in it, and this puts the name back.
    fn cut_from(&self, command: Vec<String>) -> Vec<String> {
        let (mut words, mut room) = (Vec::new(), MAX_COMMAND);
        for word in command {
            let word = self.0.iter().fold(word, |word, (name, value)| word.replace(value, name));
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
        let mut values = Values { sensitive: vec!["TOKEN".into(), "CI".into()], ..Values::default() };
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
