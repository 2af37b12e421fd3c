//! Resolves a run's path rules against the host. It runs in the keeper, as the run's user.

mod addition;
mod certificate_files;
mod certificates;
mod copied;
mod error;
mod git_settings;
mod identity;
mod links_out;
mod network;
mod program;
mod protect;
mod prune;
mod resolved;
mod resolver;
mod root;
mod rules;
mod secrets;
mod setup;
mod sign_in;
mod toolchain;
mod tracked_denies;
mod written;

use self::resolver::Resolver;
pub use self::{
    addition::{Addition, resolve_addition},
    certificate_files::CertificateListings,
    error::ResolveError,
    program::{SHIM_HEADER, is_shim},
    resolved::{Program, ProtectedMatch, Provided, Resolved, ResolvedGit, Seed},
    rules::FEW_IN_PLACE,
    secrets::HostSecrets,
};
use crate::{
    ipc::launch::Launch,
    workspace::{
        Workspace,
        inferred::{self},
    },
};

pub fn resolve(
    launch: &Launch,
    workspace: &Workspace,
    provided: &Provided,
    certificates: CertificateListings,
) -> Result<Resolved, ResolveError> {
    if workspace.is_inferred {
        inferred::check(workspace, launch.spec.user.uid, &launch.homes)?;
    }
    let mut resolver = Resolver::new(launch, workspace);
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
    resolver.certificates(certificates);
    resolver.git_settings(&provided.home)?;
    resolver.links_out();
    resolver.protect(&provided.home)?;
    resolver.devices()?;
    let Resolver { rules, mut resolved, .. } = resolver;
    rules.finalize(&mut resolved, &launch.backend)?;
    tracked_denies::close(&mut resolved, &launch.backend);
    protect::warn_of_shortfalls(&mut resolved);
    Ok(resolved)
}
