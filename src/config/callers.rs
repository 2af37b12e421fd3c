//! A caller's table.

use std::num::NonZeroUsize;

use serde::Deserialize;

use crate::model::{Budget, Dollars, Limit};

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
    pub daily_tokens: Option<Limit<u64>>,
    pub daily_cost: Option<Limit<Dollars>>,
}

impl CallerSettings {
    pub fn daily_budget(&self) -> Budget {
        Budget::of(self.daily_tokens, self.daily_cost)
    }
}

pub(super) fn one_or_many<'de, D: serde::Deserializer<'de>>(
    deserializer: D,
) -> Result<Option<Vec<String>>, D::Error> {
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
