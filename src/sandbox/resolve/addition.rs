//! Resolves one more grant for a run that is live, with what must stay hidden or read-only inside it.

use std::path::{Path, PathBuf};

use super::{ResolveError, resolver::Resolver};
use crate::{
    ipc::launch::Launch,
    model::{Access, Grant, Link, Origin, Plan, Protection},
    workspace::{Workspace, walk::walk},
};

/// What to mount in a live run.
pub struct Addition {
    /// The granted path, and then each rule below it, parents first.
    pub grants: Vec<Grant>,
    /// On the way to it.
    pub links: Vec<Link>,
}

/// `launch` has the run's denies, and then the new rule alone. `plan` is what the run has now. Returns nothing for a
/// path that the run has already.
pub fn resolve_addition(
    launch: &Launch,
    workspace: &Workspace,
    plan: &Plan,
) -> Result<Vec<Addition>, String> {
    let mut resolver = Resolver::new(launch, workspace);
    let named = resolver.expand_written().map_err(|error| error.to_string())?;
    let opened = named.opened.into_iter().map(|(walked, access, _)| (walked.real, access));
    let mut wanted: Vec<_> = opened.chain(named.closed.into_iter().map(|it| (it.path, it.access))).collect();
    wanted.retain(|(_, access)| *access != Access::Deny);
    if !(1..=100).contains(&wanted.len()) {
        return Err("a live grant must match 1 to 100 paths; name a directory above them".into());
    }
    let widened = widen(resolver, plan, &wanted).map_err(|error| error.to_string())?;
    let mut additions = Vec::new();
    for (path, access) in wanted {
        let gives = |plan: &Plan| (access..Access::Deny).contains(&plan.access(&path));
        if !gives(&widened) {
            let rule = widened.rule_for(&path).map(|rule| format!(" by {}", rule.origin)).unwrap_or_default();
            return Err(format!("{path:?} is denied or protected{rule}, and that holds until the run ends"));
        }
        let links = widened.links.iter().filter(|link| !plan.links.contains(link)).cloned().collect();
        if gives(plan) {
            additions.push(Addition { grants: Vec::new(), links });
            continue;
        }
        let top = Grant {
            is_dir: path.is_dir(),
            path: path.clone(),
            access: widened.access(&path),
            origin: Origin::Live,
        };
        let below = widened.grants.iter().filter(|grant| grant.path != path && grant.path.starts_with(&path));
        let grants: Vec<_> = [top].into_iter().chain(below.cloned()).collect();
        let has_absent = widened.absent.iter().any(|rule| rule.path.starts_with(&path));
        if let Some(why) = obstacle(launch, plan, &grants, has_absent) {
            return Err(format!(
                "{path:?} cannot be added to a live run, since {why}; grant it when a run starts"
            ));
        }
        additions.push(Addition { grants, links });
    }
    Ok(additions)
}

/// The plan as it would be at the `wanted` paths, had the run started with them.
fn widen(mut resolver: Resolver, plan: &Plan, wanted: &[(PathBuf, Access)]) -> Result<Plan, ResolveError> {
    let is_related =
        |other: &Path| wanted.iter().any(|(path, _)| path.starts_with(other) || other.starts_with(path));
    for grant in &plan.grants {
        if grant.access == Access::Write {
            resolver.writable.push(grant.path.clone());
        }
        if is_related(&grant.path) || plan.cwd.starts_with(&grant.path) {
            resolver.rules.add_closed(grant.clone());
        }
    }
    let through_links = resolver.written_paths()?;
    let launch = resolver.launch;
    for path in launch.own.sealed.iter().chain(&launch.own.masked) {
        resolver.rules.add(walk(path), Access::Deny, Origin::OwnFiles);
    }
    resolver.hide_from_grants()?;
    for grant in through_links {
        resolver.linked_grant(grant)?;
    }
    resolver.writable.retain(|root| is_related(root));
    resolver.protect(plan.user.as_ref().and_then(|user| user.home.as_deref()).unwrap_or("/".as_ref()))?;
    let Resolver { rules, mut resolved, .. } = resolver;
    rules.finalize(&mut resolved, &launch.backend)?;
    Ok(resolved.plan)
}

/// Why `grants` would not be as safe in a live run as in a new one.
fn obstacle(launch: &Launch, plan: &Plan, grants: &[Grant], has_absent: bool) -> Option<String> {
    let (top, below) = grants.split_first()?;
    // A new mount would hide the private copies, and the threads of init that keep them in place.
    let is_kept_up = |it: &&Grant| it.access == Access::Write || it.path == plan.workspace;
    if let Some(inside) = plan.grants.iter().filter(is_kept_up).find(|it| it.path.starts_with(&top.path)) {
        return Some(format!("it is or holds {:?}, which the run is working in", inside.path));
    }
    if let Some(rule) = plan.rule_for(&top.path)
        && rule.origin != Origin::RealHome
        && plan.covers().any(|cover| cover == rule)
    {
        return Some(format!("{} denies or protects {:?}", rule.origin, rule.path));
    }
    if top.access == Access::Write && grants.iter().any(|it| it.path.iter().any(|name| name == ".git")) {
        return Some("it has a git repository, whose hooks and config only a new run can guard".into());
    }
    for deny in below.iter().filter(|it| it.access == Access::Deny) {
        if below.iter().any(|it| it.path != deny.path && it.path.starts_with(&deny.path)) {
            return Some(format!("{:?} is hidden, and has a grant inside", deny.path));
        }
    }
    let required = &launch.spec.rules.require;
    let opens_gap = has_absent && required.contains(&Protection::AbsentPath)
        || below.iter().any(|it| !it.is_dir) && required.contains(&Protection::ReplacedByHost);
    opens_gap.then(|| "it would open a gap that sandbox.require rules out".into())
}
