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
        let Some(frame) = self.body.frame().await else { return Ok(None) };
        let bytes = frame.map_err(|error| Error::Lost(error.to_string()))?.into_data().unwrap_or_default();
        let whole =
            bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| self.partial.len() + last + 1);
        self.partial.extend_from_slice(&bytes);
        let values = serde_json::Deserializer::from_slice(&self.partial[..whole])
            .into_iter()
            .collect::<Result<_, _>>();
        self.partial.drain(..whole);
        values.map(Some).map_err(|error| Error::Protocol(error.to_string()))
    }
}
