//! Reads a DNS query, and writes the answer to it.

use std::net::Ipv4Addr;

use hickory_proto::{
    op::{Message, MessageType, Metadata, OpCode, ResponseCode},
    rr::{Name, RData, Record, RecordType, rdata::PTR},
};
use ipnet::IpNet;

use crate::model::Host;

pub const MAX_QUERY: usize = 1232;
/// A made-up address lasts for the whole run. This only keeps caches from outliving a change of rule.
const TIME_TO_LIVE: u32 = 60;

#[derive(Debug, PartialEq)]
pub enum Question {
    /// For an IPv4 address.
    Address(Host),
    /// For what a client asks beside that, and does without: an IPv6 address, an alias, or hints for HTTPS.
    Optional(Host),
    /// For a record of this type, which only a real name server has.
    Record(Host, String),
    Name(Ipv4Addr),
    /// About something that cannot be a host.
    Other,
}

pub enum Answer {
    Address(Ipv4Addr),
    Name(Host),
    /// The name exists, but has no such record.
    Empty,
    NoSuchName,
    Refused,
}

pub struct Query(Message);

impl Query {
    /// `None` for what deserves no answer.
    pub fn parse(bytes: &[u8]) -> Option<Self> {
        let message = Message::from_vec(bytes).ok()?;
        let Metadata { message_type, op_code, .. } = message.metadata;
        let is_query = message_type == MessageType::Query && op_code == OpCode::Query;
        if is_query && message.queries.len() == 1 { Some(Self(message)) } else { None }
    }

    pub fn question(&self) -> Question {
        let query = &self.0.queries[0];
        if query.query_type == RecordType::PTR {
            return match query.name.parse_arpa_name() {
                Ok(IpNet::V4(address)) if address.prefix_len() == 32 => Question::Name(address.addr()),
                _ => Question::Other,
            };
        }
        let Ok(host @ Host::Name(_)) = query.name.to_ascii().parse() else { return Question::Other };
        match query.query_type {
            RecordType::A | RecordType::ANY => Question::Address(host),
            RecordType::AAAA | RecordType::CNAME | RecordType::HTTPS | RecordType::SVCB => {
                Question::Optional(host)
            }
            other => Question::Record(host, other.to_string()),
        }
    }

    pub fn answer(self, answer: Answer) -> Option<Vec<u8>> {
        let (code, data) = match answer {
            Answer::Address(address) => (ResponseCode::NoError, Some(RData::A(address.into()))),
            Answer::Name(host) => {
                (ResponseCode::NoError, Some(RData::PTR(PTR(Name::from_ascii(format!("{host}.")).ok()?))))
            }
            Answer::Empty => (ResponseCode::NoError, None),
            Answer::NoSuchName => (ResponseCode::NXDomain, None),
            Answer::Refused => (ResponseCode::Refused, None),
        };
        let mut reply = Message::query();
        reply.metadata = Metadata::response_from_request(&self.0.metadata);
        reply.metadata.recursion_available = true;
        reply.metadata.response_code = code;
        if let Some(data) = data {
            reply.add_answer(Record::from_rdata(self.0.queries[0].name.clone(), TIME_TO_LIVE, data));
        }
        reply.queries = self.0.queries;
        reply.to_vec().ok()
    }
}
