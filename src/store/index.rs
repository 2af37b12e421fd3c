//! The SQLite index: finds runs by id, caller, state and label, and keeps the stream of lifecycle events.
//!
//! Wherever a query takes a `caller`, `None` means everyone's runs.

use std::{
    collections::HashSet,
    mem,
    path::{Path, PathBuf},
};

use parking_lot::{Mutex, MutexGuard};
use rusqlite::{Connection, OptionalExtension, Transaction, params, params_from_iter};
use serde::de::DeserializeOwned;

use super::{
    StoreError, database,
    listing::{Labels, has_labels, listing, signed},
    migrations,
    summary::text_digest,
    summary::{AgentColumns, run_in, unreadable},
};
use crate::model::{Lifecycle, Run, RunFilter, RunId, Spec, Stage, State, Timestamp, hex_digest};

pub struct Index(Mutex<Connection>, PathBuf);

pub struct IndexRow {
    pub serial: u64,
    pub run: Run,
}

/// An ended run, as retention sees it.
#[derive(Clone, Debug)]
pub struct Kept {
    pub id: RunId,
    pub caller: u32,
    pub ended_at: Timestamp,
    /// Of its files, and of what its checkpoints added to earlier ones.
    pub bytes: u64,
    /// A name for its workspace, and the size of its largest checkpoint.
    pub checkpoint: Option<(String, u64)>,
}

impl Kept {
    /// `bytes` are those of the run's files.
    pub fn of(spec: &Spec, run: &Run, bytes: u64) -> Self {
        // A keeper gave these numbers, and sums of them must not overflow.
        let bounded = |bytes: u64| bytes.min(1 << 48);
        let place =
            || hex_digest(&[&spec.user.uid.to_le_bytes(), spec.workspace().as_os_str().as_encoded_bytes()]);
        Self {
            id: run.id.clone(),
            caller: spec.caller_uid,
            ended_at: run.ended_at.unwrap_or(run.created_at),
            bytes: bytes + run.checkpoints.map_or(0, |it| bounded(it.added_bytes)),
            checkpoint: run.checkpoints.map(|it| (place(), bounded(it.bytes))),
        }
    }
}

/// An ended run, and its place among all that have ended.
pub struct Ended {
    pub cursor: u64,
    pub serial: u64,
    pub caller: u32,
    pub run: Run,
}

impl Index {
    pub fn open(path: &Path) -> Result<Self, StoreError> {
        Ok(Self(database::open(path, &migrations::INDEX)?.into(), path.into()))
    }

    /// Empties one that is damaged. Only for a daemon that is starting.
    pub fn start_afresh(&self) -> Result<(), StoreError> {
        database::start_afresh(&mut self.database(), &self.1, &migrations::INDEX)
    }

    /// An empty one, to be filled and then to [`Self::adopt`].
    pub fn successor(&self) -> Result<Self, StoreError> {
        Ok(Self(database::successor(&self.1, &migrations::INDEX)?.into(), self.1.clone()))
    }

    /// Removes the files of a successor that has been dropped.
    pub fn discard_successor(&self) {
        database::discard_successor(&self.1);
    }

    /// Becomes `successor`, after `complete` has added to that what changed meanwhile. Nothing is recorded here
    /// in between. `complete` is given the successor, and then this index as it is.
    pub fn adopt(
        &self,
        successor: Self,
        complete: impl FnOnce(&Self, &Self) -> Result<(), StoreError>,
    ) -> Result<(), StoreError> {
        let mut own = self.database();
        let lent = Self(mem::replace(&mut *own, Connection::open_in_memory()?).into(), self.1.clone());
        let completed = complete(&successor, &lent);
        *own = lent.into_connection();
        completed?;
        database::replace(&mut own, &self.1, successor.into_connection(), &migrations::INDEX)
    }

    fn into_connection(self) -> Connection {
        self.0.into_inner()
    }

