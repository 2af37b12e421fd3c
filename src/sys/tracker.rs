//! Follows a tree of processes through readings of the process table, where orphans cannot be adopted. Pure.
//!
//! A process belongs if it did at the last reading, or if its parent, group or session does. One that starts a
//! session and loses its parent between two readings gets away.

use std::collections::{HashMap, HashSet};

use crate::model::ProcessId;

#[derive(Clone, Copy)]
pub struct ProcessRow {
    pub id: ProcessId,
    pub parent: i32,
    pub group: i32,
    /// Unknown for a process that has exited.
    pub session: Option<i32>,
    pub is_alive: bool,
}

/// The members at the last reading.
#[derive(Default)]
pub struct TreeTracker(Vec<ProcessRow>);

impl ProcessRow {
    /// The numbers of the groups and sessions that it is in, or may have started.
    fn groups_and_sessions(&self) -> impl Iterator<Item = i32> + use<> {
        [self.id.pid, self.group].into_iter().chain(self.session)
    }
}

impl TreeTracker {
    /// Takes in a reading, and returns what is alive below `root`, oldest first.
    pub fn update(&mut self, root: i32, table: &[ProcessRow]) -> Vec<ProcessId> {
        let now: HashMap<i32, &ProcessRow> = table.iter().map(|row| (row.id.pid, row)).collect();
        // The root's own group and session may hold strangers. Without them, nothing can be told apart.
        let Some(top) = now.get(&root).filter(|top| top.session.is_some()) else { return Vec::new() };
        let shared: HashSet<i32> = top.groups_and_sessions().collect();
        let known: HashMap<i32, ProcessId> = self.0.iter().map(|row| (row.id.pid, row.id)).collect();
        let is_known = |row: &ProcessRow| known.get(&row.id.pid) == Some(&row.id);
        // A number that now names an unknown process has been used again.
        let still_ours =
            |number: &i32| !shared.contains(number) && now.get(number).is_none_or(|row| is_known(row));
        let mut groups_and_sessions: HashSet<i32> =
            self.0.iter().flat_map(ProcessRow::groups_and_sessions).filter(still_ours).collect();
        let mut parents = HashSet::from([root]);
        let mut others: Vec<ProcessRow> = table.iter().filter(|row| row.id.pid != root).copied().collect();
        self.0.clear();
        loop {
            let belongs = |row: &mut ProcessRow| {
                is_known(row)
                    || parents.contains(&row.parent)
                    || row.groups_and_sessions().any(|number| groups_and_sessions.contains(&number))
            };
            let found: Vec<ProcessRow> = others.extract_if(.., belongs).collect();
            if found.is_empty() {
                self.0.sort_by_key(|row| row.id.start);
                return self.0.iter().filter(|row| row.is_alive).map(|row| row.id).collect();
            }
            parents.extend(found.iter().map(|row| row.id.pid));
            groups_and_sessions.extend(
                found
                    .iter()
                    .flat_map(ProcessRow::groups_and_sessions)
                    .filter(|number| !shared.contains(number)),
            );
            self.0.extend(found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(pid: i32, parent: i32, session: i32) -> ProcessRow {
        ProcessRow {
            id: ProcessId { pid, start: pid as u64 },
            parent,
            group: session,
            session: Some(session),
            is_alive: true,
        }
    }

    /// The root is 10, in a session that it shares with 5 and 6.
    fn read(tracker: &mut TreeTracker, rows: &[ProcessRow]) -> Vec<i32> {
        let table = [&[row(1, 0, 1), row(5, 1, 5), row(6, 5, 5), row(10, 5, 5)], rows].concat();
        tracker.update(10, &table).iter().map(|id| id.pid).collect()
    }

    #[test]
    fn keeps_orphans_by_memory_and_by_session_and_takes_no_stranger() {
        let tracker = &mut TreeTracker::default();
        assert_eq!(read(tracker, &[row(11, 10, 5), row(20, 11, 20), row(21, 20, 20)]), [11, 20, 21]);
        assert_eq!(read(tracker, &[row(21, 1, 21), row(22, 1, 20), row(30, 1, 30)]), [21, 22]);
    }

    #[test]
    fn finds_the_session_of_a_child_that_exited_before_the_first_reading() {
        let exited = ProcessRow { session: None, group: 0, is_alive: false, ..row(20, 10, 20) };
        assert_eq!(read(&mut TreeTracker::default(), &[exited, row(21, 1, 20)]), [21]);
    }

    #[test]
    fn a_reused_pid_is_a_stranger_and_so_is_its_session() {
        let tracker = &mut TreeTracker::default();
        assert_eq!(read(tracker, &[row(20, 10, 20)]), [20]);
        let reused = ProcessRow { id: ProcessId { pid: 20, start: 99 }, ..row(20, 1, 20) };
        assert!(read(tracker, &[reused, row(21, 20, 20)]).is_empty());
    }
}
