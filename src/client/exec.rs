//! Commands in a live run.

use bytes::Bytes;
use hyper::header;
use serde::de::IgnoredAny;

use super::{
    Client, Error,
    lines::Lines,
    link::{ApiCall, Outage},
    of_run,
};
use crate::{
    ipc,
    model::{Event, EventKind, EventPage, Exec, ExecRequest, RunId, Signal, SignalRequest, TerminalSize},
};

/// Follows a command's events to its end, and picks up after the last one whenever the connection breaks.
pub struct ExecFollower {
    client: Client,
    run: RunId,
    id: u32,
    after: u64,
    stream: Option<Lines>,
    ended: bool,
}

fn of_exec(run: &RunId, id: u32, rest: &str) -> String {
    of_run(run.as_str(), &format!("/exec/{id}{rest}"))
}

impl Client {
    /// Runs a command once, also across a restart of the daemon. Unless `request.wait` is false, waits for its end.
    pub async fn exec(&self, run: &str, request: &ExecRequest) -> Result<Exec, Error> {
        let run = self.id_of(run).await?;
        self.exactly_once(ApiCall::post(of_run(run.as_str(), "/exec")).json(request)?).await
    }

    /// Starts a command once, to follow its output.
    pub async fn spawn(&self, run: &str, request: &ExecRequest) -> Result<ExecFollower, Error> {
        let run = self.id_of(run).await?;
        let key = RunId::random().map_err(|error| Error::Protocol(error.to_string()))?;
        let call = ApiCall::post(of_run(run.as_str(), "/exec?follow=true")).json(request)?;
        let call = call.with("idempotency-key", key.as_str()).with("accept", ipc::stream::MEDIA_TYPE);
        let mut outage = None;
        let response = loop {
            match self.send(&call, outage.as_ref()).await {
                Ok(response) => break response,
                Err(error) if !self.has_connected() => return Err(error),
                Err(error) => {
                    outage.get_or_insert_with(|| Outage::begin(None)).pause_or_give_up(error).await?
                }
            }
        };
        let id = response
            .headers()
            .get(header::LOCATION)
            .and_then(|path| path.to_str().ok()?.rsplit('/').next()?.parse().ok());
        let id = id.ok_or_else(|| Error::Protocol("it did not name the command".into()))?;
        Ok(ExecFollower { stream: Some(Lines::new(response.into_body())), ..self.follow_exec(&run, id) })
    }

    /// One page of a command's events. The page is empty once there are no more so far.
    pub async fn exec_events(&self, run: &RunId, id: u32, after: u64) -> Result<EventPage, Error> {
        self.once(ApiCall::get(of_exec(run, id, &format!("/events?after={after}")))).await
    }

    pub fn follow_exec(&self, run: &RunId, id: u32) -> ExecFollower {
        ExecFollower { client: self.clone(), run: run.clone(), id, after: 0, stream: None, ended: false }
    }

    pub async fn signal_exec(&self, run: &RunId, id: u32, signal: Signal) -> Result<(), Error> {
        self.once::<IgnoredAny>(ApiCall::post(of_exec(run, id, "/signal")).json(&SignalRequest { signal })?)
            .await
            .map(drop)
    }

    pub async fn resize_exec(&self, run: &RunId, id: u32, size: TerminalSize) -> Result<(), Error> {
        self.once::<IgnoredAny>(ApiCall::post(of_exec(run, id, "/resize")).json(&size)?).await.map(drop)
    }

    /// `offset` is how many bytes were sent before these.
    pub async fn send_exec_stdin(
        &self,
        run: &RunId,
        id: u32,
        bytes: Bytes,
        offset: u64,
        close: bool,
    ) -> Result<(), Error> {
        let call = ApiCall::post(of_exec(run, id, &format!("/stdin?offset={offset}&close={close}")));
        self.send_with_retries::<IgnoredAny>(ApiCall { body: bytes, ..call }, None).await.map(drop)
    }

    /// For a call that may be repeated, by which time `last` may mean another run.
    pub(crate) async fn id_of(&self, run: &str) -> Result<RunId, Error> {
        match run.parse() {
            Ok(id) => Ok(id),
            Err(_) => Ok(self.get_patiently(run).await?.id),
        }
    }
}

impl ExecFollower {
    pub fn run(&self) -> &RunId {
        &self.run
    }

    pub fn id(&self) -> u32 {
        self.id
    }

    /// The next few events, or `None` after `exec_ended`.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>, Error> {
        let mut outage = None;
        while !self.ended {
            match self.read(&mut outage).await {
                Ok(events) if events.is_empty() => {}
                Ok(events) => return Ok(Some(events)),
                Err(error) => {
                    self.stream = None;
                    outage.get_or_insert_with(|| Outage::begin(None)).pause_or_give_up(error).await?;
                }
            }
        }
        Ok(None)
    }

    async fn read(&mut self, outage: &mut Option<Outage>) -> Result<Vec<Event>, Error> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => {
                let call = ApiCall::get(of_exec(
                    &self.run,
                    self.id,
                    &format!("/events?follow=true&after={}", self.after),
                ));
                let response =
                    self.client.send(&call.with("accept", ipc::stream::MEDIA_TYPE), outage.as_ref()).await?;
                *outage = None;
                self.stream.insert(Lines::new(response.into_body()))
            }
        };
        let cut_short = || Error::Protocol("the command's events stopped before its end".into());
        let events = stream.next_by(ipc::stream::decode).await?.ok_or_else(cut_short)?;
        if let Some(last) = events.last() {
            self.after = last.seq;
            self.ended = matches!(last.kind, EventKind::ExecEnded(_));
        }
        Ok(events)
    }
}
