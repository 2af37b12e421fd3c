//! Follows a family of processes through readings of the process table, where orphans cannot be adopted. Pure.
//!
//! A process belongs if it did at the last reading, or if its parent, group or session does. One that starts a
//! session and loses its parent between two readings gets away.

use std::collections::{HashMap, HashSet};

use crate::model::ProcessId;

#[derive(Clone, Copy)]
pub struct Row {
    pub id: ProcessId,
    pub parent: i32,
    pub group: i32,
    /// Unknown for a process that has exited.
    pub session: Option<i32>,
    pub is_alive: bool,
}

/// The members at the last reading.
#[derive(Default)]
pub struct Kin(Vec<Row>);

impl Row {
    /// The numbers of the groups and sessions that it is in, or may have started.
    fn circles(&self) -> impl Iterator<Item = i32> + use<> {
        [self.id.pid, self.group].into_iter().chain(self.session)
    }
}

impl Kin {
    /// Takes in a reading, and returns what is alive below `root`, elders first.
    pub fn update(&mut self, root: i32, table: &[Row]) -> Vec<ProcessId> {
        let now: HashMap<i32, &Row> = table.iter().map(|row| (row.id.pid, row)).collect();
        // The root's own group and session may hold strangers. Without them, nothing can be told apart.
        let Some(top) = now.get(&root).filter(|top| top.session.is_some()) else { return Vec::new() };
        let shared: HashSet<i32> = top.circles().collect();
        let known: HashMap<i32, ProcessId> = self.0.iter().map(|row| (row.id.pid, row.id)).collect();
        let is_known = |row: &Row| known.get(&row.id.pid) == Some(&row.id);
        // A number that now names an unknown process has been used again.
        let still_ours =
            |number: &i32| !shared.contains(number) && now.get(number).is_none_or(|row| is_known(row));
        let mut circles: HashSet<i32> = self.0.iter().flat_map(Row::circles).filter(still_ours).collect();
        let mut parents = HashSet::from([root]);
        let mut others: Vec<Row> = table.iter().filter(|row| row.id.pid != root).copied().collect();
        self.0.clear();
        loop {
            let belongs = |row: &mut Row| {
                is_known(row)
                    || parents.contains(&row.parent)
                    || row.circles().any(|number| circles.contains(&number))
            };
            let found: Vec<Row> = others.extract_if(.., belongs).collect();
            if found.is_empty() {
                self.0.sort_by_key(|row| row.id.start);
                return self.0.iter().filter(|row| row.is_alive).map(|row| row.id).collect();
            }
            parents.extend(found.iter().map(|row| row.id.pid));
            circles.extend(found.iter().flat_map(Row::circles).filter(|number| !shared.contains(number)));
            self.0.extend(found);
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row(pid: i32, parent: i32, session: i32) -> Row {
        Row {
            id: ProcessId { pid, start: pid as u64 },
            parent,
            group: session,
            session: Some(session),
            is_alive: true,
        }
    }

    /// The root is 10, in a session that it shares with 5 and 6.
    fn read(kin: &mut Kin, rows: &[Row]) -> Vec<i32> {
        let table = [&[row(1, 0, 1), row(5, 1, 5), row(6, 5, 5), row(10, 5, 5)], rows].concat();
        kin.update(10, &table).iter().map(|id| id.pid).collect()
    }

    #[test]
    fn keeps_orphans_by_memory_and_by_session_and_takes_no_stranger() {
        let kin = &mut Kin::default();
        assert_eq!(read(kin, &[row(11, 10, 5), row(20, 11, 20), row(21, 20, 20)]), [11, 20, 21]);
        assert_eq!(read(kin, &[row(21, 1, 21), row(22, 1, 20), row(30, 1, 30)]), [21, 22]);
    }

    #[test]
    fn finds_the_session_of_a_child_that_exited_before_the_first_reading() {
        let exited = Row { session: None, group: 0, is_alive: false, ..row(20, 10, 20) };
        assert_eq!(read(&mut Kin::default(), &[exited, row(21, 1, 20)]), [21]);
    }

    #[test]
    fn a_reused_pid_is_a_stranger_and_so_is_its_session() {
        let kin = &mut Kin::default();
        assert_eq!(read(kin, &[row(20, 10, 20)]), [20]);
        let reused = Row { id: ProcessId { pid: 20, start: 99 }, ..row(20, 1, 20) };
        assert!(read(kin, &[reused, row(21, 20, 20)]).is_empty());
    }
}
