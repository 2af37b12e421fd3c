//! Records what the proxy blocked, with the command that asked for it.

use std::{collections::HashMap, rc::Rc};

use tokio::{sync::mpsc, task::spawn_blocking};

use super::{journal::Journal, secrets::Secrets};
use crate::{
    egress::{Asker, Blocked},
    model::{Denial, DenialKind, EventKind},
    sys::tree,
};

/// An agent in a retry loop must not fill the disk, or hide a new target among the repeats.
const MAX_EVENTS: usize = 1000;
const MAX_REPEATS: usize = 20;

pub struct Recorder {
    pub journal: Rc<Journal>,
    pub init_pid: i32,
    pub proxy_port: u16,
    pub secrets: Secrets,
    /// Globs of the hosts that the adapter's CLI tries, and does without.
    pub side_hosts: Vec<String>,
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
                allowed_by: blocked.refusal.allowed_by.clone(),
                inferred: false,
                incidental: self
                    .side_hosts
                    .iter()
                    .any(|side| is_match(side, &blocked.target.host.to_string())),
            }));
            if recorded == MAX_EVENTS {
                self.journal.event(&EventKind::warning(format!(
                    "{MAX_EVENTS} denials are recorded; later ones are blocked without a record"
                )));
            }
        }
    }
}

fn is_match(pattern: &str, host: &str) -> bool {
    pattern
        .split_once('*')
        .map_or(pattern == host, |(start, end)| host.starts_with(start) && host.ends_with(end))
}
