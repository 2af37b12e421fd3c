//! Stays connected as an approver, also across a restart of the daemon.

use super::{
    Client, Error,
    lines::Lines,
    link::{ApiCall, Outage},
};
use crate::model::{Approval, ApprovalAnswer, ApprovalList, Decision};

/// While one waits in [`Self::next`], runs wait for its answers.
pub struct Approver {
    client: Client,
    stream: Option<Lines>,
}

impl Approver {
    /// All that is pending: at once, and then whenever that changes.
    pub async fn next(&mut self) -> Result<ApprovalList, Error> {
        let mut outage = None;
        loop {
            let was_connected = self.stream.is_some();
            match self.read(outage.as_ref()).await {
                Ok(Some(list)) => return Ok(list),
                Ok(None) => {}
                Err(error) if !was_connected && outage.is_none() => return Err(error),
                Err(error) => {
                    self.stream = None;
                    outage.get_or_insert_with(|| Outage::begin(None)).pause_or_give_up(error).await?;
                }
            }
        }
    }

    async fn read(&mut self, outage: Option<&Outage>) -> Result<Option<ApprovalList>, Error> {
        let stream = match &mut self.stream {
            Some(stream) => stream,
            None => self.stream.insert(Lines::new(
                self.client.send(&ApiCall::get("/api/approvals?follow=true"), outage).await?.into_body(),
            )),
        };
        Ok(stream.next().await?.ok_or_else(|| Error::Lost("it is ending".into()))?.pop())
    }
}

impl Client {
    pub fn approver(&self) -> Approver {
        Approver { client: self.clone(), stream: None }
    }

    /// Those that are pending. The caller counts as a connected approver for the next ten seconds.
    pub async fn approvals(&self) -> Result<ApprovalList, Error> {
        self.once(ApiCall::get("/api/approvals")).await
    }

    pub async fn decide(&self, id: &str, decision: Decision) -> Result<Approval, Error> {
        self.answer(id, &decision.into()).await
    }

    pub async fn answer(&self, id: &str, answer: &ApprovalAnswer) -> Result<Approval, Error> {
        self.once(ApiCall::post(super::of("approvals", id, "")).json(answer)?).await
    }
}
