//! Records what the proxy blocked, and passes on what it asks, each with the command that wanted it.

use std::{
    collections::{HashMap, HashSet},
    rc::Rc,
};

use tokio::{sync::mpsc, task::spawn_blocking};

use super::{approvals::PendingApprovals, logger::RunLogger, secrets::Secrets};
use crate::{
    model::{Concern, Denial, EventKind, Host, PolicyLine, RunId, Target, fits_stars},
    policy::network::Refusal,
    proxy::{Asker, Notice, Subject},
    sys::tree,
};

/// An agent in a retry loop must not fill the disk, or hide a new target among the repeats.
const MAX_EVENTS: usize = 1000;
const MAX_REPEATS: usize = 20;
const MAX_WARNINGS: usize = 20;

pub struct DenialRecorder {
    pub run: RunId,
    pub logger: Rc<RunLogger>,
    pub approvals: Rc<PendingApprovals>,
    pub init_pid: i32,
    pub proxy_port: u16,
    pub secrets: Secrets,
    /// Globs of the hosts that the adapter's CLI tries, and does without.
    pub side_hosts: Vec<String>,
}

impl DenialRecorder {
    pub async fn record(self, mut notices: mpsc::UnboundedReceiver<Notice>) {
        let (mut repeats, mut recorded) = (HashMap::new(), 0);
        let (mut has_skipped, mut warned) = (false, HashSet::new());
        while let Some(notice) = notices.recv().await {
            match notice {
                // Nobody wants to be asked about each of a CLI's own calls home.
                Notice::Asked(question)
                    if question.rule == format!("{}\"*\"", Denial::OF_ASK)
                        && self.is_side_host(&question.subject.host) =>
                {
                    let _ = question.reply.send(Err("the agent does without this host".into()));
                }
                Notice::Asked(question) => {
                    let shown = self.cut_path(&question.subject.target);
                    match self.approvals.foregone(&shown) {
                        Some(answer) => {
                            let _ = question.reply.send(answer);
                        }
                        None => {
                            let command = self.command(question.subject.asker).await;
                            self.approvals.hold(question, shown, command);
                        }
                    }
                }
                Notice::Blocked(subject, refusal, _hold) if recorded < MAX_EVENTS => {
                    let count: &mut usize = repeats.entry(subject.target.clone()).or_default();
                    if *count < MAX_REPEATS {
                        *count += 1;
                        recorded += 1;
                        self.logger.event(&EventKind::Denied(self.denial(subject, refusal).await));
                    } else if !has_skipped {
                        has_skipped = true;
                        let message = format!(
                            "{MAX_REPEATS} denials of each target are recorded; later ones are blocked, but not counted"
                        );
                        self.logger.event(&EventKind::warning(message));
                    }
                    if recorded == MAX_EVENTS {
                        let message = format!(
                            "{MAX_EVENTS} denials are recorded; later ones are blocked without a record"
                        );
                        self.logger.event(&EventKind::warning(message));
                    }
                }
                Notice::Blocked(..) => {}
                Notice::Distrusted(message) => {
                    if warned.len() < MAX_WARNINGS && warned.insert(message.clone()) {
                        self.logger.event(&EventKind::concern(Concern::Certificate, message));
                    }
                }
                Notice::Warning(message) => {
                    if warned.len() < MAX_WARNINGS && warned.insert(message.clone()) {
                        self.logger.event(&EventKind::warning(message));
                    }
                }
            }
        }
    }

    async fn denial(&self, Subject { kind, host, target, asker }: Subject, refusal: Refusal) -> Denial {
        let cut = |text: String| self.cut_path(&text);
        let was_asked = refusal.rule.starts_with(Denial::OF_ASK) && target.parse::<Target>().is_ok();
        let line = if was_asked {
            Some(PolicyLine::new("network.allow", &target))
        } else {
            refusal.allowed_by.clone()
        };
        Denial {
            live_remedy: line.and_then(|line| line.live_command(&self.run)),
            kind,
            target: cut(target),
            command: self.command(asker).await,
            rule: cut(refusal.rule),
            remedy: cut(refusal.remedy),
            allowed_by: refusal.allowed_by.map(|line| PolicyLine { value: cut(line.value), ..line }),
            inferred: false,
            incidental: self.is_side_host(&host),
        }
    }

    fn is_side_host(&self, host: &Host) -> bool {
        self.side_hosts.iter().any(|side| fits_stars(side, &host.to_string()))
    }

    /// A request's path may have a value in it. A host that is also a variable's value must still be named.
    fn cut_path(&self, text: &str) -> String {
        let (start, path) = text.split_at(text.find('/').unwrap_or(text.len()));
        start.to_owned() + &self.secrets.cut(path.into())
    }

    async fn command(&self, asker: Asker) -> Vec<String> {
        let (init, to) = (self.init_pid, self.proxy_port);
        let command = spawn_blocking(move || match asker {
            Asker::Port(from) => tree::command_behind(init, from, to),
            Asker::Socket(port) => tree::command_on_port(init, port),
            Asker::Relay(pid) => tree::command_behind(init, tree::client_port_of(pid, to)?, to),
        });
        self.secrets.cut_from(command.await.ok().flatten().unwrap_or_default())
    }
}
