//! How a run is written in the index. A run holds its agent's text, and the daemon may be root, so SQLite gets only
//! what it cannot misread: base64 to store, digests to compare, and numbers to add up.

use base64::{Engine, engine::general_purpose::STANDARD_NO_PAD as BASE64};
use ring::digest::{SHA256, digest};
use rusqlite::{Error, Result, Row, types::Type};

use crate::model::Run;

/// The columns that come from what an agent said.
pub struct AgentColumns {
    pub run: String,
    pub session: Option<String>,
    /// Input, cached input and output.
    pub tokens: [Option<f64>; 3],
    pub cost_usd: Option<f64>,
}

impl AgentColumns {
    pub fn of(run: &Run) -> Result<Self> {
        let json = serde_json::to_vec(run).map_err(|error| Error::ToSqlConversionFailure(error.into()))?;
        let mut columns = Self {
            run: BASE64.encode(json),
            session: run.session_id.as_deref().map(text_digest),
            tokens: [None; 3],
            cost_usd: None,
        };
        if let Some(usage) = &run.usage {
            let counts = [usage.input_tokens, usage.cached_input_tokens, usage.output_tokens];
            columns.tokens = counts.map(|count| Some(count as f64));
            columns.cost_usd = usage.cost_usd.filter(|cost| cost.is_finite());
        }
        Ok(columns)
    }
}

pub fn text_digest(text: &str) -> String {
    BASE64.encode(digest(&SHA256, text.as_bytes()))
}

pub fn run_in(row: &Row, column: usize) -> Result<Run> {
    let json = BASE64.decode(row.get_ref(column)?.as_str()?).map_err(|error| unreadable(column, error))?;
    let run: Run = serde_json::from_slice(&json).map_err(|error| unreadable(column, error))?;
    Ok(Run { workspace: run.workspace().into(), ..run })
}

pub fn unreadable(column: usize, error: impl std::error::Error + Send + Sync + 'static) -> Error {
    Error::FromSqlConversionFailure(column, Type::Text, error.into())
}
