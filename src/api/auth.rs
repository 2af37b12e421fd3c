//! Finds out who is at the other end of a connection, and refuses those who may not call.

use crate::{
    ipc::{init, launch},
    model::ProcessId,
    model::TENANT_IDS,
    runs::Caller,
    sys::{socket::Peer, tree, user},
};

#[derive(Clone, Copy, Debug, thiserror::Error)]
pub enum AuthError {
    #[error("a process inside a run cannot use the daemon")]
    Sandboxed,
    #[error("the process that opened this connection has gone, so the daemon cannot tell who is calling")]
    Vanished,
    #[error("this daemon serves only its owner; one that serves other users is `pinfold serve --system`")]
    Stranger,
    #[error(
        "your uid is among the numbers that stand for tenants, from 3758096384 to 4026531839; call as another user"
    )]
    Reserved,
}

/// May block, on the user database.
pub fn identify(peer: Peer, system: bool) -> Result<Caller, AuthError> {
    if !system && peer.uid != 0 && peer.uid != nix::unistd::geteuid().as_raw() {
        return Err(AuthError::Stranger);
    }
    if TENANT_IDS.contains(&peer.uid) {
        return Err(AuthError::Reserved);
    }
    // A peer that is not in the daemon's pid namespace, or one below it, is none of its runs.
    let process = match peer.pid {
        Some(pid) => Some(check_outside_any_run(pid, &peer)?),
        None => None,
    };
    Ok(Caller { account: user::with_ids(peer.uid, peer.gid, peer.groups), process })
}

/// Mounts keep the socket out of a run's reach. This covers the case where one has fallen away, and the runs of
/// other daemons. Keepers and inits adopt orphans, so nothing in a run can lose them as ancestors.
fn check_outside_any_run(pid: i32, peer: &Peer) -> Result<ProcessId, AuthError> {
    // An ancestor that exits during the walk breaks the chain. The next try finds the new parent.
    let ancestors_of = |pid| (0..5).find_map(|_| tree::ancestors(pid));
    let ancestors = ancestors_of(pid).ok_or(AuthError::Vanished)?;
    if peer.process.as_ref().is_some_and(|process| process.has_exited()) {
        return Err(AuthError::Vanished);
    }
    let is_keeper_or_init = |name: &String| {
        [launch::PROCESS_NAME, init::PROCESS_NAME].iter().any(|own| own.to_bytes() == name.as_bytes())
    };
    // A daemon that is itself inside a run serves its neighbours there.
    let is_above_daemon = |supervisor| {
        ancestors_of(std::process::id() as i32).is_some_and(|own| own.iter().any(|(id, _)| id == supervisor))
    };
    if ancestors.iter().any(|(id, name)| is_keeper_or_init(name) && !is_above_daemon(id)) {
        return Err(AuthError::Sandboxed);
    }
    ancestors.first().map(|(id, _)| *id).ok_or(AuthError::Vanished)
}
