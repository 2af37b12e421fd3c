//! Tells open requests when their token has been revoked or has expired.

use std::{
    collections::BTreeSet,
    time::{Duration, Instant},
};

use tokio::sync::watch;

use super::{
    token::{TokenId, TokenRecord},
    token_store::TokenStore,
};

const INTERVAL: Duration = Duration::from_millis(500);
/// When the store has been unreadable for this long, no token counts as valid any more.
const MAX_OUTAGE: Duration = Duration::from_secs(30);

struct Listing {
    began: Instant,
    ids: BTreeSet<TokenId>,
}

pub struct Revocations(watch::Sender<Listing>);

impl Revocations {
    /// Lists the store again and again, for as long as any request is open.
    pub fn watch(store: TokenStore) -> Self {
        let listing = watch::Sender::new(Listing { began: Instant::now(), ids: BTreeSet::new() });
        let sender = listing.clone();
        tokio::spawn(async move {
            let mut last_good = Instant::now();
            loop {
                tokio::time::sleep(INTERVAL).await;
                let began = Instant::now();
                if sender.receiver_count() == 0 {
                    last_good = began;
                    continue;
                }
                let ids = match store.ids().await {
                    Ok(ids) => {
                        last_good = began;
                        ids
                    }
                    Err(_) if last_good.elapsed() < MAX_OUTAGE => continue,
                    Err(error) => {
                        tracing::warn!("closing all streams, since {store} cannot be read: {error}");
                        BTreeSet::new()
                    }
                };
                sender.send_replace(Listing { began, ids });
            }
        });
        Self(listing)
    }

    /// Ends when `token`, which is valid now, no longer is.
    pub fn until_invalid(&self, token: TokenRecord) -> impl Future<Output = ()> + use<> {
        let (mut listing, checked) = (self.0.subscribe(), Instant::now());
        async move {
            // An earlier listing may be older than the token.
            let is_gone = |listing: &Listing| listing.began > checked && !listing.ids.contains(&token.id);
            let _ = listing.wait_for(|listing| is_gone(listing) || token.has_expired()).await;
        }
    }
}
