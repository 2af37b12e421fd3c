//! pinfold runs AI coding agents on a host without trusting them.
//!
//! The library offers the typed [`client`] of the daemon's API, and the [`model`] that it speaks.
//! docs/architecture.md explains the rest. A module imports only from the groups below its own.

#[doc(hidden)]
pub mod cli;

mod ui;

pub mod client;
mod daemon;

mod diagnose;
mod task;

mod keeper;
mod runs;

mod adapter;
mod egress;
mod sandbox;
mod store;

mod wire;

mod policy;

mod layout;
pub mod model;
mod sys;
