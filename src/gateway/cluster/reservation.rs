//! Asks Nomad for room on a node. The job holds the room and nothing else: it has no command, prompt or secret of the run.

use std::{
    io,
    time::{Duration, Instant},
};

use hyper::Method;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::{
    gateway::{
        nomad::{self, Nomad},
        tenant::TenantName,
    },
    model::{Limit, Size},
};

const TEMPLATE: &str = include_str!("../../../nomad/reservation.json");
const MHZ_PER_CPU: f64 = 1000.0;
/// The least that Nomad accepts.
const MIN_MEMORY_MIB: u64 = 10;
/// More than any node has, and small enough for Nomad's integers.
const MAX_AMOUNT: u64 = 1 << 30;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Resources {
    pub memory: Size,
    pub cpu: f64,
}

impl Resources {
    /// Applies the limits that a request itself sets. A named policy is on the nodes, where the gateway cannot read it.
    pub(super) fn asked_by(mut self, request: &Value) -> Self {
        let inline = request["policies"].as_array().into_iter().flatten();
        for layer in inline.chain([request]) {
            let limits = &layer["policy"]["limits"];
            if let Ok(Limit(Some(memory))) = Limit::deserialize(&limits["memory"]) {
                self.memory = memory;
            }
            self.cpu = limits["cpu"].as_f64().unwrap_or(self.cpu);
        }
        self
    }
}

/// What a reservation is for. The reservation ends once that has come, and nothing of the launch is live.
#[derive(Clone, Copy, PartialEq, Serialize, clap::ValueEnum)]
#[serde(rename_all = "kebab-case")]
pub enum Awaited {
    /// A new run
    Run,
    /// A new run, after the run that clones its workspace
    CloneAndRun,
    /// A new task, which has no run yet
    Task,
    /// A further run of a task
    NextRun,
}

impl Awaited {
    /// It has come when this list has this many items with the launch's label.
    pub(super) fn evidence(self) -> (&'static str, usize) {
        match self {
            Self::Run | Self::NextRun => ("runs", 1),
            Self::CloneAndRun => ("runs", 2),
            Self::Task => ("tasks", 1),
        }
    }
}

#[derive(Clone, Copy)]
pub struct Reservation<'a> {
    pub tenant: &'a TenantName,
    pub launch: &'a str,
    pub resources: Resources,
    /// The id of the only node that will do.
    pub node: Option<&'a str>,
    pub awaited: Awaited,
    /// Whether the launch's latest job will do. One that has just ended can still look alive to Nomad.
    pub may_share: bool,
}

pub enum Placement {
    /// The job holds room on the node with this id.
    Held {
        job: String,
        node: String,
    },
    NoRoom,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Allocation {
    #[serde(rename = "NodeID")]
    node_id: String,
    client_status: String,
    desired_status: String,
}

enum Progress {
    Running(String),
    /// The job has ended, or its node has gone silent.
    Over,
    TimedOut,
}

impl Reservation<'_> {
    /// Jobs are named `LAUNCH-1`, `LAUNCH-2` and so on. All who try the same launch at once share the latest job, and
    /// one that has ended is never revived.
    pub async fn place(&self, nomad: &Nomad, patience: Duration) -> io::Result<Placement> {
        let deadline = Instant::now() + patience;
        let prefix = format!("{}-", self.launch);
        let jobs: Vec<Value> =
            nomad::parse(&nomad.call(Method::GET, &format!("jobs?prefix={prefix}"), None).await?)?;
        let numbers =
            jobs.iter().filter_map(|job| job["ID"].as_str()?.strip_prefix(&prefix)?.parse::<u64>().ok());
        let latest = numbers.max().map_or(1, |latest| latest + u64::from(!self.may_share));
        for number in latest..latest + 4 {
            let job = format!("{prefix}{number}");
            self.register(nomad, &job).await?;
            match wait(nomad, &job, deadline).await? {
                Progress::Running(node) if self.node.is_none_or(|wanted| wanted == node) => {
                    return Ok(Placement::Held { job, node });
                }
                Progress::Running(_) | Progress::Over => {}
                Progress::TimedOut => {
                    release(nomad, &job).await?;
                    return Ok(Placement::NoRoom);
                }
            }
        }
        Err(io::Error::other(format!("the jobs {prefix}* end as soon as they start; see `nomad job status`")))
    }

    async fn register(&self, nomad: &Nomad, id: &str) -> io::Result<()> {
        let body = json!({"Job": self.job(id), "EnforceIndex": true, "JobModifyIndex": 0});
        let answer = nomad.call(Method::PUT, "jobs", Some(&body)).await?;
        if String::from_utf8_lossy(answer.body()).contains("job already exists") {
            return Ok(());
        }
        nomad::check(&answer)
    }

    fn job(&self, id: &str) -> Value {
        let mut job: Value = serde_json::from_str(TEMPLATE).expect("the template is JSON");
        job["ID"] = id.into();
        job["Name"] = id.into();
        job["Meta"] = json!({"tenant": self.tenant, "launch": self.launch, "awaited": self.awaited});
        if let Some(node) = self.node {
            job["Constraints"] = json!([{"LTarget": "${node.unique.id}", "Operand": "=", "RTarget": node}]);
        }
        let Resources { memory, cpu } = self.resources;
        job["TaskGroups"][0]["Tasks"][0]["Resources"] = json!({
            "MemoryMB": memory.0.div_ceil(1 << 20).clamp(MIN_MEMORY_MIB, MAX_AMOUNT),
            "CPU": ((cpu * MHZ_PER_CPU).ceil() as u64).clamp(1, MAX_AMOUNT),
        });
        job
    }
}

async fn wait(nomad: &Nomad, job: &str, deadline: Instant) -> io::Result<Progress> {
    let mut index = 0_u64;
    loop {
        let path = format!("job/{job}/allocations?index={index}&wait=1s");
        let answer = nomad.call(Method::GET, &path, None).await?;
        let allocations: Vec<Allocation> = nomad::parse(&answer)?;
        let with_status =
            |status| allocations.iter().find(|it| it.desired_status == "run" && it.client_status == status);
        if let Some(running) = with_status("running") {
            return Ok(Progress::Running(running.node_id.clone()));
        }
        if !allocations.is_empty() && with_status("pending").is_none() {
            return Ok(Progress::Over);
        }
        if Instant::now() >= deadline {
            return Ok(Progress::TimedOut);
        }
        let seen = answer.headers().get("x-nomad-index").and_then(|it| it.to_str().ok()?.parse().ok());
        index = seen.unwrap_or(0).max(1);
    }
}

/// Gives the room back. If the job holds a run, the run is stopped.
pub async fn release(nomad: &Nomad, job: &str) -> io::Result<()> {
    nomad::check(&nomad.call(Method::DELETE, &format!("job/{job}?purge=true"), None).await?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_layer_that_sets_a_limit_decides_the_reservation() {
        let default = Resources { memory: Size(1 << 30), cpu: 1.0 };
        assert_eq!(default.asked_by(&json!({"policies": ["named"]})), default);
        assert_eq!(
            default.asked_by(&json!({"policy": {"limits": {"memory": "none", "cpu": "none"}}})),
            default
        );
        let request = json!({
            "policies": [{"name": "a", "policy": {"limits": {"memory": "4GiB", "cpu": 2}}}],
            "policy": {"limits": {"memory": "64MiB"}},
        });
        assert_eq!(default.asked_by(&request), Resources { memory: Size(64 << 20), cpu: 2.0 });
    }
}
