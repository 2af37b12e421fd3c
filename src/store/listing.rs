//! The SQL that finds runs by a caller's filters.

use rusqlite::types::Value;

use super::summary::text_digest;
use crate::model::{RunFilter, State};

/// Each is a name, and the value that it must have if there is one.
pub type Labels = [(String, Option<String>)];

/// The condition that a row's `serial` has all of `labels`, which are the parameter with this `number`, as JSON.
pub fn has_labels(number: usize, labels: &Labels) -> String {
    let mut conditions = vec![format!("?{number} IS NOT NULL")];
    for at in 0..labels.len() {
        let [name, value] = [0, 1].map(|part| format!("(?{number} ->> '$[{at}][{part}]')"));
        conditions.push(format!("serial IN (SELECT serial FROM labels WHERE name = {name} AND ({value} IS NULL OR value = {value}))"));
    }
    conditions.join(" AND ")
}

/// The query for ended runs, and its values.
pub fn listing(caller: Option<u32>, filter: &RunFilter, limit: usize) -> (String, Vec<Value>) {
    let mut sql = String::from("SELECT serial, run FROM runs WHERE +ended_at IS NOT NULL");
    let mut values: Vec<Value> = Vec::new();
    let mut require = |condition: &str, more: Vec<Value>| {
        sql = format!("{sql} AND {condition}");
        values.extend(more);
    };
    if let Some(caller) = caller {
        // The `+` keeps SQLite from going through all of the caller's runs for the few in these states.
        let are_few = !filter.states.is_empty() && !filter.states.contains(&State::Succeeded);
        require(if are_few { "+caller = ?" } else { "caller = ?" }, vec![caller.into()]);
    }
    if let Some(after) = filter.after {
        require("serial < ?", vec![signed(after).into()]);
    }
    for (condition, time) in [("+ended_at >= ?", filter.since), ("created_at < ?", filter.until)] {
        if let Some(time) = time {
            require(condition, vec![time.as_millis().into()]);
        }
    }
    for (condition, value) in
        [("user = ?", &filter.user), ("agent = ?", &filter.agent), ("adapter = ?", &filter.adapter)]
    {
        if let Some(value) = value {
            require(condition, vec![value.clone().into()]);
        }
    }
    if !filter.states.is_empty() {
        let states: Vec<Value> = filter.states.iter().map(|state| state.to_string().into()).collect();
        require(&format!("state IN ({})", vec!["?"; states.len()].join(", ")), states);
    }
    for facts in filter.facts() {
        let condition = format!(
            "serial IN (SELECT serial FROM facts WHERE fact IN ({}))",
            vec!["?"; facts.len()].join(", ")
        );
        require(&condition, facts.iter().map(|fact| text_digest(fact).into()).collect());
    }
    for (name, value) in &filter.labels {
        let named = "serial IN (SELECT serial FROM labels WHERE name = ?";
        match value {
            Some(value) => {
                require(&format!("{named} AND value = ?)"), vec![name.clone().into(), value.clone().into()])
            }
            None => require(&format!("{named})"), vec![name.clone().into()]),
        }
    }
    values.push(signed(limit as u64).into());
    (sql + " ORDER BY serial DESC LIMIT ?", values)
}

pub fn signed(number: u64) -> i64 {
    number.try_into().unwrap_or(i64::MAX)
}
