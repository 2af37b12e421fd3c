//! Limits on what agents spend on models, and the prices by which that is counted.

use std::{fmt, ops};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Limit, Timestamp, Usage};

/// An amount of US dollars, as a limit is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, PartialOrd, Serialize, Deserialize)]
pub struct Dollars(pub f64);

impl fmt::Display for Dollars {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// The most that may be spent. `None` is no limit.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Budget {
    pub max_tokens: Option<u64>,
    pub max_cost_usd: Option<f64>,
}

impl Budget {
    pub(crate) fn of(tokens: Option<Limit<u64>>, cost: Option<Limit<Dollars>>) -> Self {
        Self {
            max_tokens: tokens.and_then(|limit| limit.0),
            max_cost_usd: cost.and_then(|limit| Some(limit.0?.0)),
        }
    }

    pub(crate) fn is_set(self) -> bool {
        self != Self::default()
    }

    /// Says what `spent` comes to, if that is `share` of a limit or more.
    pub(crate) fn reached(self, spent: Spend, share: f64) -> Option<String> {
        let tokens = self.max_tokens.filter(|most| spent.tokens as f64 >= *most as f64 * share);
        let cost = self.max_cost_usd.filter(|most| spent.cost_usd >= most * share);
        let tokens = tokens.map(|most| format!("{} of {most} tokens", spent.tokens));
        let cost = cost.map(|most| format!("${:.4} of ${most}", spent.cost_usd));
        tokens.into_iter().chain(cost).reduce(|tokens, cost| format!("{tokens} and {cost}"))
    }
}

/// What counts against a budget: input and output tokens together, and their cost.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
#[non_exhaustive]
pub struct Spend {
    pub tokens: u64,
    pub cost_usd: f64,
}

impl Spend {
    pub(crate) fn of(usage: Option<Usage>) -> Self {
        let usage = usage.unwrap_or_default();
        Self {
            tokens: usage.input_tokens.saturating_add(usage.output_tokens),
            cost_usd: usage.cost_usd.filter(|cost| cost.is_finite()).unwrap_or(0.0).max(0.0),
        }
    }
}

impl ops::Add for Spend {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self { tokens: self.tokens.saturating_add(other.tokens), cost_usd: self.cost_usd + other.cost_usd }
    }
}

impl ops::Sub for Spend {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        Self {
            tokens: self.tokens.saturating_sub(other.tokens),
            cost_usd: (self.cost_usd - other.cost_usd).max(0.0),
        }
    }
}

/// A day in UTC, counted from 1970.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Day(pub i64);

impl Day {
    pub fn of(time: Timestamp) -> Self {
        Self(time.as_millis() / 86_400_000)
    }

    pub fn today() -> Self {
        Self::of(Timestamp::now())
    }
}

impl fmt::Display for Day {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{:.10}", Timestamp::from_millis(self.0.saturating_mul(86_400_000)).to_string())
    }
}

/// Tells from a run's growing total what it has spent on one day.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct DailySpend {
    /// The last on which it spent anything.
    pub day: Day,
    before: Spend,
    pub total: Spend,
}

impl DailySpend {
    pub fn update(&mut self, day: Day, total: Spend) {
        if day > self.day {
            (self.day, self.before) = (day, self.total);
        }
        self.total = total;
    }

    pub fn on(self, day: Day) -> Spend {
        if day <= self.day { self.total - self.before } else { Spend::default() }
    }
}

/// A limit on one day's spending, and how much of it is gone.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[non_exhaustive]
pub struct DailyBudget {
    /// The table of config.toml that sets it, such as `callers.alice`.
    pub table: String,
    #[serde(flatten)]
    pub budget: Budget,
    pub spent: Spend,
}

/// The daily budgets that hold one run.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct DailyBudgets {
    pub day: Day,
    /// Each with what all other runs have spent.
    pub budgets: Vec<DailyBudget>,
    /// The run's own total, as far as the daemon has read it.
    pub seen: Spend,
}

/// The body of `POST /api/runs/ID/extend`: what to add to each limit that the run has.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase", deny_unknown_fields)]
pub struct Extension {
    pub timeout_ms: u64,
    pub quiet_timeout_ms: u64,
    #[serde(skip_serializing_if = "Option::is_none", alias = "maxTokens")]
    pub tokens: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none", alias = "cost", alias = "maxCostUsd")]
    pub cost_usd: Option<f64>,
}

/// `[prices."MODEL"]`: US dollars for a million tokens. docs/budgets.md explains each key.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Price {
    pub input: f64,
    pub output: f64,
    #[serde(alias = "cached", alias = "cache_read")]
    pub cached_input: Option<f64>,
    pub cache_write: Option<f64>,
    pub cache_write_1h: Option<f64>,
    #[serde(alias = "reasoning")]
    pub thinking: Option<f64>,
    pub priority: Option<f64>,
    pub long: Option<LongContextPrice>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct LongContextPrice {
    pub above: u64,
    pub input: f64,
    pub output: f64,
}
