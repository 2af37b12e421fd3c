//! What pinfold's processes say to each other, and the run log that they leave behind.
//!
//! The log and the control protocol cross versions, because a new daemon adopts old keepers. The launch and
//! init messages never do, because those processes run the very binary that started them.

pub mod channel;
pub mod checkpoint;
pub mod control;
pub mod direct;
pub mod files;
pub mod git;
pub mod init;
pub mod launch;
pub mod log;
pub mod stream;
