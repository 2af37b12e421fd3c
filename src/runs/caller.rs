//! Who makes a request.

use crate::model::{Account, ProcessId};

/// Whoever is at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Caller {
    pub account: Account,
    /// `None` for a process that the daemon cannot see.
    pub process: Option<ProcessId>,
}

impl Caller {
    pub fn is_root(&self) -> bool {
        self.account.uid == 0
    }

    /// Whose runs this caller sees; `None` for root, who sees all.
    pub fn scope(&self) -> Option<u32> {
        if self.account.uid == 0 { None } else { Some(self.account.uid) }
    }
}
