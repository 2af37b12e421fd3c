//! Who is at the other end of a connection, and how much of the daemon each of them may hold.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::{Mutex, MutexGuard};
use tokio::sync::watch;

use super::memory_quota::MemoryQuota;
use crate::{
    ipc::{init, launch},
    model::ProcessId,
    runs::Caller,
    sys::{socket::Peer, tree, user},
};

const MAX_CONNECTIONS: usize = 4096;
/// Connections beyond a caller's limit that are still heard, in case they carry a stop.
const OVERFLOW: usize = 64;

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum AuthError {
    #[error("a process inside a run cannot use the daemon")]
    Sandboxed,
    #[error("the process that opened this connection has gone, so the daemon cannot tell who is calling")]
    Vanished,
    #[error("this daemon serves only its owner; one that serves other users is `pinfold serve --system`")]
    Stranger,
}

/// May block, on the user database.
pub fn identify(peer: Peer, system: bool) -> Result<Caller, AuthError> {
    if !system && peer.uid != 0 && peer.uid != nix::unistd::geteuid().as_raw() {
        return Err(AuthError::Stranger);
    }
    // A peer that is not in the daemon's pid namespace, or one below it, is none of its runs.
    let process = peer.pid.map(|pid| outside_any_run(pid, &peer)).transpose()?;
    Ok(Caller { account: user::with_ids(peer.uid, peer.gid, peer.groups), process })
}

/// Mounts keep the socket out of a run's reach. This covers the case where one has fallen away, and the runs of
/// other daemons. Keepers and inits adopt orphans, so nothing in a run can lose them as ancestors.
fn outside_any_run(pid: i32, peer: &Peer) -> Result<ProcessId, AuthError> {
    // An ancestor that exits while the line is read breaks it, and the next reading has the new parent.
    let line_of = |pid| (0..5).find_map(|_| tree::ancestors(pid));
    let line = line_of(pid).ok_or(AuthError::Vanished)?;
    if peer.process.as_ref().is_some_and(|process| process.has_exited()) {
        return Err(AuthError::Vanished);
    }
    let is_ours = |name: &String| {
        [launch::PROCESS_NAME, init::PROCESS_NAME].iter().any(|own| own.to_bytes() == name.as_bytes())
    };
    // A daemon that is itself inside a run serves its neighbours there.
    let shared = |supervisor| {
        line_of(std::process::id() as i32).is_some_and(|own| own.iter().any(|(id, _)| id == supervisor))
    };
    if line.iter().any(|(id, name)| is_ours(name) && !shared(id)) {
        return Err(AuthError::Sandboxed);
    }
    line.first().map(|(id, _)| *id).ok_or(AuthError::Vanished)
}

/// The open connections, by user.
pub struct Connections {
    limit: usize,
    users: Arc<Mutex<Users>>,
    /// Each connection holds a receiver, and is told here when the daemon is leaving.
    closing: watch::Sender<bool>,
}

struct Users {
    shares: HashMap<u32, Share>,
    last_closed: Instant,
}

struct Share {
    connections: usize,
    budget: MemoryQuota,
}

/// One connection's place among its user's. Dropping it gives the place up.
pub struct ConnectionPermit {
    uid: u32,
    users: Arc<Mutex<Users>>,
    /// Whether it is beyond the limit, and good only for a stop.
    pub overflow: bool,
    pub limit: usize,
    pub budget: MemoryQuota,
    pub closing: watch::Receiver<bool>,
}

fn lock(users: &Mutex<Users>) -> MutexGuard<'_, Users> {
    users.lock()
}

impl Connections {
    /// A connection can take two of the daemon's `descriptors`, and one user gets at most a quarter of them.
    pub fn new(descriptors: u64) -> Self {
        let users = Arc::new(Mutex::new(Users { shares: HashMap::new(), last_closed: Instant::now() }));
        Self {
            limit: MAX_CONNECTIONS.min(descriptors as usize / 8),
            users,
            closing: watch::Sender::new(false),
        }
    }

    pub fn seat(&self, uid: u32) -> Option<ConnectionPermit> {
        let mut users = lock(&self.users);
        let share = users
            .shares
            .entry(uid)
            .or_insert_with(|| Share { connections: 0, budget: MemoryQuota::default() });
        (share.connections < self.limit + OVERFLOW).then(|| {
            share.connections += 1;
            let (overflow, budget) = (share.connections > self.limit, share.budget.clone());
            ConnectionPermit {
                uid,
                users: self.users.clone(),
                overflow,
                limit: self.limit,
                budget,
                closing: self.closing.subscribe(),
            }
        })
    }

    pub fn count(&self) -> usize {
        lock(&self.users).shares.values().map(|share| share.connections).sum()
    }

    /// The last moment at which any was open.
    pub fn last_open(&self) -> Instant {
        let users = lock(&self.users);
        if users.shares.is_empty() { users.last_closed } else { Instant::now() }
    }

    /// Lets each finish the request that it has, for up to `patience`.
    pub async fn close(&self, patience: Duration) {
        self.closing.send_replace(true);
        let _ = tokio::time::timeout(patience, self.closing.closed()).await;
    }
}

impl Drop for ConnectionPermit {
    fn drop(&mut self) {
        let mut users = lock(&self.users);
        users.last_closed = Instant::now();
        users.shares.entry(self.uid).and_modify(|share| share.connections -= 1);
        users.shares.retain(|_, share| share.connections > 0);
    }
}
