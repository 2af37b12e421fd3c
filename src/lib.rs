//! pinfold runs AI coding agents on a host without trusting them.
//!
//! The library offers the typed [`client`] of the daemon's API, and the [`model`] that it speaks.
//! docs/architecture.md explains the rest. It also lists which module may import which.

// An internal type in a public signature would become part of the library's API.
#![warn(unnameable_types)]
// Without the command line, little is left to compile for the fuzzers but the parsers.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

#[cfg(any(test, fuzzing))]
pub mod fuzz;

#[cfg(not(fuzzing))]
#[doc(hidden)]
pub mod cli;

pub mod client;
pub mod model;

mod adapter;
mod api;
mod config;
mod daemon;
mod gateway;
mod history;
mod home;
mod ipc;
mod keeper;
mod net;
mod policy;
mod proxy;
mod runs;
mod sandbox;
mod store;
mod sys;
mod task;
mod ui;
mod workspace;
