//! Answers a run's DNS queries from its policy alone. No query leaves the host.

use std::{io, net::Ipv4Addr};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    time::timeout,
};

use super::{Asker, Subject, client::Proxy, http::BRIEF_TIME};
use crate::{
    model::{DenialKind, Host},
    net::{
        Io,
        dns::{Answer, MAX_QUERY, Query, Question},
        host_resolver,
        made_up::MAX_NAMES,
    },
    policy::{
        names::{self, NameVerdict},
        network::Refusal,
    },
};

impl Proxy {
    /// A denial is on record before the answer is returned.
    pub(super) async fn answer_query(&self, message: &[u8], asker: Asker) -> Option<Vec<u8>> {
        let query = Query::parse(message)?;
        let answer = self.answer_question(query.question(), asker).await;
        query.answer(answer)
    }

    /// DNS over TCP, where each message comes after its length.
    pub(super) async fn answer_queries(&self, mut stream: impl Io, asker: Asker) -> io::Result<()> {
        loop {
            let length = timeout(BRIEF_TIME, stream.read_u16()).await??.into();
            if length > MAX_QUERY {
                return Ok(());
            }
            let mut message = vec![0; length];
            timeout(BRIEF_TIME, stream.read_exact(&mut message)).await??;
            let Some(answer) = self.answer_query(&message, asker).await else { return Ok(()) };
            stream.write_all(&[&(answer.len() as u16).to_be_bytes()[..], &answer].concat()).await?;
        }
    }

    async fn answer_question(&self, question: Question, asker: Asker) -> Answer {
        let asked = match &question {
            Question::Address(name) | Question::Optional(name) | Question::Record(name, _) => name.clone(),
            Question::Name(address) => {
                let name = self.names.addresses.borrow().name_of((*address).into());
                return name.map_or(Answer::NoSuchName, Answer::Name);
            }
            Question::Other => return Answer::NoSuchName,
        };
        let subject = |host: Host, target: String| Subject { kind: DenialKind::Network, host, target, asker };
        let was_denied = |name: &Host| self.names.was_denied(name);
        let own_name = host_resolver::own_name();
        match (
            names::judge(&self.rules(), &self.names.search, own_name.as_ref(), asked, was_denied),
            question,
        ) {
            (NameVerdict::Guess, _) => Answer::NoSuchName,
            (NameVerdict::Denied(name, refusal), question) => {
                let is_repeat = matches!(question, Question::Optional(_)) && was_denied(&name);
                self.names.remember_denial(&name);
                if !is_repeat {
                    self.block(subject(name.clone(), name.to_string()), refusal).await;
                }
                Answer::NoSuchName
            }
            (NameVerdict::Own, Question::Address(_)) => Answer::Address(Ipv4Addr::LOCALHOST),
            (NameVerdict::Allowed(name), Question::Address(_)) => self.make_up_address(&name),
            (NameVerdict::Allowed(name), Question::Record(_, kind)) => {
                let refusal = Refusal {
                    rule: "a run can look up only addresses".into(),
                    remedy: "name the servers themselves, as in mongodb:// in place of mongodb+srv://".into(),
                    allowed_by: None,
                };
                self.block(subject(name.clone(), format!("the {kind} record of {name}")), refusal).await;
                Answer::Refused
            }
            (NameVerdict::Own | NameVerdict::Allowed(_), _) => Answer::Empty,
        }
    }

    fn make_up_address(&self, name: &Host) -> Answer {
        match self.names.addresses.borrow_mut().address_of(name) {
            Some(address) => Answer::Address(address),
            None => {
                self.warn(format!(
                    "the run has looked up {MAX_NAMES} names, and further lookups fail; \
                     a program that uses $HTTP_PROXY needs none"
                ));
                Answer::Refused
            }
        }
    }
}
