//! Counts each caller's connections, and limits how much of the daemon a caller may hold.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::sync::watch;

use super::memory_quota::MemoryQuota;

const MAX_CONNECTIONS: usize = 4096;
/// Connections beyond a caller's limit that are still read, in case they carry a stop.
const OVERFLOW: usize = 64;

/// The open connections, by user.
pub struct Connections {
    limit: usize,
    users: Arc<Mutex<Users>>,
    /// Each connection holds a receiver, and is told here when the daemon is leaving.
    closing: watch::Sender<bool>,
}

struct Users {
    shares: HashMap<u32, UserConnections>,
    last_closed: Instant,
}

struct UserConnections {
    connections: usize,
    quota: MemoryQuota,
}

/// One connection's place among its user's. Dropping it gives the place up.
pub struct ConnectionPermit {
    uid: u32,
    users: Arc<Mutex<Users>>,
    /// Whether it is beyond the limit, and good only for a stop.
    pub overflow: bool,
    pub limit: usize,
    pub quota: MemoryQuota,
    pub closing: watch::Receiver<bool>,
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

    pub fn admit(&self, uid: u32) -> Option<ConnectionPermit> {
        let mut users = self.users.lock();
        let share = users
            .shares
            .entry(uid)
            .or_insert_with(|| UserConnections { connections: 0, quota: MemoryQuota::default() });
        if share.connections >= self.limit + OVERFLOW {
            return None;
        }
        share.connections += 1;
        Some(ConnectionPermit {
            uid,
            users: self.users.clone(),
            overflow: share.connections > self.limit,
            limit: self.limit,
            quota: share.quota.clone(),
            closing: self.closing.subscribe(),
        })
    }

    pub fn count(&self) -> usize {
        self.users.lock().shares.values().map(|share| share.connections).sum()
    }

    /// The last moment at which any was open.
    pub fn last_open(&self) -> Instant {
        let users = self.users.lock();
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
        let mut users = self.users.lock();
        users.last_closed = Instant::now();
        if let Some(share) = users.shares.get_mut(&self.uid) {
            share.connections -= 1;
        }
        users.shares.retain(|_, share| share.connections > 0);
    }
}
