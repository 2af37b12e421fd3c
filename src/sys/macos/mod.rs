//! macOS's side of what differs between systems.

pub mod confine;
pub mod files;
pub mod host;
pub mod inherited;
pub mod landlock;
pub mod mark;
pub mod privilege;
pub mod process;
pub mod socket;
pub mod spawn;
pub mod states;
mod table;
pub mod tree;
pub mod user;
pub mod watch;
