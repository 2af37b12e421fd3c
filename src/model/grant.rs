//! Changes to what a live run may reach.

use std::{fmt, num::NonZeroU16, path::PathBuf, str::FromStr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{HostPattern, NetworkRules, Scope};

/// The body of `POST /api/runs/ID/grants`: the part of a policy that can change while a run is live.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Grants {
    pub network: NetworkGrants,
    pub files: FileGrants,
    /// Also allow the hosts to later runs in this workspace.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub always: bool,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkGrants {
    pub allow: Vec<HostPattern>,
    /// Revokes these hosts, and closes the connections to them.
    pub deny: Vec<HostPattern>,
    pub forward: Vec<NonZeroU16>,
    pub publish: Vec<PortMapping>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct FileGrants {
    pub read: Vec<String>,
    pub write: Vec<String>,
}

impl Grants {
    /// Each change in a few words, such as `allow example.com`.
    pub fn changes(&self) -> Vec<String> {
        let Self {
            network: NetworkGrants { allow, deny, forward, publish },
            files: FileGrants { read, write },
            always: _,
        } = self;
        let mut changes = Vec::new();
        changes.extend(allow.iter().map(|host| format!("allow {host}")));
        changes.extend(deny.iter().map(|host| format!("revoke {host}")));
        changes.extend(forward.iter().map(|port| format!("forward {port}")));
        changes.extend(publish.iter().map(|port| format!("publish {port}")));
        changes.extend(read.iter().map(|path| format!("read {path}")));
        changes.extend(write.iter().map(|path| format!("write {path}")));
        changes
    }
}

/// `GET /api/saved-hosts`: what the caller has allowed for good in one workspace.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct SavedHosts {
    pub workspace: PathBuf,
    pub hosts: Vec<HostPattern>,
}

/// A port of a run, and the port of the host's loopback at which it is seen. It is written `PORT` or `HOST_PORT:PORT`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PortMapping {
    pub port: NonZeroU16,
    /// 0 picks a free one.
    pub host_port: u16,
}

impl From<NonZeroU16> for PortMapping {
    fn from(port: NonZeroU16) -> Self {
        Self { port, host_port: port.get() }
    }
}

impl FromStr for PortMapping {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let (host_port, port) = text.split_once(':').unwrap_or((text, text));
        match (host_port.trim().parse(), port.trim().parse()) {
            (Ok(host_port), Ok(port)) => Ok(Self { port, host_port }),
            _ => Err("write a port from 1 to 65535, or \"HOST_PORT:PORT\", where a host port of 0 picks a free one".into()),
        }
    }
}

impl fmt::Display for PortMapping {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if *self == self.port.into() {
            self.port.fmt(f)
        } else {
            write!(f, "{}:{}", self.host_port, self.port)
        }
    }
}

// A plain port stays a number, which is all that earlier versions take.
impl Serialize for PortMapping {
    fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        if *self == self.port.into() { self.port.serialize(serializer) } else { serializer.collect_str(self) }
    }
}

impl<'de> Deserialize<'de> for PortMapping {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        #[derive(Deserialize)]
        #[serde(untagged, expecting = "expected a port, or \"HOST_PORT:PORT\"")]
        enum Written {
            Number(i64),
            Text(String),
        }
        match Written::deserialize(deserializer)? {
            Written::Number(port) => port.to_string().parse(),
            Written::Text(text) => text.parse(),
        }
        .map_err(serde::de::Error::custom)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PublishedPort {
    /// In the run.
    pub port: u16,
    /// On the host's 127.0.0.1.
    pub host_port: u16,
}

/// What the daemon's policies and secrets say of a run by now.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Revision {
    /// `None` if the policies cannot be read. The run then keeps its rules.
    pub policies: Option<RevisedPolicies>,
    pub secrets: Vec<RevisedSecret>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RevisedPolicies {
    /// The run's installed policies alone, with the loosest mode that the run may still have.
    pub installed: NetworkRules,
    /// The names of the policies that the caller sent, which no reload changes.
    pub inline: Vec<String>,
    /// For a caller who is held to the admin's policies.
    pub ceiling: Option<NetworkRules>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct RevisedSecret {
    pub credential: String,
    /// Its value, and what it is bound to. `None` if the run may no longer have it.
    pub now: Option<(String, Scope)>,
}
