//! Limits how much work outside the run queue each caller has at once: internal runs, inspections and searches.

use std::{collections::HashMap, sync::Arc};

use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

const MAX_AT_ONCE: usize = 8;

#[derive(Default)]
pub struct CallerPermits {
    by_caller: Mutex<HashMap<u32, Arc<Semaphore>>>,
}

impl CallerPermits {
    pub async fn acquire(&self, caller: u32) -> Option<OwnedSemaphorePermit> {
        let new = || Semaphore::new(MAX_AT_ONCE).into();
        let semaphore = self.by_caller.lock().entry(caller).or_insert_with(new).clone();
        semaphore.acquire_owned().await.ok()
    }
}