    fn database(&self) -> MutexGuard<'_, Connection> {
        self.0.lock()
    }

    /// Empties the journal, which holds earlier versions of pages.
    pub fn flush(&self) -> Result<(), StoreError> {
        database::flush(&self.database())
    }

    pub fn release_memory(&self) {
        if let Some(database) = self.0.try_lock() {
            let _ = database.release_memory();
        }
    }

    pub(super) fn rows<T, C: FromIterator<T>>(
        &self,
        sql: &str,
        values: impl rusqlite::Params,
        read: impl FnMut(&rusqlite::Row) -> rusqlite::Result<T>,
    ) -> Result<C, StoreError> {
        Ok(self.database().prepare_cached(sql)?.query_map(values, read)?.collect::<Result<_, _>>()?)
    }

    /// Records a run as it is now, and each stage that it has reached since it was last recorded.
    pub fn record(&self, spec: &Spec, run: &Run, bytes: u64) -> Result<(), StoreError> {
        let AgentColumns { run: encoded, session, tokens: [input, cached, output], cost_usd } =
            AgentColumns::of(run)?;
        let Kept { bytes, checkpoint, .. } = Kept::of(spec, run, bytes);
        let (checkpoint_of, checkpoint_bytes) = checkpoint.unzip();
        let usage = run.usage.unwrap_or_default();
        let mut database = self.database();
        let transaction = database.transaction()?;
        let state = run.state.to_string();
        let ended_at = run.ended_at.map(Timestamp::as_millis);
        let Spec { serial, id, caller_uid, idempotency_key, digest, .. } = spec;
        transaction
            .prepare_cached(
                "INSERT INTO runs VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?) ON CONFLICT (id) DO UPDATE
                 SET state = excluded.state, ended_at = excluded.ended_at, bytes = excluded.bytes, run = excluded.run,
                     session = excluded.session, input_tokens = excluded.input_tokens,
                     cached_input_tokens = excluded.cached_input_tokens, output_tokens = excluded.output_tokens,
                     cost_usd = excluded.cost_usd, checkpoint_of = excluded.checkpoint_of,
                     checkpoint_bytes = excluded.checkpoint_bytes, created_at = excluded.created_at,
                     cache_write_tokens = excluded.cache_write_tokens, thinking_tokens = excluded.thinking_tokens,
                     estimated = excluded.estimated, partial = excluded.partial, unpriced = excluded.unpriced",
            )?
            .execute(params![serial, id.as_str(), caller_uid, idempotency_key, digest, run.user, state, ended_at, bytes, encoded,
                run.adapter, run.agent, session, input, cached, output, cost_usd, checkpoint_of, checkpoint_bytes,
                run.created_at.as_millis(), usage.cache_write_tokens as f64, usage.thinking_tokens as f64, usage.estimated,
                usage.partial, usage.unpriced])?;
        for (name, value) in &spec.labels {
            transaction
                .prepare_cached("INSERT OR IGNORE INTO labels VALUES (?, ?, ?)")?
                .execute(params![serial, name, value])?;
        }
        for fact in run.facts() {
            transaction
                .prepare_cached("INSERT OR IGNORE INTO facts VALUES (?, ?)")?
                .execute(params![serial, text_digest(&fact)])?;
        }
        record_stages(&transaction, spec, run)?;
        Ok(transaction.commit()?)
    }

    /// Whether the run is there, and is `caller`'s.
    pub fn is_visible_to(&self, id: &RunId, caller: Option<u32>) -> Result<bool, StoreError> {
        let sql = "SELECT 1 FROM runs WHERE id = ?1 AND (?2 IS NULL OR caller = ?2)";
        Ok(self.database().prepare_cached(sql)?.exists(params![id.as_str(), caller])?)
    }

    /// Returns the serials that the runs had. One transaction writes each page once, which a full disk needs.
    pub fn remove(&self, ids: &[&RunId]) -> Result<Vec<u64>, StoreError> {
        let mut database = self.database();
        let transaction = database.transaction()?;
        let mut serials = Vec::new();
        for id in ids {
            let mut delete = transaction.prepare_cached("DELETE FROM runs WHERE id = ? RETURNING serial")?;
            for serial in delete.query_map([id.as_str()], |row| row.get(0))? {
                serials.push(serial?);
            }
        }
        transaction.commit()?;
        Ok(serials)
    }

    /// In the order in which they ended.
    pub fn ended_after(&self, cursor: u64, limit: usize) -> Result<Vec<Ended>, StoreError> {
        let sql = "SELECT cursor, serial, runs.caller, run FROM lifecycle JOIN runs USING (serial)
                   WHERE cursor > ? AND stage = ? ORDER BY cursor LIMIT ?";
        self.rows(sql, params![signed(cursor), Stage::Ended as u8, limit], |row| {
            Ok(Ended { cursor: row.get(0)?, serial: row.get(1)?, caller: row.get(2)?, run: run_in(row, 3)? })
        })
    }

    pub fn last_serial(&self) -> Result<u64, StoreError> {
        Ok(self.database().query_row("SELECT coalesce(max(serial), 0) FROM runs", [], |row| row.get(0))?)
    }

    pub fn ids(&self, ended: bool) -> Result<HashSet<RunId>, StoreError> {
        self.rows("SELECT id FROM runs WHERE (ended_at IS NOT NULL) = ?", [ended], |row| id_in(row, 0))
    }

    /// The runs that an older version recorded, and that lack what it did not know of.
    pub fn unfilled(&self) -> Result<Vec<RunId>, StoreError> {
        self.rows("SELECT id FROM runs WHERE created_at IS NULL", [], |row| id_in(row, 0))
    }

    /// The serials of the runs that have all these labels.
    pub fn labelled(&self, caller: Option<u32>, labels: &Labels) -> Result<Vec<u64>, StoreError> {
        let sql = format!(
            "SELECT serial FROM runs WHERE (?1 IS NULL OR caller = ?1) AND {}",
            has_labels(2, labels)
        );
        self.rows(&sql, params![caller, to_json(&labels)?], |row| row.get(0))
    }

    /// What a caller's runs take that ended after `time`.
    pub fn bytes_since(&self, caller: u32, time: Timestamp) -> Result<u64, StoreError> {
        let sql = "SELECT total(bytes) FROM runs WHERE ended_at > ? AND caller = ?";
        Ok(self.database().query_row(sql, params![time.as_millis(), caller], |row| row.get::<_, f64>(0))?
            as u64)
    }

    pub fn serials(&self) -> Result<HashSet<u64>, StoreError> {
        self.rows("SELECT serial FROM runs", [], |row| row.get(0))
    }

    /// The first few runs whose id starts with `prefix`.
    pub fn ids_starting(&self, prefix: &str, caller: Option<u32>) -> Result<Vec<RunId>, StoreError> {
        let sql =
            "SELECT id FROM runs WHERE id >= ?1 AND id < ?1 || 'g' AND (?2 IS NULL OR caller = ?2) LIMIT 5";
        self.rows(sql, params![prefix, caller], |row| id_in(row, 0))
    }

    /// With its serial.
    pub fn newest_of(&self, caller: u32) -> Result<Option<(u64, RunId)>, StoreError> {
        let sql = "SELECT serial, id FROM runs WHERE caller = ? ORDER BY serial DESC LIMIT 1";
        let read = |row: &rusqlite::Row| Ok((row.get(0)?, id_in(row, 1)?));
        Ok(self.database().prepare_cached(sql)?.query_row([caller], read).optional()?)
    }

    pub fn get(&self, id: &RunId) -> Result<Option<Run>, StoreError> {
        let sql = "SELECT run FROM runs WHERE id = ?";
        Ok(self.database().prepare_cached(sql)?.query_row([id.as_str()], |row| run_in(row, 0)).optional()?)
    }

    /// The run that `caller` made with this idempotency key, and its request's digest.
    pub fn with_key(&self, caller: u32, key: &str) -> Result<Option<(RunId, String)>, StoreError> {
        let sql = "SELECT id, digest FROM runs WHERE caller = ? AND key = ?";
        let read = |row: &rusqlite::Row| Ok((id_in(row, 0)?, row.get(1)?));
        Ok(self.database().prepare_cached(sql)?.query_row(params![caller, key], read).optional()?)
    }

    /// Ended runs that pass the filter, newest first: `limit` of them, or one more than pass `bytes`.
    pub fn list_ended(
        &self,
        caller: Option<u32>,
        filter: &RunFilter,
        limit: usize,
        bytes: usize,
    ) -> Result<Vec<IndexRow>, StoreError> {
        let (sql, values) = listing(caller, filter, limit);
        let database = self.database();
        let mut query = database.prepare_cached(&sql)?;
        let mut found = query.query(params_from_iter(values))?;
        let mut rows = Vec::new();
        let mut used = 0;
        while let Some(row) = found.next()? {
            let run = run_in(row, 1)?;
            let full = used > bytes;
            used += run.weight();
            rows.push(IndexRow { serial: row.get(0)?, run });
            if full {
                break;
            }
        }
        Ok(rows)
    }

    pub fn lifecycle(
        &self,
        caller: Option<u32>,
        labels: &Labels,
        after: u64,
        limit: usize,
    ) -> Result<Vec<Lifecycle>, StoreError> {
        let labelled = has_labels(4, labels);
        let whose = if caller.is_some() { "caller = ?1" } else { "?1 IS NULL" };
        let sql = format!(
            "SELECT event FROM lifecycle WHERE {whose} AND cursor > ?2 AND {labelled} ORDER BY cursor LIMIT ?3"
        );
        self.rows(&sql, params![caller, signed(after), limit, to_json(&labels)?], |row| json_in(row, 0))
    }

    /// Every ended run, the last to end first.
    pub fn kept(&self) -> Result<Vec<Kept>, StoreError> {
        let sql = "SELECT id, caller, ended_at, bytes, checkpoint_of, checkpoint_bytes FROM runs
                   WHERE ended_at IS NOT NULL ORDER BY ended_at DESC";
        self.rows(sql, [], |row| {
            let ended_at = Timestamp::from_millis(row.get(2)?);
            let checkpoint = Option::zip(row.get(4)?, row.get(5)?);
            Ok(Kept { id: id_in(row, 0)?, caller: row.get(1)?, ended_at, bytes: row.get(3)?, checkpoint })
        })
    }
}

