//! The places where the daemon stores runs.

use crate::store::SavedHostStore;
use crate::store::{self, Index, Ledger, Pending, RunFiles};

pub struct RunStore {
    /// Each run's spec and log. These are the truth.
    pub files: RunFiles,
    /// A summary of the files, which can be built again from them.
    pub index: Index,
    /// The environment and stdin of each queued run.
    pub pending: Pending,
    pub ledger: Ledger,
    pub saved_hosts: SavedHostStore,
    pub tenants: store::TenantIds,
    /// The current boot. A spec with another boot id was stored before the host restarted.
    pub boot_id: String,
}

impl RunStore {
    /// The version of the index that this daemon writes.
    pub const SCHEMA_VERSION: u32 = store::SCHEMA_VERSION;
}
