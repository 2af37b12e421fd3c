//! The calls that show what a run changed, and undo it.

use std::path::PathBuf;

use url::form_urlencoded::Serializer;

use super::{
    error::Error,
    link::{ApiCall, Client},
    of_run,
};
use crate::model::{ChangeList, Diff, UndoRequest, Undone};

impl Client {
    /// What a run has changed at or below `paths`, or everywhere if there are none. With a `turn`, only in that turn.
    pub async fn changes(
        &self,
        run: &str,
        paths: &[PathBuf],
        turn: Option<u32>,
    ) -> Result<ChangeList, Error> {
        self.once(ApiCall::get(of_run(run, &format!("/changes?{}", query(paths, turn))))).await
    }

    /// The same as a patch.
    pub async fn diff(&self, run: &str, paths: &[PathBuf], turn: Option<u32>) -> Result<Diff, Error> {
        self.once(ApiCall::get(of_run(run, &format!("/diff?{}", query(paths, turn))))).await
    }

    pub async fn undo(&self, run: &str, request: &UndoRequest) -> Result<Undone, Error> {
        self.once(ApiCall::post(of_run(run, "/undo")).json(request)?).await
    }
}

fn query(paths: &[PathBuf], turn: Option<u32>) -> String {
    Serializer::new(String::new())
        .extend_pairs(paths.iter().map(|path| ("path", path.to_string_lossy())))
        .extend_pairs(turn.map(|turn| ("turn", turn.to_string())))
        .finish()
}
