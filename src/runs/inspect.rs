//! Works out what a request would get, by the same steps as a run and as the same user.

use std::sync::Arc;

use super::{Caller, Placement, RunError, Runs, blocking, launcher::LaunchParams, request::check_sizes};
use crate::{
    ipc::launch::Inspect,
    model::{Backend, Inspection, RunRequest, Setting, Target, Verdict},
    policy::explain,
    sys::net::own_addresses,
};

impl Runs {
    pub async fn inspect(
        self: &Arc<Self>,
        caller: Caller,
        mut request: RunRequest,
        path: Option<String>,
        host: Option<Target>,
    ) -> Result<Inspection, RunError> {
        let (runs, turn) = (self.clone(), self.turns.take(caller.account.uid).await);
        match request.adapter.is_some() || request.agent.is_some() {
            true => request.prompt = request.prompt.or(Some("inspect".into())).filter(|_| !request.login),
            false => request.command = vec!["true".into()],
        }
        blocking(move || {
            check_sizes(&request)?;
            let (setup, offered, given) = (&runs.setup, request.caller_env.clone(), request.env.clone());
            let (spec, values, layers) =
                runs.draft(&runs.settings(), &caller, request, Placement::default())?;
            let backend = setup.backend.as_ref().map_err(|line| RunError::NoSandbox(line.clone()))?;
            let order = LaunchParams {
                spec: &spec,
                values,
                backend,
                own: &setup.launcher.own,
                settings: &runs.settings(),
            };
            let found = setup.launcher.inspect(order, Inspect { path })?.map_err(RunError::Invalid)?;
            drop(turn);

            let (network, own) = (&spec.rules.network, own_addresses()?);
            let on_host = host.map(|target| match backend {
                Backend::None => Verdict {
                    subject: target.to_string(),
                    access: "allow".into(),
                    rule: "the sandbox is off".into(),
                },
                _ => explain::host(network, &target, &own),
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
                variables: found.variables.iter().map(trace).collect(),
                limits: explain::limits(&layers, &spec.rules.limits),
                verdict: on_host.or(found.verdict.clone()),
                ..found
            })
        })
        .await
    }
}