fn record_stages(transaction: &Transaction, spec: &Spec, run: &Run) -> rusqlite::Result<()> {
    let last: u64 = transaction
        .prepare_cached("SELECT coalesce(max(cursor), 0) FROM lifecycle")?
        .query_row([], |row| row.get(0))?;
    // Cursors follow the clock, so that they keep rising even when the index is built anew. A caller with an
    // old cursor may then see an event again, and never misses one.
    let first = (last + 1).max(Timestamp::now().as_millis() as u64 * 1000);
    let stages = [
        (Stage::Queued, State::Queued, Some(run.created_at)),
        (Stage::Started, State::Running, run.started_at),
        (Stage::Ended, run.state, run.ended_at),
    ];
    for ((stage, state, time), cursor) in stages.into_iter().zip(first..) {
        let Some(time) = time else { continue };
        let mut event = Lifecycle {
            cursor,
            time,
            stage,
            run_id: run.id.clone(),
            state,
            reason: None,
            exit_code: None,
            signal: None,
            labels: run.labels.clone(),
            task: run.task.clone(),
        };
        if stage == Stage::Ended {
            event.reason = run.reason;
            event.exit_code = run.exit_code;
            event.signal = run.signal;
        }
        transaction
            .prepare_cached("INSERT OR IGNORE INTO lifecycle VALUES (?, ?, ?, ?, ?)")?
            .execute(params![cursor, spec.serial, stage as u8, spec.caller_uid, to_json(&event)?])?;
    }
    Ok(())
}

