//! Each database's schema, as the steps that build it. A released step is never changed; the next one is added.

use rusqlite::{Connection, params};

use super::summary::{AgentColumns, unreadable};

pub type Migration = fn(&Connection) -> rusqlite::Result<()>;

pub const INDEX: [Migration; 4] = [
    |database| database.execute_batch(INDEX_TABLES),
    encode_agent_text,
    |database| database.execute_batch(CHECKPOINT_COLUMNS),
    |database| database.execute_batch(AUDIT_COLUMNS),
];
pub const SEARCH: [Migration; 1] = [|database| database.execute_batch(SEARCH_TABLES)];

const INDEX_TABLES: &str = "
    CREATE TABLE runs (
        serial   INTEGER PRIMARY KEY,
        id       TEXT NOT NULL UNIQUE,
        caller   INTEGER NOT NULL,
        key      TEXT,
        digest   TEXT NOT NULL,
        user     TEXT NOT NULL,
        state    TEXT NOT NULL,
        ended_at INTEGER,
        bytes    INTEGER NOT NULL,
        run      TEXT NOT NULL,
        adapter  TEXT,
        agent    TEXT,
        session  TEXT
    ) STRICT;
    CREATE INDEX runs_by_adapter ON runs (ended_at) WHERE adapter IS NOT NULL;
    CREATE INDEX runs_by_agent ON runs (agent) WHERE agent IS NOT NULL;
    CREATE INDEX runs_by_session ON runs (session) WHERE session IS NOT NULL;
    CREATE INDEX runs_by_caller ON runs (caller);
    CREATE INDEX runs_by_state ON runs (state);
    CREATE INDEX runs_by_key ON runs (caller, key) WHERE key IS NOT NULL;
    CREATE INDEX runs_by_end ON runs (ended_at, caller, bytes, id) WHERE ended_at IS NOT NULL;

    CREATE TABLE labels (
        serial INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        name   TEXT NOT NULL,
        value  TEXT NOT NULL,
        PRIMARY KEY (serial, name)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX labels_by_value ON labels (name, value);

    CREATE TABLE lifecycle (
        cursor INTEGER PRIMARY KEY,
        serial INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        stage  INTEGER NOT NULL,
        caller INTEGER NOT NULL,
        event  TEXT NOT NULL,
        UNIQUE (serial, stage)
    ) STRICT;
    CREATE INDEX lifecycle_by_caller ON lifecycle (caller);
";

/// `checkpoint_of` is a digest of the user and the workspace. Retention reads only the index.
const CHECKPOINT_COLUMNS: &str = "
    ALTER TABLE runs ADD COLUMN checkpoint_of TEXT;
    ALTER TABLE runs ADD COLUMN checkpoint_bytes INTEGER;
    DROP INDEX runs_by_end;
    CREATE INDEX runs_by_end ON runs (ended_at, caller, bytes, id, checkpoint_of, checkpoint_bytes) WHERE ended_at IS NOT NULL;
";

/// The daemon fills these in for each run without `created_at`, from its spec. A fact is the digest of a host that the run
/// reached, or of a secret's name.
const AUDIT_COLUMNS: &str = "
    ALTER TABLE runs ADD COLUMN created_at INTEGER;
    ALTER TABLE runs ADD COLUMN cache_write_tokens REAL;
    ALTER TABLE runs ADD COLUMN thinking_tokens REAL;
    ALTER TABLE runs ADD COLUMN estimated INTEGER;
    ALTER TABLE runs ADD COLUMN partial INTEGER;
    ALTER TABLE runs ADD COLUMN unpriced INTEGER;
    CREATE INDEX runs_unfilled ON runs (id) WHERE created_at IS NULL;
    DROP INDEX runs_by_adapter;
    CREATE INDEX runs_by_usage ON runs (ended_at) WHERE adapter IS NOT NULL OR input_tokens IS NOT NULL;

    CREATE TABLE facts (
        serial INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        fact   TEXT NOT NULL,
        PRIMARY KEY (serial, fact)
    ) STRICT, WITHOUT ROWID;
    CREATE INDEX facts_by_digest ON facts (fact);
";

/// A document's rowid is its run's serial. `reached` is the cursor of the last ended run that has one.
const SEARCH_TABLES: &str = "
    CREATE VIRTUAL TABLE documents USING fts5 (id UNINDEXED, owner, prompt, command, result, messages, output);
    CREATE TABLE reached (cursor INTEGER NOT NULL) STRICT;
    INSERT INTO reached VALUES (0);
";

/// The first version kept each run as JSON, and its session id as it was. SQLite only copies that text out here. The
/// index of sessions goes first, so that SQLite compares none of them.
fn encode_agent_text(database: &Connection) -> rusqlite::Result<()> {
    database.execute_batch(
        "PRAGMA secure_delete = ON;
         DROP INDEX runs_by_session;
         ALTER TABLE runs ADD COLUMN input_tokens REAL;
         ALTER TABLE runs ADD COLUMN cached_input_tokens REAL;
         ALTER TABLE runs ADD COLUMN output_tokens REAL;
         ALTER TABLE runs ADD COLUMN cost_usd REAL;",
    )?;
    let serials: Vec<i64> = database
        .prepare("SELECT serial FROM runs")?
        .query_map([], |row| row.get(0))?
        .collect::<Result<_, _>>()?;
    let mut read = database.prepare("SELECT run FROM runs WHERE serial = ?")?;
    let mut write = database.prepare(
        "UPDATE runs SET run = ?, session = ?, input_tokens = ?, cached_input_tokens = ?, output_tokens = ?, cost_usd = ?
         WHERE serial = ?",
    )?;
    for serial in serials {
        let json: String = read.query_row([serial], |row| row.get(0))?;
        let run = serde_json::from_str(&json).map_err(|error| unreadable(0, error))?;
        let AgentColumns { run, session, tokens: [input, cached, output], cost_usd } =
            AgentColumns::of(&run)?;
        write.execute(params![run, session, input, cached, output, cost_usd, serial])?;
    }
    database.execute_batch("CREATE INDEX runs_by_session ON runs (session) WHERE session IS NOT NULL;")
}

pub const SCHEMA_VERSION: u32 = INDEX.len() as u32;

pub fn version(database: &Connection) -> rusqlite::Result<u32> {
    database.pragma_query_value(None, "user_version", |row| row.get(0))
}

/// Each step commits together with its number, so a crash leaves a version that is whole.
pub fn apply(database: &mut Connection, steps: &[Migration]) -> rusqlite::Result<()> {
    for (step, number) in steps.iter().zip(1u32..).skip(version(database)? as usize) {
        let transaction = database.transaction()?;
        step(&transaction)?;
        transaction.pragma_update(None, "user_version", number)?;
        transaction.commit()?;
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_step_runs_once_and_a_failed_one_leaves_no_trace() {
        let mut database = Connection::open_in_memory().unwrap();
        let first: Migration = |it| it.execute_batch("CREATE TABLE t (n); INSERT INTO t VALUES (1);");
        apply(&mut database, &[first]).unwrap();
        assert!(
            apply(&mut database, &[first, |it| it.execute_batch("INSERT INTO t VALUES (10); nonsense")])
                .is_err()
        );
        assert_eq!(version(&database).unwrap(), 1);
        apply(&mut database, &[first, |it| it.execute_batch("INSERT INTO t VALUES (2)")]).unwrap();
        let sum: i64 = database.query_row("SELECT sum(n) FROM t", [], |row| row.get(0)).unwrap();
        assert_eq!((version(&database).unwrap(), sum), (2, 3));
    }
}
