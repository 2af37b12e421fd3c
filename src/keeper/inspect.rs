//! A keeper's other job: to resolve a run's paths as its user would, and start nothing.

use super::{
    clients::ProxyEndpoint,
    environment::{self, RunDirs},
};
use crate::{
    ipc::launch::Launch,
    model::{Env, Inspection, Setting},
    sandbox::{self, ResolveError, verdict},
};

/// The part of the inspection that needs the host, with a verdict on `path` if there is one.
pub fn inspect(launch: &Launch, path: Option<&str>) -> Result<Inspection, ResolveError> {
    let found = look(launch, path);
    if launch.spec.workspace_is_new {
        // No run will have it. This removes only an empty directory.
        let _ = std::fs::remove_dir(launch.spec.workspace());
    }
    found
}

fn look(launch: &Launch, path: Option<&str>) -> Result<Inspection, ResolveError> {
    let dirs = RunDirs::make(launch)?;
    let (resolved, sandbox) = sandbox::plan(launch, &dirs.workspace, &dirs.provided, Default::default())?;
    let plan = &resolved.plan;
    let rules =
        plan.grants.iter().map(|grant| Setting::new(grant.path.display(), grant.access, &grant.origin));
    let absent = plan.absent.iter().map(|rule| Setting::new(rule.path.display(), "absent", &rule.origin));
    let devices = plan.devices.iter().map(|device| Setting::new(device.display(), "device", "files.devices"));
    let with_values = launch
        .spec
        .rules
        .network
        .credentials
        .iter()
        .filter(|it| launch.values.credentials.get(&it.name).is_some());
    let endpoint = ProxyEndpoint {
        placeholders: Env(with_values.map(|it| (it.env.clone(), String::new())).collect()),
        ..ProxyEndpoint::default()
    };
    let endpoint = if launch.backend.features().confines { Some(&endpoint) } else { None };
    let (env, warnings) = environment::complete(launch, &dirs, &resolved, None, endpoint);
    let path = path.map(|path| dirs.workspace.anchor(path)).transpose()?;
    Ok(Inspection {
        workspace: plan.workspace.to_string_lossy().into_owned().into(),
        cwd: plan.cwd.to_string_lossy().into_owned().into(),
        sandbox,
        paths: rules.chain(absent).chain(devices).collect(),
        variables: env.0.keys().map(|name| Setting::new(name, "set", "pinfold")).collect(),
        verdict: path.map(|(base, rest)| verdict::on_path(&launch.backend, plan, &base.join(rest))),
        warnings: [
            launch.spec.warnings.clone(),
            resolved.warnings,
            resolved.git.warnings,
            resolved.login_warnings,
            resolved.setup.warnings,
            warnings,
        ]
        .concat(),
        ..Inspection::default()
    })
}