pub(super) fn to_json(value: &impl serde::Serialize) -> rusqlite::Result<String> {
    serde_json::to_string(value).map_err(|error| rusqlite::Error::ToSqlConversionFailure(error.into()))
}

fn json_in<T: DeserializeOwned>(row: &rusqlite::Row, column: usize) -> rusqlite::Result<T> {
    serde_json::from_str(row.get_ref(column)?.as_str()?).map_err(|error| unreadable(column, error))
}

pub(super) fn id_in(row: &rusqlite::Row, column: usize) -> rusqlite::Result<RunId> {
    row.get_ref(column)?.as_str()?.parse().map_err(|error| unreadable(column, error))
}

#[cfg(test)]
mod tests {
    use rusqlite::StatementStatus;

    use super::*;

    #[test]
    fn a_page_takes_no_more_steps_as_successes_pile_up() {
        let steps = |stored: u32, caller, states: &[State]| {
            let mut database = Connection::open_in_memory().unwrap();
            migrations::apply(&mut database, &migrations::INDEX).unwrap();
            let fill = "WITH RECURSIVE n(i) AS (VALUES (1) UNION ALL SELECT i + 1 FROM n WHERE i < ?)
                INSERT INTO runs (id, caller, digest, user, state, ended_at, bytes, run)
                SELECT i, 7, '', '', 'succeeded', i, 0, '' FROM n";
            database.execute(fill, [stored]).unwrap();
            let (sql, values) =
                listing(caller, &RunFilter { states: states.into(), ..RunFilter::default() }, 50);
            let mut query = database.prepare(&sql).unwrap();
            for row in query.query_map(params_from_iter(values), |_| Ok(())).unwrap() {
                row.unwrap();
            }
            query.get_status(StatementStatus::VmStep)
        };
        let filters =
            [&[][..], &[State::Queued, State::Running], &[State::Failed], &[State::Succeeded, State::Lost]];
        for (caller, states) in [None, Some(7)].into_iter().flat_map(|caller| filters.map(|it| (caller, it)))
        {
            assert_eq!(steps(100, caller, states), steps(2000, caller, states), "{caller:?} {states:?}");
        }
    }
}
