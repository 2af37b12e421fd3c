//! Makes one answer out of the answers of several nodes. Runs and tasks stay JSON, so that a newer node's fields pass.

use std::{cmp::Reverse, collections::BTreeMap};

use serde::Deserialize;
use serde_json::{Value, json};

use crate::model::{DailyBudget, Timestamp, UsageDay, UsageReport};

pub fn created_at(item: &Value) -> i64 {
    Timestamp::deserialize(&item["createdAt"]).map_or(0, Timestamp::as_millis)
}

pub fn items(answer: &mut Value, key: &str) -> Vec<Value> {
    answer.get_mut(key).and_then(Value::as_array_mut).map(std::mem::take).unwrap_or_default()
}

pub fn joined(answers: &mut [Value], key: &str) -> Vec<Value> {
    answers.iter_mut().flat_map(|answer| items(answer, key)).collect()
}

/// The newest `limit` items. The cursor is a time, so the items of one millisecond stay on one page.
pub fn page(mut pages: Vec<Value>, key: &str, limit: usize) -> Value {
    // A node with more to give may have more items of this time, and of any earlier time.
    let cut_short = pages.iter().filter(|page| !page["next"].is_null());
    let horizon = cut_short.filter_map(|page| page[key].as_array()?.last().map(created_at)).max();
    let mut all = joined(&mut pages, key);
    all.sort_by_cached_key(|item| Reverse(created_at(item)));
    let certain = all.iter().take_while(|item| Some(created_at(item)) > horizon).count();
    let last = all.get(limit.min(certain).saturating_sub(1)).map(created_at);
    let count = all.iter().take_while(|item| Some(created_at(item)) >= last).count();
    let next = if count < all.len() || horizon.is_some() { last } else { None };
    all.truncate(count);
    json!({key: all, "next": next})
}

/// Scores do not compare between nodes, so each node's best result comes first, and then each node's second.
pub fn search(answers: Vec<Value>, limit: usize) -> Value {
    let ranked =
        answers.into_iter().flat_map(|mut answer| items(&mut answer, "results").into_iter().enumerate());
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by_key(|(rank, found)| (*rank, Reverse(created_at(&found["run"]))));
    json!({"results": ranked.into_iter().take(limit).map(|(_, found)| found).collect::<Vec<_>>()})
}

pub fn usage(answers: Vec<Value>) -> serde_json::Result<UsageReport> {
    let mut days: BTreeMap<_, UsageDay> = BTreeMap::new();
    let mut budgets: BTreeMap<_, DailyBudget> = BTreeMap::new();
    let mut total = Default::default();
    for answer in answers {
        let report: UsageReport = serde_json::from_value(answer)?;
        total = report.total + total;
        for day in report.days {
            let key = (day.day.clone(), day.agent.clone(), day.adapter.clone());
            let add = |sum: &mut UsageDay| {
                sum.runs = sum.runs.saturating_add(day.runs);
                sum.usage = sum.usage + day.usage;
            };
            days.entry(key).and_modify(add).or_insert(day);
        }
        for budget in report.budgets {
            let add = |sum: &mut DailyBudget| sum.spent = sum.spent + budget.spent;
            budgets.entry(budget.table.clone()).and_modify(add).or_insert(budget);
        }
    }
    Ok(UsageReport { budgets: budgets.into_values().collect(), days: days.into_values().collect(), total })
}

pub fn collected(mut answers: Vec<Value>) -> Value {
    let sum =
        |key: &str| answers.iter().filter_map(|answer| answer[key].as_u64()).fold(0, u64::saturating_add);
    let (retained, bytes) = (sum("retained"), sum("bytes"));
    json!({
        "dryRun": answers.iter().any(|answer| answer["dryRun"] == true),
        "runs": joined(&mut answers, "runs"),
        "tasks": joined(&mut answers, "tasks"),
        "retained": retained,
        "bytes": bytes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What a node answers, whose runs were made at `times`.
    fn node_page(times: &[i64], before: Option<i64>, limit: usize) -> Value {
        let left: Vec<_> = times.iter().filter(|time| before.is_none_or(|before| **time < before)).collect();
        let runs = left.iter().take(limit).map(|time| json!({"createdAt": Timestamp::from_millis(**time)}));
        json!({"runs": runs.collect::<Vec<_>>(), "next": (left.len() > limit).then_some(1)})
    }

    #[test]
    fn paging_gives_every_run_once_and_newest_first() {
        let nodes: [&[i64]; 3] = [&[90, 80, 80, 70, 20, 10], &[], &[85, 80, 30, 30, 25, 24, 23, 5]];
        for limit in 1..20 {
            let (mut seen, mut before) = (Vec::new(), None);
            loop {
                let pages = nodes.iter().map(|times| node_page(times, before, limit + 1)).collect();
                let mut merged = page(pages, "runs", limit);
                seen.extend(items(&mut merged, "runs").iter().map(created_at));
                before = merged["next"].as_i64();
                if before.is_none() {
                    break;
                }
            }
            assert_eq!(seen, [90, 85, 80, 80, 80, 70, 30, 30, 25, 24, 23, 20, 10, 5], "by {limit}");
        }
        assert_eq!(page(Vec::new(), "runs", 5), json!({"runs": [], "next": null}));
    }
}
