//! Resolves a run's path rules against the host. It runs in the keeper, as the run's user.

mod certificates;
mod copied;
mod error;
mod git_settings;
mod identity;
mod network;
mod program;
mod protect;
mod prune;
mod resolved;
mod resolver;
mod rules;
mod secrets;
mod setup;
mod sign_in;
mod toolchain;
mod written;

use std::collections::HashMap;

pub use self::{
    error::ResolveError,
    program::{SHIM_HEADER, is_shim},
    resolved::{Program, ProtectedMatch, Provided, Resolved, ResolvedGit, Seed},
    rules::FEW_IN_PLACE,
    secrets::HostSecrets,
};
use self::{resolver::Resolver, rules::GrantTable};
use crate::{
    ipc::launch::Launch,
    model::{Env, Plan},
    workspace::{
        Workspace,
        held::NewGitFiles,
        inferred::{self, KnownTops},
    },
};

pub fn resolve(
    launch: &Launch,
    workspace: &Workspace,
    provided: &Provided,
) -> Result<Resolved, ResolveError> {
    if workspace.is_inferred {
        inferred::check(workspace, launch.spec.user.uid, &launch.homes)?;
    }
    let plan = Plan {
        workspace: workspace.path.clone(),
        cwd: workspace.cwd.clone(),
        real_homes: workspace.real_homes.clone(),
        ..Plan::default()
    };
    let resolved = Resolved {
        plan,
        handles: HashMap::new(),
        unheld: HashMap::new(),
        unprotected: Vec::new(),
        protected: Vec::new(),
        known_tops: KnownTops::default(),
        to_copy: Vec::new(),
        new_git_files: NewGitFiles::default(),
        env: Env::default(),
        seeds: Vec::new(),
        setup: Default::default(),
        ssh_lock: None,
        mise_config: None,
        warnings: Vec::new(),
        login: None,
        login_warnings: Vec::new(),
        program: None,
        helper: None,
        git: Default::default(),
    };
    let mut resolver = Resolver {
        launch,
        workspace,
        rules: GrantTable::default(),
        writable: vec![workspace.path.clone()],
        trusted_configs: Vec::new(),
        resolved,
    };
    resolver.rules.links.extend(workspace.links.iter().cloned());

    let through_links = resolver.written_paths()?;
    resolver.provide(provided);
    let repository = resolver.git();
    resolver.hide_from_grants()?;
    if let Some(repository) = repository {
        resolver.other_worktrees(repository);
    }
    if launch.spec.rules.toolchains {
        resolver.toolchains(&provided.home);
    }
    resolver.program()?;
    if let Some(home) = &provided.run_home {
        resolver.setup(home)?;
    }
    for grant in through_links {
        resolver.linked_grant(grant)?;
    }
    resolver.sign_in_files();
    resolver.sockets()?;
    resolver.for_ssh();
    resolver.identity(provided.home_inside());
    resolver.certificates();
    resolver.git_settings(&provided.home)?;
    resolver.protect(&provided.home)?;
    resolver.devices()?;
    let Resolver { rules, mut resolved, .. } = resolver;
    rules.finalize(&mut resolved, &launch.backend)?;
    protect::warn_of_shortfalls(&mut resolved);
    Ok(resolved)
}
