//! The ways to confine a run. Only this folder names the variants of `Backend`. Other code asks a backend for its
//! [features](features::Features).

pub mod bwrap;
pub mod detect;
mod features;
pub mod landlock;
mod prepare;
mod report;
pub mod seatbelt;

pub use self::{
    features::{UNCONFINED, has_pid_namespace},
    prepare::{CopiesToMount, Prepared, prepare, setup_ahead},
    report::{baseline, plan, unenforced_deny},
};
