//! What a process passes on to its children, beside its environment and umask: limits, priorities and signals.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{Env, clip, printable};

/// What is left out is inherited from the daemon.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Inherited {
    /// The soft and the hard value, by the names that `prlimit` has for them.
    pub limits: BTreeMap<String, (u64, u64)>,
    pub nice: Option<i32>,
    /// As `ioprio_get` gives it.
    pub io_priority: Option<u16>,
    pub scheduler: Option<Scheduler>,
    pub cpus: Option<BTreeSet<u16>>,
    pub oom_score_adj: Option<i32>,
    pub ignored_signals: BTreeSet<u8>,
    pub blocked_signals: BTreeSet<u8>,
}

/// From the most favoured to the least. No run is scheduled in real time.
#[derive(Clone, Copy, Debug, PartialEq, PartialOrd, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Scheduler {
    Normal,
    Batch,
    Idle,
}

const MAX_TEXT: usize = 16 << 10;
const IO_CLASS_SHIFT: u16 = 13;
const IO_IDLE: u16 = 3;

/// Higher is served later. With no class, a process is in the middle of the best-effort class.
fn io_rank(priority: u16) -> (u16, u16) {
    match priority >> IO_CLASS_SHIFT {
        0 => (2, 4),
        class => (class, priority & 7),
    }
}

impl Inherited {
    /// In `callerEnv`, where a task's runs get it too, and where an older daemon takes no notice of it.
    pub const VARIABLE: &str = "PINFOLD_PROCESS";

    pub fn offered(caller_env: &Env) -> Result<Self, String> {
        let Some(text) = caller_env.get(Self::VARIABLE) else { return Ok(Self::default()) };
        let refuse = |why: &str| Err(format!("{} in `callerEnv` {why}; see docs/api.md", Self::VARIABLE));
        if text.len() > MAX_TEXT {
            return refuse("is over 16 KiB");
        }
        let offered: Self = match serde_json::from_str(text) {
            Ok(offered) => offered,
            Err(error) => {
                return refuse(&format!("is not valid: {}", printable(&clip(&error.to_string(), 200))));
            }
        };
        let mut signals = offered.ignored_signals.iter().chain(&offered.blocked_signals);
        let faults = [
            (
                offered.limits.values().any(|(soft, hard)| soft > hard),
                "has a soft limit above its hard limit",
            ),
            (offered.nice.is_some_and(|nice| !(-20..=20).contains(&nice)), "needs a `nice` from -20 to 20"),
            (
                offered.io_priority.is_some_and(|it| it >> IO_CLASS_SHIFT > IO_IDLE),
                "has no such `ioPriority`",
            ),
            (offered.cpus.as_ref().is_some_and(BTreeSet::is_empty), "has an empty list of `cpus`"),
            (
                offered.oom_score_adj.is_some_and(|it| !(-1000..=1000).contains(&it)),
                "needs an `oomScoreAdj` from -1000 to 1000",
            ),
            (signals.any(|signal| !(1..32).contains(signal)), "needs signals from 1 to 31"),
        ];
        match faults.into_iter().find(|(found, _)| *found) {
            Some((_, fault)) => refuse(fault),
            None => Ok(offered),
        }
    }

    /// What a child of `parent` must change to have as much of this as it can, without gaining anything that `parent`
    /// lacks. Also returns what it would then have less of.
    pub fn within(&self, parent: &Self) -> (Self, Vec<String>) {
        let Self {
            limits,
            nice,
            io_priority,
            scheduler,
            cpus,
            oom_score_adj,
            ignored_signals,
            blocked_signals,
        } = self;
        let mut changes = Self {
            ignored_signals: ignored_signals.clone(),
            blocked_signals: blocked_signals.clone(),
            ..Self::default()
        };
        let mut lacking = Vec::new();
        for (name, (soft, hard)) in limits {
            let Some(&(parents_soft, most)) = parent.limits.get(name) else { continue };
            if *hard > most {
                lacking.push(format!("a hard {name} limit of {most}"));
            }
            let given = (most.min(*soft), most.min(*hard));
            if given != (parents_soft, most) {
                changes.limits.insert(name.clone(), given);
            }
        }
        let pair = |own: &Option<i32>, parents| own.zip(parents).filter(|(own, parents)| own != parents);
        match pair(nice, parent.nice) {
            Some((own, parents)) if own < parents => lacking.push(format!("nice {parents}")),
            differing => changes.nice = differing.map(|(own, _)| own),
        }
        match pair(oom_score_adj, parent.oom_score_adj) {
            Some((own, parents)) if own < parents => lacking.push(format!("oom_score_adj {parents}")),
            differing => changes.oom_score_adj = differing.map(|(own, _)| own),
        }
        match io_priority.zip(parent.io_priority).filter(|(own, parents)| own != parents) {
            Some((own, parents)) if io_rank(own) < io_rank(parents) => {
                lacking.push("a lower I/O priority".into())
            }
            // Only a capability gives the real-time class.
            differing => {
                changes.io_priority = differing.map(|(own, _)| own).filter(|own| io_rank(*own).0 > 1)
            }
        }
        match scheduler.zip(parent.scheduler).filter(|(own, parents)| own != parents) {
            Some((own, parents)) if own < parents => lacking.push("a lower scheduling policy".into()),
            differing => changes.scheduler = differing.map(|(own, _)| own),
        }
        if let (Some(own), Some(parents)) = (cpus, &parent.cpus) {
            if !own.is_subset(parents) {
                lacking.push("only some of the processors".into());
            }
            changes.cpus = Some(own & parents).filter(|shared| !shared.is_empty() && shared != parents);
        }
        (changes, lacking)
    }

    /// For what [`Self::within`] found lacking.
    pub fn explain(lacking: &[String]) -> String {
        format!(
            "the run gets less than the command that asked for it, because the daemon has {}; restart the daemon \
             without that, or change its systemd unit",
            lacking.join(", ")
        )
    }
}
