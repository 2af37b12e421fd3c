//! Who makes a request.

use crate::model::{Account, ProcessId};

/// Whoever is at the other end of a connection.
#[derive(Clone, Debug)]
pub struct Caller {
    /// For a tenant, the uid is the tenant's number, which is no user's.
    pub account: Account,
    /// `None` for a process that the daemon cannot see.
    pub process: Option<ProcessId>,
}

impl Caller {
    pub fn is_root(&self) -> bool {
        self.account.uid == 0
    }

    /// Root, or the user that the daemon belongs to.
    pub fn is_admin(&self) -> bool {
        self.is_root() || self.account.uid == nix::unistd::geteuid().as_raw()
    }

    /// Whose runs this caller sees; `None` for root, who sees all.
    pub fn scope(&self) -> Option<u32> {
        if self.account.uid == 0 { None } else { Some(self.account.uid) }
    }
}
