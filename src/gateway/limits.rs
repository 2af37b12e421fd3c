//! Bounds how much of the gateway one tenant or one address can use.

use std::{collections::HashMap, hash::Hash, num::NonZeroU32, sync::Arc, time::Instant};

use parking_lot::Mutex;

use super::{error::GatewayError, tenant::TenantName};

/// A burst may be as large as this many seconds of the rate.
const BURST_SECONDS: f64 = 10.0;

/// Counts what each key holds, up to a limit.
pub struct Slots<K> {
    limit: u32,
    taken: Arc<Mutex<HashMap<K, u32>>>,
}

/// Dropping it gives the place up.
pub struct Slot<K: Hash + Eq> {
    key: K,
    taken: Arc<Mutex<HashMap<K, u32>>>,
}

impl<K: Hash + Eq + Clone> Slots<K> {
    pub fn new(limit: u32) -> Self {
        Self { limit, taken: Arc::default() }
    }

    pub fn take(&self, key: &K) -> Option<Slot<K>> {
        let mut taken = self.taken.lock();
        let count = taken.entry(key.clone()).or_default();
        if *count >= self.limit {
            return None;
        }
        *count += 1;
        Some(Slot { key: key.clone(), taken: self.taken.clone() })
    }
}

impl<K: Hash + Eq> Drop for Slot<K> {
    fn drop(&mut self) {
        let mut taken = self.taken.lock();
        match taken.get_mut(&self.key) {
            Some(count) if *count > 1 => *count -= 1,
            _ => drop(taken.remove(&self.key)),
        }
    }
}

pub struct TenantLimits {
    rate: f64,
    /// How many requests each tenant had left, and when. Only a tenant that has a token gets an entry.
    allowances: Mutex<HashMap<TenantName, (f64, Instant)>>,
    open: Slots<TenantName>,
}

impl TenantLimits {
    pub fn new(per_second: NonZeroU32, open: NonZeroU32) -> Self {
        Self { rate: per_second.get().into(), allowances: Mutex::default(), open: Slots::new(open.get()) }
    }

    pub(super) fn admit(&self, tenant: &TenantName, now: Instant) -> Result<Slot<TenantName>, GatewayError> {
        let burst = self.rate * BURST_SECONDS;
        let mut allowances = self.allowances.lock();
        let (left, counted_at) = allowances.entry(tenant.clone()).or_insert((burst, now));
        *left = burst.min(*left + now.saturating_duration_since(*counted_at).as_secs_f64() * self.rate);
        *counted_at = now.max(*counted_at);
        if *left < 1.0 {
            let sentence = format!("a tenant may send {} requests in a second; try again later", self.rate);
            return Err(GatewayError::too_many("rate_limited", sentence));
        }
        *left -= 1.0;
        self.open.take(tenant).ok_or_else(|| {
            let sentence = format!("a tenant may have {} requests open; close a stream", self.open.limit);
            GatewayError::too_many("too_many_connections", sentence)
        })
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_tenant_gets_its_burst_and_then_its_rate() {
        let limits = TenantLimits::new(NonZeroU32::new(2).unwrap(), NonZeroU32::MIN);
        let (start, [a, b]) = (Instant::now(), ["a", "b"].map(|name| name.parse().unwrap()));
        let admitted = |tenant, now| (0..100).filter(|_| limits.admit(tenant, now).is_ok()).count();
        assert_eq!(admitted(&a, start), 20);
        assert_eq!(admitted(&b, start), 20);
        assert_eq!(admitted(&a, start + Duration::from_secs(3)), 6);
        assert_eq!(admitted(&a, start + Duration::from_secs(3600)), 20);
    }
}
