//! Follows a run's events to its end, and picks up after the last one whenever the connection breaks.

use super::{
    Client, Error,
    lines::Lines,
    link::{ApiCall, Outage},
    pulse::while_alive,
};
use crate::{
    ipc,
    model::{Event, EventKind, Run, RunId},
};

pub struct Follower {
    client: Client,
    id: RunId,
    agent_pid: Option<i32>,
    /// `None` leaves it to the daemon where to begin.
    after: Option<u64>,
    stream: Option<Lines>,
    ended: bool,
    /// Whether the run had ended before it was followed, so that its events have no reason to be slow.
    is_history: bool,
}

impl Follower {
    pub(super) fn new(client: Client, run: &Run, after: Option<u64>) -> Self {
        Self {
            client,
            id: run.id.clone(),
            agent_pid: run.pid,
            after,
            stream: None,
            ended: false,
            is_history: run.state.is_final(),
        }
    }

    /// The next few events, or `None` after `ended`.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Error> {
        let mut outage = None;
        while !self.ended {
            match self.read(&mut outage).await {
                Ok(events) if events.is_empty() => {}
                Ok(events) => return Ok(Some(events)),
                Err(error) if self.is_history && error.is_frozen() => return Err(error),
                Err(error) => {
                    self.stream = None;
                    outage
                        .get_or_insert_with(|| Outage::begin(self.client.local_pid(self.agent_pid)))
                        .pause_or_give_up(error)
                        .await?;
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
                let call = ApiCall::get(format!("/api/runs/{}/{route}", self.id))
                    .with("accept", ipc::stream::MEDIA_TYPE);
                let response = self.client.send(&call, outage.as_ref()).await?;
                *outage = None;
                self.stream.insert(Lines::new(response.into_body()))
            }
        };
        let next = stream.next_by(ipc::stream::decode);
        let next = if self.is_history { while_alive(self.client.socket(), next).await? } else { next.await? };
        // A daemon ends the stream cleanly only after the run's last event.
        let Some(events) = next else {
            self.ended = true;
            return Ok(Vec::new());
        };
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
