//! One step along a path, which follows no link.

#[cfg(target_os = "linux")]
pub use super::os::files::{DetachedTree, bind, own_mounts};
pub use super::os::files::{leap, open_root, step};
pub use super::records::Step;
