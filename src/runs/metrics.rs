//! What the daemon has counted since it started, in Prometheus's text format. As with runs, a caller sees only
//! their own.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use parking_lot::Mutex;

use super::Scheduler;
use crate::model::{Run, SandboxState, SandboxStatus, Spend, Usage};

const ENDED: &str = "pinfold_runs_total";
const DENIED: &str = "pinfold_denials_total";
const LAUNCH: &str = "pinfold_launch_duration_seconds";
const TOKENS: &str = "pinfold_tokens_total";
const COST: &str = "pinfold_cost_usd_total";
const BUCKETS: [f64; 10] = [0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1.0, 5.0, f64::INFINITY];

pub struct Metrics {
    scheduler: Arc<Scheduler>,
    /// Each sample, by its name with its labels, and then by its caller.
    samples: Mutex<BTreeMap<(String, u32), f64>>,
}

fn bucket(bound: f64) -> String {
    format!("{LAUNCH}_bucket{{le=\"{}\"}}", if bound.is_finite() { bound.to_string() } else { "+Inf".into() })
}

fn amounts(usage: Usage) -> [(String, f64); 3] {
    [
        (format!("{TOKENS}{{kind=\"input\"}}"), usage.input_tokens as f64),
        (format!("{TOKENS}{{kind=\"output\"}}"), usage.output_tokens as f64),
        (COST.into(), Spend::of(Some(usage)).cost_usd),
    ]
}

impl Metrics {
    pub fn new(scheduler: Arc<Scheduler>) -> Self {
        Self { scheduler, samples: Mutex::default() }
    }

    fn add(&self, caller: u32, samples: impl IntoIterator<Item = (String, f64)>) {
        let mut all = self.samples.lock();
        for (name, by) in samples {
            *all.entry((name, caller)).or_default() += by;
        }
    }

    pub fn launched(&self, caller: u32, took: Duration) {
        let seconds = took.as_secs_f64();
        let buckets = BUCKETS.into_iter().filter(|bound| seconds <= *bound).map(|bound| (bucket(bound), 1.0));
        self.add(
            caller,
            buckets.chain([(format!("{LAUNCH}_sum"), seconds), (format!("{LAUNCH}_count"), 1.0)]),
        );
    }

    /// Counts what a run's usage has grown by.
    pub fn used(&self, caller: u32, before: Option<Usage>, now: Option<Usage>) {
        let [before, now] = [before, now].map(|usage| amounts(usage.unwrap_or_default()));
        self.add(
            caller,
            now.into_iter().zip(before).map(|((name, now), (_, before))| (name, (now - before).max(0.0))),
        );
    }

    pub fn ended(&self, caller: u32, run: &Run) {
        let ended =
            run.reason.map(|reason| (format!("{ENDED}{{state=\"{}\",reason=\"{reason}\"}}", run.state), 1.0));
        let denied = run
            .denials
            .iter()
            .map(|it| (format!("{DENIED}{{kind=\"{}\"}}", it.denial.kind), it.count as f64));
        self.add(caller, denied.chain(ended));
    }

    pub fn render(&self, scope: Option<u32>, sandbox: &SandboxStatus) -> String {
        // These are there from the start, so that the first of each shows as an increase.
        let zeroes = [
            format!("{ENDED}{{state=\"succeeded\",reason=\"exited\"}}"),
            format!("{DENIED}{{kind=\"network\"}}"),
        ];
        let mut counted: BTreeMap<String, f64> = zeroes.map(|name| (name, 0.0)).into();
        counted.extend(amounts(Usage::default()));
        for ((name, caller), value) in self.samples.lock().iter() {
            if scope.is_none_or(|uid| uid == *caller) {
                *counted.entry(name.clone()).or_default() += value;
            }
        }
        let of = |family: &str| {
            counted
                .iter()
                .filter(|(name, _)| name.starts_with(family))
                .map(|(name, value)| (name.clone(), *value))
                .collect()
        };
        let launches =
            BUCKETS.map(bucket).into_iter().chain([format!("{LAUNCH}_sum"), format!("{LAUNCH}_count")]);
        let launches =
            launches.map(|name| (name.clone(), counted.get(&name).copied().unwrap_or(0.0))).collect();
        let (counts, backend) =
            (self.scheduler.counts(scope), sandbox.backend.as_deref().unwrap_or_default());
        let state = |(state, name)| {
            (
                format!("pinfold_sandbox_state{{state=\"{name}\",backend=\"{backend}\"}}"),
                f64::from(sandbox.state == state),
            )
        };
        let states = [
            (SandboxState::On, "on"),
            (SandboxState::Off, "off"),
            (SandboxState::Unavailable, "unavailable"),
        ];
        let gauge =
            |name: &'static str, help, value: usize| (name, "gauge", help, vec![(name.into(), value as f64)]);
        let families: [(_, _, _, Vec<(String, f64)>); 8] = [
            (ENDED, "counter", "Runs that have ended.", of(ENDED)),
            gauge("pinfold_runs_live", "Runs that have a slot.", counts.running),
            gauge("pinfold_runs_queued", "Runs that wait for a slot.", counts.queued),
            (LAUNCH, "histogram", "From when a run gets its slot until its agent has started.", launches),
            (DENIED, "counter", "Recorded denials of runs that have ended.", of(DENIED)),
            (TOKENS, "counter", "Tokens that runs have used, live ones too.", of(TOKENS)),
            (COST, "counter", "What those tokens cost, in US dollars.", of(COST)),
            (
                "pinfold_sandbox_state",
                "gauge",
                "1 for the state that the startup line gave.",
                states.map(state).into(),
            ),
        ];
        let family = |(name, kind, help, samples): (_, _, _, Vec<_>)| {
            let samples: String =
                samples.iter().map(|(sample, value)| format!("{sample} {value}\n")).collect();
            format!("# HELP {name} {help}\n# TYPE {name} {kind}\n{samples}")
        };
        families.into_iter().map(family).collect()
    }
}
