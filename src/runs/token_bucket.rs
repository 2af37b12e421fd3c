//! A token bucket.

use std::time::Instant;

pub struct TokenBucket {
    tokens: f64,
    as_of: Instant,
}

/// A full one.
impl Default for TokenBucket {
    fn default() -> Self {
        Self { tokens: f64::MAX, as_of: Instant::now() }
    }
}

impl TokenBucket {
    pub fn take(&mut self, per_second: f64, burst: f64, now: Instant) -> bool {
        self.tokens = (self.tokens + per_second * (now - self.as_of).as_secs_f64()).min(burst);
        self.as_of = now;
        let granted = self.tokens >= 1.0;
        if granted {
            self.tokens -= 1.0;
        }
        granted
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    #[test]
    fn a_burst_is_allowed_and_then_the_rate() {
        let (mut bucket, start) = (TokenBucket::default(), Instant::now());
        let mut granted_at =
            |second| (0..100).filter(|_| bucket.take(2.0, 20.0, start + Duration::from_secs(second))).count();
        assert_eq!([0, 0, 1, 4, 1000].map(&mut granted_at), [20, 0, 2, 6, 20]);
    }
}
