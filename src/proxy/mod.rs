//! A run's only way out: a proxy that lives in its keeper and serves that run alone.

mod abrupt;
mod authority;
mod client;
mod credential_filter;
mod direct;
mod forward;
pub mod git_helpers;
mod graphql;
pub mod helpers;
mod http;
mod http2;
mod intercept;
mod link;
pub mod login;
mod lookup;
pub mod meter;
mod names;
mod notice;
mod prefix;
pub(crate) mod push;
mod requests;
pub(crate) mod respell;
mod scrub;
mod server;
mod service;
pub(crate) mod socks;
mod token;
mod vault;

pub use self::{
    authority::{Tls, bundle},
    client::Proxy,
    names::Names,
    notice::{Asker, Notice, Question, Subject},
    requests::RequestLog,
    server::ProxyListener,
    service::{GitCall, GitService},
    token::Token,
    vault::Vault,
};
