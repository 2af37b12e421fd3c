//! Changes what live runs may reach: on a caller's word, within the admin's ceiling, and after a reload.

use std::{io, sync::Arc};

use super::{Caller, RunControl, RunError, SpecBuilder, blocking, live::Live, revision};
use crate::{
    ipc::control::Request,
    model::{Grants, HostPattern, Run, RunId, Spec, State},
    policy::live,
};

const MAX_SAVED: usize = 500;

pub struct LiveGrants {
    pub(super) control: Arc<RunControl>,
    pub(super) specs: Arc<SpecBuilder>,
}

impl LiveGrants {
    pub async fn grant(
        self: &Arc<Self>,
        caller: &Caller,
        id: &RunId,
        grants: Grants,
    ) -> Result<Run, RunError> {
        live::check(&grants).map_err(RunError::Invalid)?;
        let live = self.control.running(id).await?;
        let (this, run, wanted, is_root) = (self.clone(), live.clone(), grants.clone(), caller.is_root());
        let is_held = blocking(move || this.check_and_forget(&run.spec, &wanted, is_root)).await?;
        let body = serde_json::to_vec(&grants).map_err(io::Error::from)?;
        self.control
            .send_with(&live, Request::Grant { by: caller.account.name.clone(), is_held }, Some(&body))
            .await?;
        tracing::info!(run_id = %id, user = caller.account.name, "run {id}: {:?}", grants.changes());
        if grants.always {
            self.save(live.clone(), grants.network.allow).await?;
        }
        Ok(live.run())
    }

    /// Returns whether the admin's policies hold the grants. A host that is revoked is no longer saved. Blocks.
    fn check_and_forget(&self, spec: &Spec, grants: &Grants, is_root: bool) -> Result<bool, RunError> {
        if grants.always {
            self.check_may_save(spec, grants.network.allow.len())?;
        }
        let ceiling =
            if is_root { None } else { self.specs.ceiling_of(&self.control.scheduler.settings(), spec)? };
        if let Some(excess) = ceiling.as_ref().and_then(|ceiling| live::excess(ceiling, grants)) {
            return Err(RunError::Forbidden(format!(
                "you are held to the admin's policies, and they do not have {excess}; root can grant it"
            )));
        }
        if !grants.network.deny.is_empty() {
            let is_revoked =
                |host: &HostPattern| grants.network.deny.iter().any(|revoked| revoked.covers(host));
            self.control.store.saved_hosts.change(spec.caller_uid, spec.workspace(), |saved| {
                saved.hosts.retain(|host| !is_revoked(host))
            })?;
        }
        Ok(ceiling.is_some())
    }

    /// Whether `count` more hosts can be saved for the run's workspace. Blocks.
    pub(super) fn check_may_save(&self, spec: &Spec, count: usize) -> Result<(), RunError> {
        if self.control.scheduler.settings().of(&spec.caller_name).policies.is_some() {
            return Err(RunError::Forbidden(
                "the run's caller is held to the admin's policies, so only those can allow a host always"
                    .into(),
            ));
        }
        if self.control.store.saved_hosts.get(spec.caller_uid, spec.workspace())?.hosts.len() + count
            > MAX_SAVED
        {
            return Err(RunError::Invalid(format!(
                "a workspace has at most {MAX_SAVED} saved hosts; use wildcards, or a policy"
            )));
        }
        Ok(())
    }

    pub(super) async fn save(&self, live: Arc<Live>, mut hosts: Vec<HostPattern>) -> Result<(), RunError> {
        let store = self.control.store.clone();
        blocking(move || {
            store.saved_hosts.change(live.spec.caller_uid, live.spec.workspace(), |saved| {
                hosts.retain(|host| !saved.hosts.contains(host));
                saved.hosts.append(&mut hosts);
            })
        })
        .await?;
        Ok(())
    }

    /// Brings every run that has a keeper, or is about to, up to the config and the policies as they are now. One that
    /// is still queued gets them at its launch.
    pub fn revise_all(self: &Arc<Self>) {
        for live in self.control.scheduler.all_live(None) {
            if live.watch().borrow().has_slot {
                tokio::spawn(self.clone().revise(live));
            }
        }
    }

    async fn revise(self: Arc<Self>, live: Arc<Live>) {
        live.until(|view| view.run.state != State::Queued).await;
        // So that an earlier revision cannot overtake a later one.
        let _turn = live.revising.lock().await;
        let (this, run) = (self.clone(), live.clone());
        let body = blocking(move || {
            serde_json::to_vec(&revision::of(&this.specs, &this.control.scheduler.settings(), &run.spec))
        });
        let sent = async {
            self.control.send_with(&live, Request::Revise, Some(&body.await.map_err(io::Error::from)?)).await
        };
        match sent.await {
            Ok(_) | Err(RunError::Ended(_)) => {}
            Err(error) => {
                tracing::warn!(run_id = %live.spec.id, "the run keeps the hosts and secrets that it started with: {error}")
            }
        }
    }
}
