//! Chooses which of a run's protected paths get a private copy, and records what becomes of the copies.

use std::{
    collections::HashSet,
    fs, io,
    os::unix::ffi::OsStrExt,
    path::{Path, PathBuf},
};

use super::logger::RunLogger;
use crate::{
    ipc::launch::Launch,
    model::{
        Access, COPIES_INSIDE, Concern, CopyForm, CopyMount, EventKind, GIT_IGNORE, GIT_STAT_CONFIG, Plan,
        RunId, SHARED_COPIES,
    },
    sandbox::{ProtectedMatch, Resolved, ResolvedGit},
    workspace::{
        git_config::user::Config,
        held::{Collected, NewGitFiles, PrivateCopies, ProtectedPath},
        walk::walk,
    },
};

const GIT_CONFIG: &str = "gitconfig";
const MAX_EVENTS: usize = 200;
/// Of the paths in one message.
const MAX_NAMED: usize = 3;

/// Only a backend with mounts can make copies.
pub fn choose(launch: &Launch, resolved: &mut Resolved) -> Vec<ProtectedPath> {
    let mut paths = if launch.backend.features().uses_mounts {
        to_copy(&resolved.plan, &resolved.to_copy)
    } else {
        Vec::new()
    };
    // pinfold's own git sees a task's checkout as the agent left it, and the user's repository as it really is.
    if launch.values.git.is_task_step {
        let lent = launch.spec.lent.as_deref().map(|lent| walk(lent).real);
        paths.retain(|it| lent.as_ref().is_some_and(|lent| it.path.starts_with(lent)));
        resolved.new_git_files = NewGitFiles::default();
    }
    paths
}

pub fn make(copies: &mut PrivateCopies, paths: &[ProtectedPath], launch: &Launch, resolved: &mut Resolved) {
    copies.make(paths);
    if !launch.values.git.is_task_step {
        copies.note_as_later_run();
    }
    if !launch.backend.features().uses_mounts {
        let paths = resolved.to_copy.iter().map(|it| it.path.clone());
        let unseen = PrivateCopies::unseen_without_copies(&launch.homes, paths);
        if !unseen.is_empty() {
            copies.warnings.push(format!(
                "this run does not see the held changes to {}, because only bwrap has private copies; `pinfold apply` takes the id of the run that made them",
                list(&unseen, &resolved.plan.workspace)
            ));
        }
    }
    if copies.mounts.iter().any(CopyMount::is_in_work_tree)
        && let Some(directory) = copies.directory()
    {
        match add_git_config(&directory.join(SHARED_COPIES), &copies.mounts, &resolved.git) {
            Ok(config) => resolved.git.system_config = Some(config),
            Err(error) => copies.warnings.push(format!("git may take protected files for changed: {error}")),
        }
    }
}

/// Gives the run's git the files by which init hides the mounts from it. Returns where the run finds the config.
fn add_git_config(shared: &Path, mounts: &[CopyMount], git: &ResolvedGit) -> io::Result<PathBuf> {
    let inside = Path::new(COPIES_INSIDE);
    let mut config = Config::default();
    let system = git.system_config.as_deref().unwrap_or("/etc/gitconfig".as_ref());
    config.set("include.path", system.as_os_str().as_bytes());
    config.set("include.path", inside.join(GIT_STAT_CONFIG).as_os_str().as_bytes());
    // A file that git removes stays visible under its mount, so init adds it to the user's patterns.
    if mounts.iter().any(|mount| mount.form == CopyForm::File) {
        config.set("core.excludesFile", inside.join(GIT_IGNORE).as_os_str().as_bytes());
        fs::write(shared.join(GIT_IGNORE), &git.ignore)?;
    }
    fs::write(shared.join(GIT_CONFIG), config.text)?;
    Ok(inside.join(GIT_CONFIG))
}

/// Shallow paths come first, since the last ones may not fit.
fn to_copy(plan: &Plan, matches: &[ProtectedMatch]) -> Vec<ProtectedPath> {
    let mut matches = Vec::from_iter(matches);
    matches.sort_by_key(|it| (it.path.components().count(), &it.path, !it.is_writable));
    matches.dedup_by_key(|it| &it.path);
    let mut paths: Vec<ProtectedPath> = Vec::new();
    let mut taken = HashSet::new();
    for ProtectedMatch { path, is_writable, open_inside } in matches {
        let Some(rule) = plan.rule_for(path).filter(|rule| rule.access == Access::Read) else { continue };
        let is_copied_with_parent =
            path.ancestors().any(|above| taken.contains(above) && above.starts_with(&rule.path));
        // InitSetup is JSON.
        if is_copied_with_parent || *is_writable && rule.path != *path || path.to_str().is_none() {
            continue;
        }
        let mut kept: Vec<(PathBuf, bool)> = Vec::new();
        let first = plan.grants.partition_point(|grant| grant.path <= *path);
        for grant in &plan.grants[first..] {
            let Ok(name) = grant.path.strip_prefix(path) else { break };
            if !kept.iter().any(|(other, _)| name.starts_with(other)) {
                kept.push((name.into(), grant.is_dir));
            }
        }
        let open_inside =
            open_inside.clone().filter(|name| !kept.iter().any(|(other, _)| other.starts_with(name)));
        taken.insert(path.as_path());
        paths.push(ProtectedPath { path: path.clone(), is_writable: *is_writable, kept, open_inside });
    }
    paths
}

pub fn record_start(copies: &PrivateCopies, run: &RunId, workspace: &Path, logger: &RunLogger) {
    let mut messages = copies.warnings.clone();
    if !copies.inherited.is_empty() {
        messages.push(format!(
            "this run sees an earlier run's held changes to {}, which the host does not have yet; `pinfold apply {run}` shows them",
            list(&copies.inherited, workspace)
        ));
    }
    if !copies.outdated.is_empty() {
        messages.push(format!(
            "this run does not see the held changes to {}, because the host's files have changed since, or its branch has; `pinfold apply {run}` shows them",
            list(&copies.outdated, workspace)
        ));
    }
    for message in messages {
        logger.event(&EventKind::concern(Concern::Held, message));
    }
    if let Some((_, cause)) = copies.uncopied.first() {
        let paths: Vec<_> = copies.uncopied.iter().map(|(path, _)| path.clone()).collect();
        logger.event(&EventKind::warning(format!(
            "the run cannot change {}, and git cannot update files there, since pinfold could make no private copy: {cause}",
            list(&paths, workspace)
        )));
    }
}

pub fn record_end(Collected { held, warnings }: Collected, logger: &RunLogger) {
    for (path, kind) in held.iter().take(MAX_EVENTS) {
        logger.event(&EventKind::Held { path: path.to_string_lossy().into(), kind: *kind });
    }
    if held.len() > MAX_EVENTS {
        logger.event(&EventKind::warning(format!(
            "only {MAX_EVENTS} of the run's {} held changes have an event; `pinfold apply` shows them all",
            held.len()
        )));
    }
    for message in warnings {
        logger.event(&EventKind::concern(Concern::Held, message));
    }
}

fn list(paths: &[PathBuf], workspace: &Path) -> String {
    let names = paths.iter().take(MAX_NAMED).map(|path| path.strip_prefix(workspace).unwrap_or(path));
    let named = names.map(|name| name.to_string_lossy()).collect::<Vec<_>>().join(", ");
    if paths.len() > MAX_NAMED { format!("{named} and {} more", paths.len() - MAX_NAMED) } else { named }
}
