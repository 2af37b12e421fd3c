//! What the daemon does with runs that have ended.

pub mod diagnose;
