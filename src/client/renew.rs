//! Replaces a daemon that an earlier command started with a higher `nice` or a lower hard `ulimit` than this one has.
//! No process can undo those, and runs outlive their daemon.

use super::{Client, start};
use crate::{
    model::Inherited,
    sys::{inherited, layout::Layout, process},
};

impl Client {
    /// Returns what to tell the user if a run would still get less than this process has.
    pub(crate) async fn renew_daemon(&self) -> Option<String> {
        // Its limits are the admin's choice, of which each run that they hold back gets a warning.
        if self.socket() == Layout::system().socket {
            return None;
        }
        let pid = self.peer_pid().await.filter(|pid| *pid > 0)?;
        let (own, daemons) = (inherited::of(0), inherited::of(pid));
        let (_, lacking) = own.within(&daemons);
        if lacking.is_empty() {
            return None;
        }
        let daemon = process::identify(pid)?;
        let host = self.host().await.ok().filter(|host| !host.system)?;
        // Otherwise the runs that wait there could get less, and two callers could go on replacing each other's daemon.
        let harms_none = daemons.within(&own).1.is_empty() || host.runs.queued + host.runs.running == 0;
        if !self.may_replace_daemon() || host.draining || !harms_none {
            return Some(Inherited::explain(&lacking));
        }
        let failure = start::in_place_of(daemon, self.socket()).await.err()?;
        Some(format!("cannot replace the daemon, which has {}: {failure}", lacking.join(", ")))
    }
}
