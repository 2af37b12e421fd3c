//! Works out what the installed policies and the daemon's secrets now say of a run that was accepted earlier.

use super::{RunError, SpecBuilder};
use crate::{
    config::Settings,
    model::{Account, NetworkMode, PolicyRef, RevisedPolicies, RevisedSecret, Revision, Spec},
    policy::{self, credential},
};

/// Blocks.
pub fn of(specs: &SpecBuilder, settings: &Settings, spec: &Spec) -> Revision {
    let caller = Account { name: spec.caller_name.clone(), uid: spec.caller_uid, ..spec.user.clone() };
    let mut secrets = Vec::new();
    for credential in spec.rules.network.credentials.iter().filter(|it| it.bound.is_some()) {
        // A secret that cannot be read is one that the run no longer has.
        let now = settings.secret_for(&caller, credential).ok().flatten();
        secrets.push(RevisedSecret {
            credential: credential.name.clone(),
            now: now.filter(|(value, _)| credential::fits_header(value)),
        });
    }
    let policies = policies(specs, settings, spec);
    if let Err(error) = &policies {
        tracing::error!(run_id = %spec.id, "the run keeps the hosts that it has: {error}");
    }
    Revision { policies: policies.ok(), secrets }
}

fn policies(specs: &SpecBuilder, settings: &Settings, spec: &Spec) -> Result<RevisedPolicies, RunError> {
    let (inline, named): (Vec<_>, Vec<_>) = spec.policies.iter().partition(|it| it.digest.is_some());
    let by_default = settings.of(&spec.caller_name).policies.and_then(|allowed| allowed.into_iter().next());
    let names =
        by_default.filter(|_| named.is_empty()).into_iter().chain(named.iter().map(|it| it.name.clone()));
    let names: Vec<_> = names.chain(spec.own_policies.extends.clone()).map(PolicyRef::Name).collect();
    let mut installed =
        policy::merge(&policy::layers(&specs.policies, spec.mode, None, &names, None)?)?.network;
    if spec.own_policies.set_network_mode {
        installed.mode = NetworkMode::Open;
    }
    let ceiling = specs.ceiling_of(settings, spec)?.map(|rules| rules.network);
    if let Some(ceiling) = &ceiling {
        installed.mode = installed.mode.min(ceiling.mode);
        installed.deny.extend(ceiling.deny.clone());
    }
    Ok(RevisedPolicies { installed, inline: inline.iter().map(|it| it.name.clone()).collect(), ceiling })
}
