//! Tests that need root: to be several users, or to mount a small disk.

mod ca_store;
mod callers;
mod full_disk;
mod hosts_file;
mod root_user;
mod stuck_keeper;
mod task_disk;
mod tenants;

use crate::support::{Site, is_root, skip};

fn site() -> Option<Site> {
    is_root().then(Site::new).or_else(|| {
        skip("it needs root");
        None
    })
}
