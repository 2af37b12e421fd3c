//! The part of the config that governs runs, and that a reload can change.

use std::{collections::BTreeMap, num::NonZeroUsize};

use serde::Deserialize;

use super::{Secret, Telemetry};
use crate::{
    adapter::Catalogue,
    model::{Size, Span, Upstream},
};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    pub max_runs: usize,
    /// For each caller.
    pub max_queued: usize,
    /// New runs a second, for each caller.
    pub max_rate: u32,
    pub default_user: Option<String>,
    pub callers: BTreeMap<String, CallerSettings>,
    pub catalogue: Catalogue,
    pub secrets: BTreeMap<String, Secret>,
    pub upstream: Option<Upstream>,
    /// Those of `ca_files`, in DER.
    pub authorities: Vec<Vec<u8>>,
    pub telemetry: Option<Telemetry>,
    pub retention_age: Option<Span>,
    pub retention_size: Option<Size>,
    pub user_quota: Option<Size>,
    /// By default it follows the size of the file system.
    pub min_free_space: Option<Size>,
    pub keep_awake: bool,
}

/// `[callers.USER]`.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct CallerSettings {
    /// The users, other than themselves, that the caller may name.
    #[serde(deserialize_with = "one_or_many")]
    pub run_as: Option<Vec<String>>,
    pub max_runs: Option<NonZeroUsize>,
    /// The only policies that the caller may use. The first applies when a request names none.
    #[serde(deserialize_with = "one_or_many")]
    pub policies: Option<Vec<String>>,
}

fn one_or_many<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<Option<Vec<String>>, D::Error> {
    #[derive(Deserialize)]
    #[serde(untagged, expecting = "expected a name or a list of names")]
    enum Names {
        One(String),
        Many(Vec<String>),
    }
    Ok(Some(match Names::deserialize(deserializer)? {
        Names::One(name) => vec![name],
        Names::Many(names) => names,
    }))
}

impl Settings {
    /// A caller's own table, with `[callers.default]` for each key that it leaves out.
    pub fn of(&self, caller: &str) -> CallerSettings {
        let [own, default] =
            [caller, "default"].map(|name| self.callers.get(name).cloned().unwrap_or_default());
        CallerSettings {
            run_as: own.run_as.or(default.run_as),
            max_runs: own.max_runs.or(default.max_runs),
            policies: own.policies.or(default.policies),
        }
    }
}
