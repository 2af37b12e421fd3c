//! One layer of policy, as it is written in a file or a request.

use std::{collections::BTreeMap, net::IpAddr, num::NonZeroU16};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{CredentialPolicy, Dollars, Env, Host, HostPattern, Limit, PortMapping, Protection, Size, Span};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Policy {
    /// Named policies that come before this one.
    pub extends: Vec<String>,
    pub files: FilePolicy,
    pub network: NetworkPolicy,
    pub env: EnvPolicy,
    pub limits: LimitPolicy,
    pub sandbox: SandboxPolicy,
    pub credentials: BTreeMap<String, CredentialPolicy>,
    #[serde(skip_serializing_if = "GitPolicy::is_unset")]
    pub git: GitPolicy,
    #[serde(skip_serializing_if = "CheckpointPolicy::is_unset")]
    pub checkpoint: CheckpointPolicy,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FilePolicy {
    pub read: Vec<String>,
    pub write: Vec<String>,
    pub deny: Vec<String>,
    /// A run's changes to these are held for `pinfold apply`, and the real files are watched.
    pub protect: Vec<String>,
    pub devices: Vec<String>,
}

/// The `[network]` table.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "WrittenNetwork", into = "WrittenNetwork")]
pub struct NetworkPolicy {
    pub mode: Option<NetworkMode>,
    pub allow: Vec<HostPattern>,
    pub ask: Vec<HostPattern>,
    pub deny: Vec<HostPattern>,
    pub hosts: BTreeMap<Host, IpAddr>,
    pub forward: Vec<NonZeroU16>,
    /// The entries of `publish` that have the same number on the host.
    pub publish: Vec<NonZeroU16>,
    /// And the others.
    pub publish_as: Vec<PortMapping>,
    pub listen: Option<bool>,
    pub sockets: Vec<String>,
    pub meter: Vec<HostPattern>,
}

// `NetworkPolicy::publish` was released as a list of numbers, so the written list is split in two.
#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[schemars(inline)]
struct WrittenNetwork {
    mode: Option<NetworkMode>,
    allow: Vec<HostPattern>,
    ask: Vec<HostPattern>,
    deny: Vec<HostPattern>,
    /// Pins a name to an address. A pin allows nothing by itself.
    hosts: BTreeMap<Host, IpAddr>,
    /// Ports of the host's loopback, seen inside.
    forward: Vec<NonZeroU16>,
    /// Ports inside, seen on the host's loopback. "HOST_PORT:PORT" names another port there, and 0 picks a free one.
    publish: Vec<PortMapping>,
    /// On macOS, whether the run may listen on any port and reach its own servers. That opens the host's ports to it
    /// too. On Linux, a run can always reach its own servers, and this changes nothing.
    listen: Option<bool>,
    sockets: Vec<String>,
    /// Hosts of models, whose answers the proxy reads to count tokens. An adapter has its own here. This allows nothing.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    meter: Vec<HostPattern>,
}

impl NetworkPolicy {
    pub fn published(&self) -> impl Iterator<Item = PortMapping> {
        self.publish.iter().map(|port| PortMapping::from(*port)).chain(self.publish_as.iter().copied())
    }

    pub fn add_published(&mut self, mappings: impl IntoIterator<Item = PortMapping>) {
        for mapping in mappings {
            if mapping == mapping.port.into() {
                self.publish.push(mapping.port);
            } else {
                self.publish_as.push(mapping);
            }
        }
    }
}

impl From<WrittenNetwork> for NetworkPolicy {
    fn from(written: WrittenNetwork) -> Self {
        let WrittenNetwork { mode, allow, ask, deny, hosts, forward, publish, listen, sockets, meter } =
            written;
        let mut policy =
            Self { mode, allow, ask, deny, hosts, forward, listen, sockets, meter, ..Self::default() };
        policy.add_published(publish);
        policy
    }
}

impl From<NetworkPolicy> for WrittenNetwork {
    fn from(policy: NetworkPolicy) -> Self {
        let publish = policy.published().collect();
        let NetworkPolicy {
            mode,
            allow,
            ask,
            deny,
            hosts,
            forward,
            publish: _,
            publish_as: _,
            listen,
            sockets,
            meter,
        } = policy;
        Self { mode, allow, ask, deny, hosts, forward, publish, listen, sockets, meter }
    }
}

/// Ordered from the tightest to the loosest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum NetworkMode {
    None,
    #[default]
    Allowlist,
    Open,
}

impl std::fmt::Display for NetworkMode {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct EnvPolicy {
    /// Names to take from the caller's environment; `*` matches any run of characters.
    pub pass: Vec<String>,
    pub set: Env,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct LimitPolicy {
    pub quiet: Option<Limit<Span>>,
    pub busy: Option<Limit<Span>>,
    pub wall: Option<Limit<Span>>,
    pub grace: Option<Span>,
    pub approval: Option<Span>,
    pub memory: Option<Limit<Size>>,
    pub processes: Option<Limit<u32>>,
    pub cpu: Option<Limit<f64>>,
    pub output: Option<Limit<Size>>,
    #[serde(rename = "loop")]
    pub repeats: Option<Limit<u32>>,
    /// Input and output together. For a task, those of all its runs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tokens: Option<Limit<u64>>,
    /// In US dollars.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cost: Option<Limit<Dollars>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct SandboxPolicy {
    /// Refuse the run if any of these would be a gap.
    pub require: Vec<Protection>,
    /// Whether the agent may create user namespaces, for a sandbox of its own.
    pub nested: Option<bool>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct GitPolicy {
    /// Whether the run's commits and tags may be signed with the user's key, which stays outside the run.
    pub sign: Option<bool>,
}

impl GitPolicy {
    /// An unset table is not sent, so a request keeps its digest, and an older daemon takes it.
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct CheckpointPolicy {
    /// Paths to leave out, written as in a `.gitignore`. `!node_modules` keeps a directory that is skipped by default.
    pub skip: Vec<String>,
    /// A larger file is left out.
    pub max_size: Option<Limit<Size>>,
}

impl CheckpointPolicy {
    fn is_unset(&self) -> bool {
        *self == Self::default()
    }
}
