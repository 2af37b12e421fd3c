//! Remote access: an unprivileged process that serves the API over TLS, and maps each caller to a tenant.
//!
//! It passes requests to the daemon's socket, or to the nodes of a Nomad cluster. docs/gateway.md and docs/cluster.md
//! describe both.

#![forbid(unsafe_code)]

mod cluster;
mod endpoint;
mod error;
mod limits;
mod nomad;
mod request;
mod revocation;
mod server;
mod tenant;
mod tls;
mod token;
mod token_store;

pub use self::{
    cluster::{Awaited, Cluster, LaunchId, LaunchSettings, Resources, hold},
    endpoint::Endpoint,
    limits::TenantLimits,
    nomad::Nomad,
    server::{Backend, Server},
    tenant::TenantName,
    tls::{acceptor, node_connector},
    token::{TokenId, TokenRecord, parse_id},
    token_store::TokenStore,
};
