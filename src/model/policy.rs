//! All of a run's policy layers merged, with the layer that each rule came from. This is what a spec stores,
//! so it holds no environment value.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    net::IpAddr,
};

use serde::{Deserialize, Serialize};

use super::{
    Budget, Credential, Dollars, Host, HostPattern, NetworkMode, PortMapping, Protection, Size, Span, Target,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Rules {
    pub paths: Vec<PathRule>,
    pub protect: Vec<Rule<String>>,
    pub devices: Vec<Rule<String>>,
    /// Whether the directories on the run's `PATH` are readable.
    pub toolchains: bool,
    pub network: NetworkRules,
    pub limits: Limits,
    pub require: BTreeSet<Protection>,
    pub nested: bool,
    /// Whether the keeper signs commits and tags with the user's key.
    pub sign: bool,
    pub checkpoint: CheckpointRules,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct CheckpointRules {
    pub skip: Vec<Rule<String>>,
    pub max_size: Option<Size>,
}

/// Where a rule came from.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Origin {
    /// A policy that is part of the binary, or a rule that pinfold derives.
    BuiltIn(String),
    /// The needs of the adapter of this name.
    Adapter(String),
    /// A policy that someone wrote, by its name or file.
    Policy(String),
    /// The flags, or a request's own `policy`.
    Request,
    /// Denies that pinfold adds to every run.
    OwnFiles,
    RealHome,
    /// The hosts that the caller has allowed for good in the workspace.
    Saved,
    /// A grant or a revocation while the run was live.
    Live,
}

impl Origin {
    pub fn is_built_in(&self) -> bool {
        !matches!(self, Self::Policy(_) | Self::Request | Self::Saved | Self::Live)
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::BuiltIn(name) => f.write_str(name),
            Self::Adapter(name) => write!(f, "adapter {name}"),
            Self::Policy(name) => write!(f, "policy {name}"),
            Self::Request => f.write_str("the request"),
            Self::OwnFiles => f.write_str("pinfold's own files"),
            Self::RealHome => f.write_str("the real home"),
            Self::Saved => f.write_str("the workspace's saved hosts"),
            Self::Live => f.write_str("a live change"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Rule<T> {
    pub value: T,
    pub origin: Origin,
}

/// Of two rules for the same path, the greater wins.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Access {
    Read,
    Write,
    Deny,
}

impl fmt::Display for Access {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PathRule {
    /// As written: absolute, relative to the workspace, or starting with `~`.
    pub path: String,
    pub access: Access,
    pub origin: Origin,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct NetworkRules {
    pub mode: NetworkMode,
    pub allow: Vec<Rule<HostPattern>>,
    pub ask: Vec<Rule<HostPattern>>,
    pub deny: Vec<Rule<HostPattern>>,
    pub hosts: BTreeMap<Host, IpAddr>,
    pub forward: BTreeSet<u16>,
    pub publish: BTreeSet<u16>,
    /// For each of `publish` that has another port on the host: that port, or 0 for any.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub host_ports: BTreeMap<u16, u16>,
    pub listen: bool,
    pub sockets: Vec<Rule<String>>,
    pub credentials: Vec<Credential>,
    pub meter: Vec<Rule<HostPattern>>,
}

impl NetworkRules {
    pub fn host_port(&self, port: u16) -> u16 {
        self.host_ports.get(&port).copied().unwrap_or(port)
    }

    /// A later mapping of a port replaces an earlier one.
    pub fn add_published(&mut self, PortMapping { port, host_port }: PortMapping) {
        self.publish.insert(port.get());
        if host_port == port.get() {
            self.host_ports.remove(&host_port);
        } else {
            self.host_ports.insert(port.get(), host_port);
        }
    }

    pub fn is_metered(&self, target: &Target) -> bool {
        self.meter.iter().any(|rule| rule.value.matches(&target.host, target.port))
    }

    /// Whether no host can be reached through the proxy.
    pub fn is_closed(&self) -> bool {
        match self.mode {
            NetworkMode::None => true,
            NetworkMode::Allowlist => self.reachable().next().is_none(),
            NetworkMode::Open => false,
        }
    }

    /// The patterns that allow a host outright.
    pub fn allowed(&self) -> impl Iterator<Item = &HostPattern> {
        self.allow
            .iter()
            .map(|rule| &rule.value)
            .chain(self.credentials.iter().flat_map(Credential::allowed_hosts))
    }

    /// Those, and the ones that allow it once an approver has.
    pub fn reachable(&self) -> impl Iterator<Item = &HostPattern> {
        self.allowed().chain(self.ask.iter().map(|rule| &rule.value))
    }
}

/// `None` is no limit.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub quiet: Option<Span>,
    /// How long traffic can stand in for output. Equal to `quiet` when the quiet limit is exact.
    pub busy: Option<Span>,
    pub wall: Option<Span>,
    pub grace: Span,
    /// How long a request waits for its approver.
    pub approval: Span,
    pub memory: Option<Size>,
    pub processes: Option<u32>,
    pub cpu: Option<f64>,
    pub output: Option<Size>,
    /// How often the same tool call may have the same result.
    pub repeats: Option<u32>,
    pub tokens: Option<u64>,
    pub cost: Option<Dollars>,
}

impl Limits {
    pub fn budget(&self) -> Budget {
        Budget { max_tokens: self.tokens, max_cost_usd: self.cost.map(|cost| cost.0) }
    }
}
