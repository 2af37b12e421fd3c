//! One API over many hosts. Nomad places each run, and this module routes every call to the node that has the run.
//!
//! Nothing here is state that a restart loses: Nomad knows the nodes and the launches, and each node knows its runs.

mod budget;
mod hold;
mod launch;
mod lists;
mod locate;
mod merge;
mod nodes;
mod query;
mod reservation;
mod router;
mod stages;

pub use self::{
    hold::hold,
    launch::{LaunchId, LaunchSettings},
    reservation::{Awaited, Resources},
    router::Cluster,
};
