//! Reads a response that has one JSON value on each line.

use http_body_util::BodyExt;
use hyper::body::Incoming;
use serde::de::DeserializeOwned;

use super::Error;

pub struct Lines {
    body: Incoming,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
}

impl Lines {
    pub fn new(body: Incoming) -> Self {
        Self { body, partial: Vec::new() }
    }

    /// Those that the next piece completes, or `None` at a clean end. Safe to cancel.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<Option<Vec<T>>, Error> {
        let line = |bytes: &[u8]| match memchr::memchr(b'\n', bytes) {
            Some(end) => Ok(Some((serde_json::from_slice(&bytes[..end])?, end + 1))),
            None => Ok(None),
        };
        self.next_by(line).await
    }

    /// The same with another `decode`, which gives the first whole value and its length.
    pub async fn next_by<T>(
        &mut self,
        decode: impl Fn(&[u8]) -> serde_json::Result<Option<(T, usize)>>,
    ) -> Result<Option<Vec<T>>, Error> {
        let Some(frame) = self.body.frame().await else { return Ok(None) };
        let bytes = frame.map_err(|error| Error::Lost(error.to_string()))?.into_data().unwrap_or_default();
        self.partial.extend_from_slice(&bytes);
        let (mut values, mut used) = (Vec::new(), 0);
        while let Some((value, length)) =
            decode(&self.partial[used..]).map_err(|error| Error::Protocol(error.to_string()))?
        {
            values.push(value);
            used += length;
        }
        self.partial.drain(..used);
        Ok(Some(values))
    }
}
