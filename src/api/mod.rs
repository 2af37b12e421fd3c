//! The HTTP API on the daemon's socket: who calls, what each caller may hold, and the routes.

mod auth;
pub mod callers;
mod error;
pub mod logging;
mod memory_quota;
pub mod routes;
pub mod server;
mod state;
mod tenants;

pub use self::state::ApiState;
