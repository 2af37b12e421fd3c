//! pinfold runs AI coding agents on a host without trusting them.
//!
//! The library offers the typed [`client`] of the daemon's API, and the [`model`] that it speaks.
//! docs/architecture.md explains the rest. A module imports only from the groups below its own.

// An internal type in a public signature would become part of the library's API.
#![warn(unnameable_types)]
// Without the command line, little is left to compile for the fuzzers but the parsers.
#![cfg_attr(fuzzing, allow(dead_code, unused_imports))]

#[cfg(any(test, fuzzing))]
pub mod fuzz;

#[cfg(not(fuzzing))]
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

mod sys;

pub mod model;
