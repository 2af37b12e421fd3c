//! Works out what a request would get, by the same steps as a run and as the same user.

use std::sync::Arc;

use super::{
    Caller, CallerPermits, ChosenBackend, Launcher, Placement, RunError, Scheduler, SpecBuilder, blocking,
    launcher::LaunchParams, spec_builder::check_sizes,
};
use crate::{
    ipc::launch::Inspect,
    model::{Inspection, RunRequest, Setting, Target, Verdict},
    policy::explain,
    sys::net::own_addresses,
};

pub struct Inspector {
    pub(super) scheduler: Arc<Scheduler>,
    pub(super) specs: Arc<SpecBuilder>,
    pub(super) launcher: Arc<Launcher>,
    pub(super) backend: ChosenBackend,
    pub(super) permits: Arc<CallerPermits>,
}

impl Inspector {
    pub async fn inspect(
        self: &Arc<Self>,
        caller: Caller,
        mut request: RunRequest,
        path: Option<String>,
        host: Option<Target>,
    ) -> Result<Inspection, RunError> {
        let permit = self.permits.acquire(caller.account.uid).await;
        if request.adapter.is_none() && request.agent.is_none() {
            request.command = vec!["true".into()];
        } else if request.login {
            request.prompt = None;
        } else if request.prompt.is_none() && !request.passthrough {
            request.prompt = Some("inspect".into());
        }
        let this = self.clone();
        blocking(move || {
            check_sizes(&request)?;
            let offered = request.caller_env.clone();
            let given = request.env.clone();
            let (spec, values, layers) =
                this.specs.draft(&this.scheduler.settings(), &caller, request, Placement::default())?;
            let backend = this.backend.as_ref().map_err(|line| RunError::NoSandbox(line.clone()))?;
            let params = LaunchParams {
                spec: &spec,
                values,
                backend,
                own: &this.launcher.own,
                settings: &this.scheduler.settings(),
                daily: Default::default(),
                revision: None,
            };
            let found = this.launcher.inspect(params, Inspect { path })?.map_err(RunError::Invalid)?;
            drop(permit);

            let network = &spec.rules.network;
            let own = own_addresses()?;
            let on_host = host.map(|target| {
                if backend.features().confines {
                    explain::host(network, &target, &own)
                } else {
                    Verdict {
                        subject: target.to_string(),
                        access: "allow".into(),
                        rule: "the sandbox is off".into(),
                    }
                }
            });
            let replaced = |name: &str| {
                found.warnings.iter().any(|warning| warning.starts_with(&format!("{name} is set by pinfold")))
            };
            let origins = explain::variables(&layers, &offered, &given);
            let trace = |own: &Setting| {
                origins.get(&own.name).filter(|_| !replaced(&own.name)).unwrap_or(own).clone()
            };
            Ok(Inspection {
                user: spec.user.name.clone(),
                network_mode: network.mode,
                hosts: explain::hosts(&layers, network),
                credentials: explain::credentials(network),
                variables: found.variables.iter().map(trace).collect(),
                limits: explain::limits(&layers, &spec.rules.limits),
                checkpoint: explain::checkpoint(&layers, &spec.rules),
                git: explain::git(&layers, &spec.rules),
                verdict: on_host.or(found.verdict.clone()),
                ..found
            })
        })
        .await
    }
}
