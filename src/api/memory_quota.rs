//! Bounds the memory that one user's requests and unread responses take in the daemon.

use std::{io, sync::Arc};

use axum::{body::Body, response::Response};
use bytes::Bytes;
use futures_util::StreamExt;
use http_body_util::BodyExt;
use hyper::body::{Body as _, Incoming};
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use super::error::ApiError;
use crate::model::MAX_REQUEST_BYTES;

/// A body up to this size is free, so that a stop or a signal never waits behind large ones.
pub const SMALL: usize = 64 << 10;
const MAX_REQUESTS: usize = 64 << 20;
const MAX_RESPONSES: usize = 128 << 20;

/// One permit a byte.
#[derive(Clone)]
pub struct MemoryQuota {
    requests: Arc<Semaphore>,
    responses: Arc<Semaphore>,
}

impl Default for MemoryQuota {
    fn default() -> Self {
        Self {
            requests: Semaphore::new(MAX_REQUESTS).into(),
            responses: Semaphore::new(MAX_RESPONSES).into(),
        }
    }
}

/// Bytes that count against a quota until the last copy of them is dropped.
struct Charged<T>(T, #[expect(dead_code, reason = "it is held for its drop")] Option<OwnedSemaphorePermit>);

impl<T: AsRef<[u8]>> AsRef<[u8]> for Charged<T> {
    fn as_ref(&self) -> &[u8] {
        self.0.as_ref()
    }
}

impl MemoryQuota {
    /// Waits for room, and reads `body`. One over `limit` is read to its end too, since most clients read no
    /// answer until they have sent it all.
    pub async fn read(&self, mut body: Incoming, limit: usize) -> Result<Bytes, ApiError> {
        let most = body.size_hint().exact().map_or(MAX_REQUEST_BYTES, |size| size as usize).min(limit);
        let mut room = if most > SMALL {
            self.requests.clone().acquire_many_owned(most as u32).await.ok()
        } else {
            None
        };
        let mut kept = Some(Vec::new());
        while let Some(frame) = body.frame().await {
            let frame = frame
                .map_err(|error| ApiError::invalid(format!("cannot read the request's body: {error}")))?;
            let more = frame.into_data().unwrap_or_default();
            match &mut kept {
                Some(bytes) if bytes.len() + more.len() <= limit => bytes.extend_from_slice(&more),
                _ => kept = None,
            }
        }
        let kept = kept.ok_or_else(|| ApiError::too_large(limit))?;
        let used = room.as_mut().and_then(|room| room.split(kept.len()));
        Ok(Bytes::from_owner(Charged(kept, used)))
    }

    /// With no room left, a whole response becomes a 429, and a stream breaks off for its client to resume.
    pub async fn send(&self, response: Response) -> Result<Response, ApiError> {
        let (head, body) = response.into_parts();
        let quota = self.clone();
        let body = match body.size_hint().exact() {
            Some(_) => {
                let whole = body.collect().await.map(|whole| whole.to_bytes()).unwrap_or_default();
                Body::from(quota.charge(whole).ok_or_else(|| ApiError::unread_responses(MAX_RESPONSES))?)
            }
            None => Body::from_stream(body.into_data_stream().map(move |piece| {
                quota
                    .charge(piece.map_err(io::Error::other)?)
                    .ok_or_else(|| io::Error::other("too much is unread"))
            })),
        };
        Ok(Response::from_parts(head, body))
    }

    fn charge(&self, bytes: Bytes) -> Option<Bytes> {
        if bytes.len() <= SMALL {
            return Some(bytes);
        }
        let room = self.responses.clone().try_acquire_many_owned(bytes.len().try_into().ok()?).ok()?;
        Some(Bytes::from_owner(Charged(bytes, Some(room))))
    }
}
