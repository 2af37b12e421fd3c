//! Follows a run's events to its end, and picks up after the last one whenever the connection breaks.

use http_body_util::BodyExt;
use hyper::body::Incoming;

use super::{
    Client, Error,
    link::{Call, Outage},
};
use crate::model::{Event, EventKind, Run, RunId};

pub struct Follower {
    client: Client,
    id: RunId,
    agent_pid: Option<i32>,
    /// `None` leaves it to the daemon where to begin.
    after: Option<u64>,
    stream: Option<Incoming>,
    /// The start of a line whose end has not come yet.
    partial: Vec<u8>,
    ended: bool,
}

impl Follower {
    pub(super) fn new(client: Client, run: &Run, after: Option<u64>) -> Self {
        Self {
            client,
            id: run.id.clone(),
            agent_pid: run.pid,
            after,
            stream: None,
            partial: Vec::new(),
            ended: false,
        }
    }

    /// The next few events, or `None` after `ended`.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Error> {
        let mut outage = None;
        while !self.ended {
            match self.read(&mut outage).await {
                Ok(events) if events.is_empty() => {}
                Ok(events) => return Ok(Some(events)),
                Err(error) => {
                    (self.stream, self.partial) = (None, Vec::new());
                    outage.get_or_insert_with(|| Outage::begin(self.agent_pid)).endure(error).await?;
                }
            }
        }
        Ok(None)
    }

    async fn read(&mut self, outage: &mut Option<Outage>) -> Result<Vec<Event>, Error> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let route =
                    self.after.map_or("attach".into(), |after| format!("events?follow=true&after={after}"));
                let call = Call::get(format!("/api/runs/{}/{route}", self.id));
                let response = self.client.send(&call, outage.as_ref()).await?;
                *outage = None;
                self.stream.insert(response.into_body())
            }
        };
        // A daemon ends the stream cleanly only after the run's last event.
        let Some(frame) = stream.frame().await else {
            self.ended = true;
            return Ok(Vec::new());
        };
        let bytes = frame.map_err(|error| Error::Lost(error.to_string()))?.into_data().unwrap_or_default();
        let whole =
            bytes.iter().rposition(|byte| *byte == b'\n').map_or(0, |last| self.partial.len() + last + 1);
        self.partial.extend_from_slice(&bytes);
        let events = serde_json::Deserializer::from_slice(&self.partial[..whole])
            .into_iter()
            .collect::<Result<Vec<Event>, _>>();
        let events = events.map_err(|error| Error::Protocol(error.to_string()))?;
        self.partial.drain(..whole);
        for event in &events {
            self.after = Some(event.seq);
            match event.kind {
                EventKind::Started { pid, .. } => self.agent_pid = Some(pid),
                EventKind::Ended { .. } => self.ended = true,
                _ => {}
            }
        }
        Ok(events)
    }
}
