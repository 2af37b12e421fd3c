//! What the index knows of agents' sessions, and of what they used.

use rusqlite::params;

use super::{Index, StoreError, index::id_in, index::to_json, listing::has_labels, summary::text_digest};
use crate::model::{RunFilter, RunId, Timestamp, Usage, UsageDay};

impl Index {
    /// The last run so far of a session.
    pub fn last_in_session(
        &self,
        session: &str,
        adapter: &str,
        user: &str,
    ) -> Result<Option<RunId>, StoreError> {
        let sql =
            "SELECT id FROM runs WHERE session = ? AND adapter = ? AND user = ? ORDER BY serial DESC LIMIT 1";
        let found: Vec<_> =
            self.rows(sql, params![text_digest(session), adapter, user], |row| id_in(row, 0))?;
        Ok(found.into_iter().next())
    }

    pub fn has_agent(&self, caller: Option<u32>, agent: &str) -> Result<bool, StoreError> {
        let sql = "SELECT id FROM runs WHERE agent = ?1 AND (?2 IS NULL OR caller = ?2) LIMIT 1";
        self.rows(sql, params![agent, caller], |row| id_in(row, 0)).map(|found: Vec<_>| !found.is_empty())
    }

    /// By the day on which each run ended. Each run has only its own share of its session, so they add up. Of `filter`,
    /// this takes `since`, `agent` and `labels`. It leaves out the runs with the serials in `without`.
    pub fn usage(
        &self,
        caller: Option<u32>,
        filter: &RunFilter,
        without: &[u64],
    ) -> Result<Vec<UsageDay>, StoreError> {
        // `total` cannot overflow, whatever an agent has claimed.
        let sql = format!(
            "SELECT date(ended_at / 1000, 'unixepoch') AS day, agent, coalesce(adapter, 'command'), count(*),
                    total(input_tokens), total(cached_input_tokens), total(output_tokens), round(sum(cost_usd), 9),
                    total(cache_write_tokens), total(thinking_tokens), total(estimated), total(partial), total(unpriced)
             FROM runs
             WHERE (adapter IS NOT NULL OR input_tokens IS NOT NULL) AND ended_at >= ?1 AND (?2 IS NULL OR caller = ?2)
                   AND (?3 IS NULL OR agent = ?3) AND serial NOT IN (SELECT value FROM json_each(?4)) AND {}
             GROUP BY day, agent, adapter",
            has_labels(5, &filter.labels)
        );
        let since = filter.since.map_or(0, Timestamp::as_millis);
        self.rows(
            &sql,
            params![since, caller, filter.agent, to_json(&without)?, to_json(&filter.labels)?],
            |row| {
                let tokens = |column| row.get::<_, f64>(column).map(|count| count as u64);
                let usage = Usage {
                    input_tokens: tokens(4)?,
                    cached_input_tokens: tokens(5)?,
                    output_tokens: tokens(6)?,
                    cost_usd: row.get(7)?,
                    cache_write_tokens: tokens(8)?,
                    thinking_tokens: tokens(9)?,
                    estimated: tokens(10)? > 0,
                    partial: tokens(11)? > 0,
                    unpriced: tokens(12)? > 0,
                };
                Ok(UsageDay {
                    day: row.get(0)?,
                    agent: row.get(1)?,
                    adapter: row.get(2)?,
                    runs: row.get(3)?,
                    usage,
                })
            },
        )
    }
}
