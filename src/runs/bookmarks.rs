//! Remembers where recent pages of events ended, so that paging through a long log does not read it from the start
//! each time.

use std::collections::VecDeque;

use parking_lot::Mutex;

use crate::{ipc::log::Position, model::RunId};

const MAX_BOOKMARKS: usize = 256;

#[derive(Default)]
pub struct Bookmarks(Mutex<VecDeque<(RunId, Position)>>);

impl Bookmarks {
    pub fn nearest(&self, id: &RunId, after: u64) -> Position {
        let marks = self.0.lock();
        let usable = marks.iter().filter(|(marked, position)| marked == id && position.seq <= after);
        usable.map(|(_, position)| *position).max_by_key(|position| position.seq).unwrap_or_default()
    }

    pub fn add(&self, id: RunId, position: Position) {
        let mut marks = self.0.lock();
        marks.truncate(MAX_BOOKMARKS - 1);
        marks.push_front((id, position));
    }
}
