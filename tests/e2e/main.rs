//! Tests through the real binary, with real bwrap and sockets. Each has a scratch daemon of its own.
//!
//! `cargo xtask test` runs them as root and, but for `as_root`, as an ordinary user too.

#![cfg(target_os = "linux")]

mod adapters;
mod api;
mod approvals;
mod as_root;
mod bad_input;
mod borrowed_git;
mod bounds;
mod clients;
mod codex;
mod command_line;
mod confinement;
mod console;
mod costly;
mod credentials;
mod damage;
mod ending;
mod environment;
mod examples;
mod files;
mod gate;
mod git_filters;
mod git_settings;
mod git_signing;
mod guards;
mod held;
mod identity;
mod limits;
mod manuals;
mod network;
mod old_state;
mod openapi;
mod parity;
mod policy_commands;
mod policy_import;
mod policy_init;
mod ports;
mod progress;
mod protected;
mod proxy;
mod push;
mod queue;
mod real_cli;
mod repositories;
mod retention;
mod search;
mod spares;
mod startup;
mod streams;
mod support;
mod survival;
mod syscalls;
mod task_checkouts;
mod task_keys;
mod task_safety;
mod tasks;
mod telemetry;
mod terminal;
mod tools;
mod upgrade;
mod upstream;
mod why;
mod workspace;
